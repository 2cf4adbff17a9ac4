//! The phases of one connection.

use super::entry;
use super::types::Types;
use crate::stats::{Family, Worker};

#[derive(Clone, Debug, Default)]
pub struct Gaps {
    first_us: u64,
    last_us: Option<u64>,
    server_us: Option<u64>,
    other_us: Option<u64>,
    /// By family index.
    families: Vec<Family<u64>>,
}

impl Gaps {
    /// Keeps its buffer.
    pub fn cleared(mut self) -> Self {
        self.families.clear();
        Self { families: self.families, ..Self::default() }
    }

    pub fn last_us(&self) -> Option<u64> {
        self.last_us
    }

    /// The gap that a message at this time ends, unless it is the first. A clock that steps back
    /// gives 0, so the gaps still add up to the span and no sum of them can overflow.
    #[inline]
    pub fn advance(&mut self, time_us: u64) -> Option<u64> {
        let Some(last_us) = &mut self.last_us else {
            (self.first_us, self.last_us) = (time_us, Some(time_us));
            return None;
        };
        let gap_us = time_us.saturating_sub(*last_us);
        *last_us += gap_us;
        Some(gap_us)
    }

    pub fn charge_server(&mut self, gap_us: u64) {
        *self.server_us.get_or_insert(0) += gap_us;
    }

    pub fn charge_query(&mut self, family: u8, gap_us: u64) {
        let family = entry(&mut self.families, family.into(), "a connection's table of families");
        family.wait_us += gap_us;
        family.round_trips += 1;
    }

    pub fn charge_other(&mut self, gap_us: u64) {
        *self.other_us.get_or_insert(0) += gap_us;
    }

    /// `None` until there has been a gap to measure.
    pub fn worker(&self, types: &Types) -> Option<Worker> {
        let used = self.families.iter().enumerate().filter(|(_, family)| family.round_trips > 0);
        let worker = Worker {
            start_us: self.first_us,
            server_us: self.server_us,
            other_us: self.other_us,
            families: used.map(|(index, &family)| (types.family_name(index), family)).collect(),
        };
        (worker.server_us.or(worker.other_us).is_some() || !worker.families.is_empty())
            .then_some(worker)
    }
}
