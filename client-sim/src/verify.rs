//! Compares a snapshot with what was sent. It shares no arithmetic with the daemon.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::num::NonZeroU64;
use std::process::ExitCode;

use jitstat_core::catalog::Name;
use jitstat_core::fmt::counted;
use jitstat_core::observation::{Observation, Sender};
use jitstat_core::snapshot::{Row, Snapshot, Tally};
use jitstatd::cli;

use crate::workload::Workload;

const DIFFERENCES_SHOWN: usize = 10;

/// How often each client, sender and type had each size.
#[derive(Default)]
pub struct SentSizes(HashMap<(Option<NonZeroU64>, Sender, u32, u32), u64>);

/// By sender and name: how often each size was sent.
type SizesByType = BTreeMap<(Sender, Name), BTreeMap<u64, u64>>;

impl SentSizes {
    pub fn add(&mut self, message: &Observation) {
        let key = (message.client, message.sender, message.type_id, message.bytes);
        *self.0.entry(key).or_default() += 1;
    }
}

pub fn report(sent: &[SentSizes], workload: &Workload, snapshot: &Snapshot) -> ExitCode {
    let mut total = SizesByType::new();
    let mut by_client = BTreeMap::<u64, SizesByType>::new();
    for (&(client, sender, type_id, bytes), count) in sent.iter().flat_map(|sent| &sent.0) {
        let own = client.map(|uid| by_client.entry(uid.get()).or_default());
        for expected in own.into_iter().chain([&mut total]) {
            let sizes = expected.entry((sender, workload.name(type_id))).or_default();
            *sizes.entry(bytes.into()).or_default() += count;
        }
    }
    let mut differences = compare("total", &total, &snapshot.total);
    // Once clients are folded, their rows are no longer whole.
    if snapshot.folded.is_some() {
        by_client.clear();
    }
    for (&uid, expected) in &by_client {
        match snapshot.clients.iter().find(|client| client.uid == Some(uid)) {
            Some(client) => {
                differences.extend(compare(&format!("client {uid}"), expected, &client.tally))
            }
            None => differences.push(format!("client {uid} is missing")),
        }
    }

    if differences.is_empty() {
        cli::tell("client-sim: verified: the daemon's snapshot equals what was sent");
        return ExitCode::SUCCESS;
    }
    let found = counted(differences.len() as u64, "difference");
    cli::tell(&format!(
        "client-sim: verification failed with {found}; it needs a daemon that has seen no other traffic"
    ));
    for difference in differences.iter().take(DIFFERENCES_SHOWN) {
        cli::tell(&format!("  {difference}"));
    }
    ExitCode::from(cli::EXIT_FAILED)
}

fn compare(whose: &str, expected: &SizesByType, tally: &Tally) -> Vec<String> {
    let mut differences = Vec::new();
    let (no_sizes, no_row) = (BTreeMap::new(), Row::default());
    for (sender, table) in tally.tables().filter_map(|(sender, table)| Some((sender?, table))) {
        let own = || expected.iter().filter(move |((from, _), _)| *from == sender);
        let mut check = |subject: &str, figure: &str, sent: u128, found: Option<u128>| {
            if let Some(found) = found.filter(|&found| found != sent) {
                differences.push(format!(
                    "{whose}, {subject} from the {sender}: {figure} is {found}, but {sent} was sent"
                ));
            }
        };
        let names: BTreeSet<&Name> =
            own().map(|((_, name), _)| name).chain(table.types.keys()).collect();
        for name in names {
            let sizes = expected.get(&(sender, name.clone())).unwrap_or(&no_sizes);
            for (figure, sent, found) in figures(sizes, table.types.get(name).unwrap_or(&no_row)) {
                check(name, figure, sent, found);
            }
        }
        let bytes = own().map(|(_, sizes)| power_sum(sizes, 1)).sum();
        check("all", "bytes", bytes, table.bytes.map(u128::from));
    }
    differences
}

/// Each figure as sent, and as the daemon has it if it measures that.
fn figures(sent: &BTreeMap<u64, u64>, row: &Row) -> [(&'static str, u128, Option<u128>); 5] {
    let sizes = row.sizes();
    let size = |size: Option<&u64>| size.copied().unwrap_or(0).into();
    [
        ("count", power_sum(sent, 0), Some(row.count.into())),
        ("bytes", power_sum(sent, 1), sizes.map(|sizes| sizes.sum.into())),
        ("the sum of squares", power_sum(sent, 2), sizes.and_then(|sizes| sizes.squares)),
        ("min", size(sent.keys().next()), sizes.and_then(|sizes| sizes.min).map(u128::from)),
        ("max", size(sent.keys().next_back()), sizes.and_then(|sizes| sizes.max).map(u128::from)),
    ]
}

fn power_sum(sizes: &BTreeMap<u64, u64>, power: u32) -> u128 {
    sizes.iter().map(|(&size, &count)| u128::from(size).pow(power) * u128::from(count)).sum()
}
