//! The usual metrics of a process.

use super::family::{MetricFamily, SeriesValue, counter, gauge};

/// The daemon's own use of its host. What the host does not tell is `None`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Process {
    pub start_time_seconds: Option<f64>,
    pub cpu_seconds: Option<f64>,
    pub resident_bytes: Option<u64>,
    pub virtual_bytes: Option<u64>,
    pub open_files: Option<u64>,
    pub max_files: Option<u64>,
    pub threads: Option<u64>,
}

pub fn families(process: &Process) -> [MetricFamily; 7] {
    [
        gauge("process_start_time_seconds", "When the process started, in Unix time.")
            .of(process.start_time_seconds.map(SeriesValue::Real)),
        counter("process_cpu_seconds", "User and system CPU time.")
            .of(process.cpu_seconds.map(SeriesValue::Real)),
        gauge("process_resident_memory_bytes", "Resident memory.")
            .of(process.resident_bytes.map(SeriesValue::Whole)),
        gauge("process_virtual_memory_bytes", "Virtual memory.")
            .of(process.virtual_bytes.map(SeriesValue::Whole)),
        gauge("process_open_fds", "Open file descriptors.")
            .of(process.open_files.map(SeriesValue::Whole)),
        gauge("process_max_fds", "The limit on open file descriptors.")
            .of(process.max_files.map(SeriesValue::Whole)),
        gauge("process_threads", "Threads.").of(process.threads.map(SeriesValue::Whole)),
    ]
}
