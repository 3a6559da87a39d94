//! Failures of whyhang itself. They cost a gap, and say nothing about the job.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use whyhang_model::gap::OwnFault;
use whyhang_model::{GapKind, Panic, RankSet, Snapshot};

use crate::sync::lock;

const MAX_UNREPORTED: usize = 4;

static UNREPORTED: Mutex<BTreeSet<OwnFault>> = Mutex::new(BTreeSet::new());

pub fn catch<R>(work: impl FnOnce() -> R) -> Result<R, OwnFault> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let message = (payload.downcast_ref::<String>().map(String::as_str))
            .or_else(|| payload.downcast_ref::<&str>().copied());
        OwnFault::Panic(Panic::new("", message.unwrap_or("no message")).message)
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

/// For a reader that has no gap of its own to give.
pub fn defer(fault: OwnFault) {
    let mut unreported = lock(&UNREPORTED);
    if unreported.len() < MAX_UNREPORTED {
        unreported.insert(fault);
    }
}
