//! Failures of whyhang itself. They cost a gap, and say nothing about the job.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use whyhang_protocol::{Gap, GapKind, RankSet, Snapshot};

use crate::patience::lock;

const MAX_MESSAGE_CHARS: usize = 200;
const MAX_UNREPORTED: usize = 4;

static UNREPORTED: Mutex<BTreeSet<OwnFault>> = Mutex::new(BTreeSet::new());

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OwnFault {
    /// With its message.
    Panic(String),
    NoThread,
}

pub fn catch<R>(work: impl FnOnce() -> R) -> Result<R, OwnFault> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let message = (payload.downcast_ref::<String>().map(String::as_str))
            .or_else(|| payload.downcast_ref::<&str>().copied());
        let line = message.and_then(|message| message.lines().next());
        let shown = line.unwrap_or("no message").chars();
        OwnFault::Panic(shown.take(MAX_MESSAGE_CHARS).collect())
    })
}

/// The gaps for the faults that were deferred since the last call, while `ranks` were read.
pub fn take_deferred(kind: GapKind, ranks: &RankSet) -> Snapshot {
    let mut part = Snapshot::default();
    for fault in std::mem::take(&mut *lock(&UNREPORTED)) {
        part.add_gap(fault.gap(kind), ranks);
    }
    part
}

impl OwnFault {
    /// For a reader that has no gap of its own to give.
    pub fn defer(self) {
        let mut unreported = lock(&UNREPORTED);
        if unreported.len() < MAX_UNREPORTED {
            unreported.insert(self);
        }
    }

    pub fn gap(&self, kind: GapKind) -> Gap {
        match self {
            Self::Panic(message) => Gap::new(
                kind,
                format!("a reader failed by a bug in whyhang, not in the job ({message})"),
                "Please report it, with the lines that the panic has printed.",
            ),
            Self::NoThread => Gap::new(
                kind,
                "whyhang could not start a thread for a reader",
                "Raise `ulimit -u` and `ulimit -v`.",
            ),
        }
    }
}

impl std::fmt::Display for OwnFault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Gap { why, remedy, .. } = self.gap(GapKind::OwnFault);
        write!(f, "{why}. {remedy}")
    }
}
