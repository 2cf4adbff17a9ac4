//! Tells which process printed a table, and whether it was crashing, from the lines before it.

use foldhash::HashMap;

const READY: &str = "JITServer is ready to accept";
const VARIABLE: &str = "JIT: env var TR_PrintJITServerMsgStats ";
const DUMP: &str = "JVMDUMP039I Processing dump event \"";
const CRASH_EVENTS: [&str; 3] = ["gpf\"", "abort\"", "traceassert\""];
const REMEMBERED_WRITERS: usize = 1024;

/// A line that tells of the process that wrote it.
#[derive(Clone, Copy, Debug)]
pub enum ProcessLine {
    /// A server has started.
    Ready,
    /// A process says this twice at most: before its first dump's table, and before that of its exit.
    Variable,
    Dump {
        is_crash: bool,
    },
}

impl ProcessLine {
    /// With the prefix before it.
    pub fn recognise(line: &str) -> Option<(&str, Self)> {
        if let Some((prefix, event)) = line.split_once(DUMP) {
            let is_crash = CRASH_EVENTS.iter().any(|crash| event.starts_with(crash));
            return Some((prefix, Self::Dump { is_crash }));
        }
        let kinds = [(READY, Self::Ready), (VARIABLE, Self::Variable)];
        kinds.into_iter().find_map(|(words, kind)| Some((line.split_once(words)?.0, kind)))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Process {
    /// Tables with different numbers are of different processes.
    pub number: u64,
    /// The next table is that of a crash.
    pub is_crashing: bool,
    /// The next table is that of a dump.
    is_dumping: bool,
    /// The previous one was.
    has_dumped: bool,
}

#[derive(Default)]
pub struct Processes {
    by_writer: HashMap<String, Process>,
    latest: Process,
    started: u64,
}

impl Processes {
    pub fn take(&mut self, writer: String, line: ProcessLine) {
        let mut process = self.of(&writer);
        let may_be_exiting = process.has_dumped && !process.is_dumping;
        match line {
            ProcessLine::Dump { is_crash } => {
                process.is_dumping = true;
                process.is_crashing |= is_crash;
            }
            ProcessLine::Variable if may_be_exiting => {}
            ProcessLine::Variable => {
                self.started += 1;
                process.number = self.started;
            }
            ProcessLine::Ready => {
                self.started += 1;
                process = Process { number: self.started, ..Process::default() };
            }
        }
        self.set(writer, process);
    }

    /// The process whose table begins here.
    pub fn begin_table(&mut self, writer: String) -> Process {
        let process = self.of(&writer);
        let Process { number, is_dumping, .. } = process;
        self.set(writer, Process { number, has_dumped: is_dumping, ..Process::default() });
        process
    }

    /// A prefix may change with the date, so a new writer alone shows no new process.
    fn of(&self, writer: &str) -> Process {
        self.by_writer.get(writer).copied().unwrap_or(self.latest)
    }

    fn set(&mut self, writer: String, process: Process) {
        if self.by_writer.len() >= REMEMBERED_WRITERS {
            self.by_writer.clear();
        }
        self.by_writer.insert(writer, process);
        self.latest = process;
    }
}
