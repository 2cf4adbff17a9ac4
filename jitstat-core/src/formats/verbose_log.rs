//! A client's verbose log, which names the method of each request by the request's number.

use std::io::{self, Read};

use foldhash::{HashMap, HashSet};

use super::envelope::Envelopes;
use super::lines::{Lines, TextLine};
use crate::observation::{Method, Unnamed};
use crate::snapshot::{Client, Snapshot};

/// About a million requests, where a large application makes 50,000.
const MAX_BYTES: usize = 256 << 20;
/// What an entry takes besides its text.
const ENTRY_BYTES: usize = 128;

#[derive(Debug, thiserror::Error)]
pub enum VerboseLogError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("its names take more than 256 MiB; give only the logs of the JVMs that were observed")]
    TooLarge,
}

/// The logs of any number of JVMs.
#[derive(Debug, Default)]
pub struct VerboseLog {
    jvms: Vec<JvmLog>,
    bytes: usize,
}

#[derive(Debug, Default)]
struct JvmLog {
    uid: Option<u64>,
    /// By sequence number. `None` where two lines disagree, as in two logs that were joined.
    requests: HashMap<u32, Option<String>>,
    /// From the lines that end compilations.
    addresses: HashMap<String, HashSet<u64>>,
}

impl VerboseLog {
    /// Adds one more file, which may be of a JVM that made no request.
    pub fn read(&mut self, input: impl Read) -> Result<(), VerboseLogError> {
        let (mut lines, mut envelopes) = (Lines::new(input), Envelopes::default());
        let mut jvm = JvmLog::default();
        while let Some(line) = lines.next_line()? {
            if let TextLine::Text(line) = line {
                envelopes.open(line, &mut |line| self.read_line(line, &mut jvm));
            }
            if self.bytes > MAX_BYTES {
                return Err(VerboseLogError::TooLarge);
            }
        }
        envelopes.finish(&mut |line| self.read_line(line, &mut jvm));
        self.keep(jvm);
        Ok(())
    }

    /// Whether no file has had a request.
    pub fn is_empty(&self) -> bool {
        self.jvms.is_empty()
    }

    fn read_line(&mut self, line: &str, jvm: &mut JvmLog) {
        let kept = if let Some((sequence, name)) = request(line) {
            let entry = jvm.requests.entry(sequence).or_insert_with(|| Some(name.to_owned()));
            // A name that was not UTF-8 has been altered.
            entry.take_if(|first| first != name || name.contains(char::REPLACEMENT_CHARACTER));
            name
        } else if let Some((name, address)) = result(line) {
            jvm.addresses.entry(name.to_owned()).or_default().insert(address);
            name
        } else if let Some(uid) = uid(line) {
            self.keep(std::mem::take(jvm));
            jvm.uid = Some(uid);
            ""
        } else {
            return;
        };
        self.bytes += ENTRY_BYTES + kept.len();
    }

    /// Names what the wire did not, and leaves a note for each client that no log fits.
    pub fn name_methods(&self, snapshot: &mut Snapshot) {
        if self.jvms.is_empty() {
            return;
        }
        for index in 0..snapshot.clients.len() {
            let client = &snapshot.clients[index];
            let logs: Vec<_> = self.jvms.iter().filter(|jvm| jvm.fits(client)).collect();
            if logs.is_empty() && unnamed(client).next().is_some() {
                let number = client.number;
                snapshot.notes.insert(format!(
                    "--method-names: no log is that of client {number}, going by its UID or else its methods' addresses"
                ));
            }
            snapshot.name_methods(index, |unnamed| {
                let mut names = logs.iter().filter_map(|jvm| jvm.name(unnamed));
                let name = names.next().filter(|first| names.all(|name| name == *first))?;
                Some(if unnamed.thunk { Method::thunk(name) } else { Method::named(name) })
            });
        }
    }

    fn keep(&mut self, jvm: JvmLog) {
        if !jvm.requests.is_empty() {
            self.jvms.push(jvm);
        }
    }
}

impl JvmLog {
    /// Without a UID, the addresses must bear the log out, and never contradict it.
    fn fits(&self, client: &Client) -> bool {
        if self.uid.is_some() {
            return self.uid == client.uid;
        }
        let mut verdicts = unnamed(client).filter_map(|it| self.has_address(it)).peekable();
        verdicts.peek().is_some() && verdicts.all(|agrees| agrees)
    }

    fn name(&self, unnamed: &Unnamed) -> Option<&str> {
        let is_certain = self.has_address(unnamed).unwrap_or(self.uid.is_some());
        if is_certain { self.requests.get(&unnamed.sequence?)?.as_deref() } else { None }
    }

    /// Whether the method that the log has for this request was at the request's address.
    fn has_address(&self, unnamed: &Unnamed) -> Option<bool> {
        let name = self.requests.get(&unnamed.sequence?)?.as_ref()?;
        Some(self.addresses.get(name)?.contains(&unnamed.address?))
    }
}

fn unnamed(client: &Client) -> impl Iterator<Item = &Unnamed> {
    let methods = client.tally.inspection.iter().flat_map(|it| it.methods.keys());
    methods.filter_map(|method| match method {
        Method::Unnamed(unnamed) => Some(unnamed),
        _ => None,
    })
}

/// `#JITServer: Client sending compReq seqNo=7 to server for method a/B.c()V @ cold.`
fn request(line: &str) -> Option<(u32, &str)> {
    let (_, rest) = line.split_once("Client sending compReq seqNo=")?;
    let (sequence, rest) = rest.split_once(" to server for method ")?;
    let (name, _level) = rest.trim_end().strip_suffix('.')?.rsplit_once(" @ ")?;
    Some((sequence.parse().ok()?, name))
}

/// `+ (cold) a/B.c()V @ 7F00-7F80 OrdinaryMethod - Q_SZ=7 j9m=4D7D8 ...`, or `!` for a failure.
fn result(line: &str) -> Option<(&str, u64)> {
    let (_, rest) = line.split_once("+ (").or_else(|| line.split_once("! ("))?;
    let (before, after) = rest.split_once(") ")?.1.rsplit_once(" j9m=")?;
    let (name, _) = before.rsplit_once(" @ ").or_else(|| before.rsplit_once(" Q_SZ="))?;
    Some((name, u64::from_str_radix(after.split(' ').next()?, 16).ok()?))
}

/// As the JVM writes it at its start, and anew when it is restored from a checkpoint. Or as a heading
/// in a file of several logs: `# client 2 uid 1234`.
fn uid(line: &str) -> Option<u64> {
    let heading = || line.strip_prefix("# client ")?.split_once(" uid ");
    let stated = ["Identifier for current client JVM: ", "CHECKPOINT RESTORE: clientUID = "];
    let (_, uid) = stated.iter().find_map(|words| line.split_once(words)).or_else(heading)?;
    uid.trim().parse().ok()
}
