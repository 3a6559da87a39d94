//! MPI's own word on whether a rank moves: the recorder's, or else Open MPI's counters.

use whyhang_protocol::{Baseline, RankProcess};

use crate::binary::Space;
use crate::queues::QueueReader;
use crate::record::{self, Pulse, Recorded};
use crate::symbols::Wanted;

#[derive(Default)]
pub struct Progress {
    pub moved: bool,
    /// From a watcher, or from our own first look.
    pub baseline: Option<Baseline>,
    first_traffic: Option<u64>,
}

impl Progress {
    pub fn note(&mut self, process: RankProcess, space: &Space, queues: &mut QueueReader) {
        match pulse(space) {
            Some(pulse) => {
                let baseline = self
                    .baseline
                    .get_or_insert_with(|| pulse.baseline(process.pid));
                self.moved = baseline.moves != pulse.moves();
            }
            None => {
                let count = queues.traffic(process, space);
                self.moved =
                    count.is_some_and(|count| *self.first_traffic.get_or_insert(count) != count);
            }
        }
    }

    pub fn has_counter(&self) -> bool {
        self.baseline.is_some() || self.first_traffic.is_some()
    }

    /// For how long the rank has stood still, and whether it waits in a call. None if it has moved.
    pub fn standstill(
        &self,
        process: RankProcess,
        space: &Space,
    ) -> Option<(std::time::Duration, bool)> {
        let pulse = pulse(space)?;
        let quiet = pulse.quiet_since(process.pid, self.baseline.as_ref()?)?;
        Some((quiet.duration, pulse.is_waiting()))
    }

    /// The record, and whether the rank has polled meanwhile.
    pub fn record(
        &self,
        process: RankProcess,
        space: &Space,
        wanted: &mut Wanted,
    ) -> Option<(Recorded, bool)> {
        let mut recorded = Recorded::read(process.rank, space, record::locate(space)?, wanted)?;
        recorded.record.quiet =
            (self.baseline.as_ref()).and_then(|then| recorded.pulse.quiet_since(process.pid, then));
        let polled = self
            .baseline
            .is_some_and(|then| then.polls != recorded.pulse.polls());
        Some((recorded, polled))
    }
}

fn pulse(space: &Space) -> Option<Pulse> {
    Pulse::read(&space.memory, record::locate(space)?)
}
