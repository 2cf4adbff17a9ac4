//! A recording whose methods and repeats are known from the JVM's log and another program.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use jitstat_core::observation::Sender;
use jitstat_core::report::{Format, Grouping, RenderOptions, ViewOptions};
use jitstat_core::snapshot::Snapshot;
use jitstat_core::wire::DEFAULT_PORT;
use jitstatd::unpack;

use crate::support::{data, expected_table, jitstat, run, shared_recordings};

/// In the order of their ids.
pub const SWAPPED: [&str; 2] =
    ["VM_getMemberNameFieldKnotIndexFromMethodHandleKnotIndex", "VM_isMethodHandleExpectedType"];
const FILE_HEADER: usize = 24;
const PACKET_HEADER: usize = 16;
const ETHERNET_HEADER: usize = 14;

/// Rows of cells, the headings first.
pub type CsvTable = Vec<Vec<String>>;

pub struct KnownRecording {
    pub folder: PathBuf,
    header: Vec<u8>,
    /// Each with its header in the file.
    pub packets: Vec<Vec<u8>>,
}

/// What one packet carries.
pub struct TcpPayload<'a> {
    pub client_port: u16,
    pub sender: Sender,
    sequence: u32,
    pub bytes: &'a [u8],
}

impl KnownRecording {
    pub fn named(name: &str) -> Self {
        Self::open(data(name).into())
    }

    /// Those in the full set that `tests/data` lacks.
    pub fn others() -> Vec<Self> {
        let is_new = |folder: &PathBuf| {
            let name = folder.file_name().unwrap().to_str().unwrap();
            folder.join("methods.tsv").exists() && !Path::new(&data(name)).exists()
        };
        let others = Vec::from_iter(shared_recordings().into_iter().filter(is_new).map(Self::open));
        assert!(others.len() >= 2);
        others
    }

    pub fn open(folder: PathBuf) -> Self {
        let mut header = unpacked(&folder.join("capture.pcap.gz"));
        let (mut rest, mut packets) = (&header[FILE_HEADER..], Vec::new());
        while !rest.is_empty() {
            let captured = u32::from_le_bytes(rest[8..12].try_into().unwrap()) as usize;
            packets.push(rest.split_off(..PACKET_HEADER + captured).unwrap().to_vec());
        }
        header.truncate(FILE_HEADER);
        Self { folder, header, packets }
    }

    pub fn file(&self, name: &str) -> String {
        self.folder.join(name).to_str().unwrap().to_owned()
    }

    /// A capture of the packets whose indexes are wanted.
    pub fn capture(&self, wanted: impl Fn(usize) -> bool) -> Vec<u8> {
        let packets = self.packets.iter().enumerate().filter(|(index, _)| wanted(*index));
        let parts = [&self.header].into_iter().chain(packets.map(|(_, packet)| packet));
        Vec::from_iter(parts.map(Vec::as_slice)).concat()
    }

    /// In order, without retransmissions.
    pub fn payloads(&self) -> Vec<TcpPayload<'_>> {
        let (all, mut seen) = (self.packets.iter().map(|it| payload(it)), BTreeSet::new());
        all.filter(|it| {
            !it.bytes.is_empty() && seen.insert((it.client_port, it.sender, it.sequence))
        })
        .collect()
    }

    #[track_caller]
    pub fn assert_is(&self, snapshot: &Snapshot) {
        self.assert_tables(methods(snapshot), repeats(snapshot));
    }

    #[track_caller]
    pub fn assert_tables(&self, methods: CsvTable, repeats: CsvTable) {
        self.assert_methods(&methods);
        self.assert_columns("repeats.tsv", &repeats, [0, 1, 2, 3, 4]);
    }

    #[track_caller]
    pub fn assert_methods(&self, methods: &CsvTable) {
        self.assert_columns("methods.tsv", methods, [0, 1, 2, 4, 5]);
    }

    #[track_caller]
    fn assert_columns(&self, name: &str, table: &CsvTable, columns: [usize; 5]) {
        let text = std::fs::read_to_string(self.folder.join(name)).unwrap();
        let expected = BTreeSet::from_iter(text.lines().map(str::to_owned));
        let lines = table.iter().map(|row| columns.map(|column| row[column].as_str()).join("\t"));
        let ours = BTreeSet::from_iter(lines);
        let differing = Vec::from_iter(ours.symmetric_difference(&expected));
        assert!(differing.is_empty(), "{}: {differing:#?}", self.file(name));
        assert_eq!(table.len(), expected.len());
    }

    /// The table that the `server` or the `client` printed, with its two swapped names put right.
    pub fn table(&self, side: &str) -> String {
        let table = expected_table(self.file(&format!("{side}.log")));
        let [first, second] = SWAPPED;
        table.replace(first, "\0").replace(second, first).replace('\0', second)
    }
}

pub fn payload(packet: &[u8]) -> TcpPayload<'_> {
    let ip = &packet[PACKET_HEADER + ETHERNET_HEADER..];
    let tcp = &ip[usize::from(ip[0] & 15) * 4..];
    let [from, to] = [0, 2].map(|at| u16::from_be_bytes([tcp[at], tcp[at + 1]]));
    let (client_port, sender) =
        if to == DEFAULT_PORT { (from, Sender::Client) } else { (to, Sender::Server) };
    let sequence = u32::from_be_bytes(tcp[4..8].try_into().unwrap());
    TcpPayload { client_port, sender, sequence, bytes: &tcp[usize::from(tcp[12] >> 4) * 4..] }
}

pub fn unpacked(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    unpack::open(path).unwrap().read_to_end(&mut bytes).unwrap();
    bytes
}

pub fn report(arguments: &[&str]) -> String {
    run(jitstat().arg("report").args(arguments)).success()
}

pub fn report_csv(arguments: &[&str]) -> CsvTable {
    parse(&report(&[arguments, &["--format", "csv"]].concat()))
}

pub fn methods(snapshot: &Snapshot) -> CsvTable {
    parse(&render(
        snapshot,
        Format::Csv,
        ViewOptions { by: Grouping::Method, ..Default::default() },
    ))
}

pub fn repeats(snapshot: &Snapshot) -> CsvTable {
    parse(&render(snapshot, Format::Csv, ViewOptions { repeats: true, ..Default::default() }))
}

pub fn render(snapshot: &Snapshot, format: Format, view: ViewOptions) -> String {
    let options = RenderOptions { formats: vec![format], view, ..Default::default() };
    options.render(snapshot, None).unwrap().text
}

pub fn parse(text: &str) -> CsvTable {
    let reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
    reader.into_records().map(|row| row.unwrap().iter().map(str::to_owned).collect()).collect()
}

/// Of a column's cells that are known.
pub fn sum(table: &CsvTable, heading: &str) -> u64 {
    let column = table[0].iter().position(|it| it == heading).unwrap();
    table[1..].iter().filter_map(|row| row[column].parse::<u64>().ok()).sum()
}

/// Undoes the wrapping of sentences and the aligning of columns.
pub fn words(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}
