//! The javac recording.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use jitstat_core::catalog::{Naming, Numbering};
use jitstat_core::formats::trace::TraceReader;
use jitstat_core::observation::Observation;
use jitstatd::unpack;

pub struct Traffic {
    pub folder: PathBuf,
    pub numbering: Arc<Numbering>,
    pub messages: Vec<Observation>,
}

impl Traffic {
    pub fn load() -> anyhow::Result<Self> {
        let folder =
            PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/recordings/javac"));
        let file = unpack::open(&folder.join("trace.tsv.gz"));
        let mut trace =
            TraceReader::new(file.with_context(|| format!("cannot read {}", folder.display()))?)?;
        let (numbering, mut messages) =
            (Naming::default().declared(&trace.header().edition), Vec::new());
        while let Some(row) = trace.next_row()? {
            let type_id = numbering.id(row.type_name).context("the trace has an unknown type")?;
            messages.push(Observation { type_id, ..row.observation });
        }
        Ok(Self { folder, numbering, messages })
    }

    pub fn name(&self, message: &Observation) -> &str {
        self.numbering.name(message.type_id).map_or("", |name| name)
    }
}
