//! The clients that are kept apart, and the one row for the rest.

use std::num::NonZeroU64;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::ledger::{Accounts, Ledger};
use super::recorder::Recorder;
use super::shard::Distributions;
use crate::catalog::Edition;
use crate::stats::Loss;
use crate::tracepoints::tracepoint;

/// On average over the limit on clients: twice what any OpenJ9 can use. Without it, every type from
/// every client would make a snapshot too large to take or to read back.
const ROWS_PER_CLIENT: usize = 1024;
const CONSEQUENCE: &str = "the longest-idle clients are folded into one row; see --max-clients";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    Uid(NonZeroU64),
    /// A trace numbers its clients itself.
    Number(NonZeroU64),
}

#[derive(Debug)]
pub struct Account {
    pub number: u64,
    pub address: Option<String>,
    /// `None` once it has been folded.
    pub books: Mutex<Option<Box<Books>>>,
}

#[derive(Clone, Debug, Default)]
pub struct Books {
    pub ledger: Ledger,
    pub edition: Edition,
    /// Orders clients by idleness where messages carry no time.
    pub last_turn: u64,
    /// It has histograms for this client's types already.
    pub last_shard: usize,
}

#[derive(Debug)]
pub struct Clients {
    limit: usize,
    registered: u64,
    /// Of all accounts. It dips below zero if one is folded before its new rows are reported.
    rows: isize,
    pub accounts: HashMap<Identity, Arc<Account>>,
    pub folded: Ledger,
}

impl Clients {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            registered: 0,
            rows: 0,
            accounts: HashMap::default(),
            folded: Ledger::default(),
        }
    }

    pub fn register(
        &mut self,
        identity: Identity,
        address: Option<&str>,
        recorder: &Recorder,
        distributions: &mut Distributions,
    ) -> Arc<Account> {
        if let Some(account) = self.accounts.get(&identity) {
            return account.clone();
        }
        if self.accounts.len() >= self.limit {
            self.fold_longest_idle(recorder, distributions);
            tracepoint!(limit_reached("clients", self.limit, CONSEQUENCE));
        }
        self.registered += 1;
        let number = match identity {
            Identity::Uid(_) => self.registered,
            Identity::Number(number) => number.get(),
        };
        let books = Mutex::new(Some(Box::default()));
        let account = Arc::new(Account { number, address: address.map(str::to_owned), books });
        tracepoint!(resized("the table of clients", self.accounts.len(), self.accounts.len() + 1));
        self.accounts.insert(identity, account.clone());
        account
    }

    /// An account has begun to use so many more pairs of sender and type.
    pub fn add_rows(
        &mut self,
        rows: usize,
        recorder: &Recorder,
        distributions: &mut Distributions,
    ) {
        self.rows += rows.cast_signed();
        let limit = self.limit.saturating_mul(ROWS_PER_CLIENT);
        while usize::try_from(self.rows).is_ok_and(|rows| rows > limit) && self.accounts.len() > 1 {
            self.fold_longest_idle(recorder, distributions);
            tracepoint!(limit_reached("rows of clients' types", limit, CONSEQUENCE));
        }
    }

    /// Does not register: a connection that closes late must not push another client out.
    pub fn with_ledger<T>(&mut self, identity: Identity, work: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut books = self.accounts.get(&identity).map(|account| account.books.lock());
        match books.as_mut().and_then(|books| books.as_mut()) {
            Some(books) => work(&mut books.ledger),
            None => work(&mut self.folded),
        }
    }

    fn fold_longest_idle(&mut self, recorder: &Recorder, distributions: &mut Distributions) {
        let last_active = |account: &Account| {
            let books = account.books.lock();
            // A client that has only just registered is the least idle of all.
            let active = books.as_ref().filter(|books| books.last_turn > 0);
            active.map_or((u64::MAX, 0), |b| (b.ledger.seen.map_or(0, |s| s.end_us), b.last_turn))
        };
        let idlest =
            self.accounts.iter().min_by_key(|(_, account)| (last_active(account), account.number));
        let Some((&identity, _)) = idlest else { return };
        if let Some(mut books) =
            self.accounts.remove(&identity).and_then(|account| account.books.lock().take())
        {
            Accounts { recorder, distributions, ledger: &mut books.ledger }.settle();
            self.folded.add(&books.ledger);
            self.rows -= books.ledger.rows.cast_signed();
        }
        recorder.losses.add(Loss::FoldedClients, 1);
        tracepoint!(resized("the table of clients", self.accounts.len() + 1, self.accounts.len()));
    }
}
