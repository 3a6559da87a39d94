//! Words for what ranks are doing, and where.

use std::collections::BTreeSet;

use whyhang_model::{Gap, RankSet, Snapshot};

use super::frames::ShownFrame;
use super::position::{Activity, Position, Positions};
use crate::wording::english;
use crate::wording::english::ranks_are;

/// `mpi4py's allreduce`
pub fn pickling(method: &str) -> String {
    format!("mpi4py's {method}")
}

pub fn activity(position: &Position) -> String {
    match &position.activity {
        Activity::InMpi(call) => match position.pickling {
            Some(method) => format!("in {}", pickling(method)),
            None => format!("in {}", call.name()),
        },
        Activity::InTorch(call) => {
            let caller = call.caller.map(|caller| format!("{caller}'s "));
            let pass = if call.is_in_backward {
                " inside backward"
            } else {
                ""
            };
            format!("in {}{}{pass}", caller.unwrap_or_default(), call.operation)
        }
        Activity::AwaitsBatch => "waiting for a data loader".to_owned(),
        Activity::Polling => "polling MPI".to_owned(),
        Activity::Computing => "computing".to_owned(),
        Activity::Spinning => "spinning".to_owned(),
        Activity::Running => "running".to_owned(),
        Activity::Asleep(Some(function)) | Activity::OnGpu(function) => format!("in {function}"),
        Activity::AwaitsGil => "waiting for the GIL".to_owned(),
        Activity::AwaitsPythonLock => "waiting for a Python lock".to_owned(),
        Activity::JoinsThreads => "waiting for a thread to end".to_owned(),
        Activity::Asleep(None) => "not running".to_owned(),
    }
}

/// `table.c:88`, or `app+0x11a9` without a line.
pub fn place(frame: &ShownFrame) -> Option<String> {
    match (frame.source, frame.offset) {
        (Some(source), _) => Some(format!("{}:{}", source.file_name(), source.line)),
        (None, Some(offset)) => Some(match frame.module {
            Some(module) => format!("{module}+{offset:#x}"),
            None => format!("{offset:#x}"),
        }),
        (None, None) => None,
    }
}

/// ` while 63 ranks are in MPI_Barrier`, or nothing.
pub fn meanwhile(waiting: &RankSet, positions: &Positions) -> String {
    match waiting.len() {
        0 => String::new(),
        1 => format!(" while {} {}", ranks_are(waiting), activities(positions)),
        many => format!(
            " while {} are {}",
            english::count(many, "rank"),
            activities(positions)
        ),
    }
}

/// `in MPI_Recv`, `in MPI_Recv or in MPI_Send`, `in 5 places`
pub fn activities(positions: &Positions) -> String {
    let activities = positions.0.keys().map(activity);
    let activities = Vec::from_iter(activities.collect::<BTreeSet<_>>());
    match activities.len() {
        1..=2 => activities.join(" or "),
        _ => format!("in {}", english::count(positions.0.len() as u64, "place")),
    }
}

/// ` at table.c:88`, or ` in fill_table` without a line.
pub fn site(position: &Position) -> Option<String> {
    at_frame(position.site()?)
}

pub fn at_frame(site: &ShownFrame) -> Option<String> {
    match (site.source, site.function) {
        (None, Some(function)) => Some(format!(" in {function}")),
        _ => Some(format!(" at {}", place(site)?)),
    }
}

/// The same, if all stand at one place.
pub fn common_site(positions: &Positions) -> String {
    let sites = positions.0.keys().map(site);
    match Vec::from_iter(sites.collect::<BTreeSet<_>>()).as_slice() {
        [Some(site)] => site.clone(),
        _ => String::new(),
    }
}

/// `rank 6`, unless a core has only been given that number.
pub fn culprit_name(snapshot: &Snapshot, ranks: &RankSet) -> String {
    const UNKNOWN_NUMBER: &str = "of unknown number";
    let (shown, guessed) = (
        english::ranks(ranks),
        ranks & &Gap::guessed_ranks(&snapshot.gaps),
    );
    if guessed.is_empty() {
        return shown;
    }
    match (
        ranks.len(),
        ranks.first().and_then(|rank| snapshot.pids.find(rank)),
    ) {
        (1, Some(pid)) => format!("a rank {UNKNOWN_NUMBER} (pid {pid}, shown as {shown})"),
        (1, None) => format!("a rank {UNKNOWN_NUMBER} (shown as {shown})"),
        (many, _) => format!(
            "{}{} {UNKNOWN_NUMBER} (shown as {shown})",
            english::count(many, "rank"),
            if guessed == *ranks { "" } else { " partly" }
        ),
    }
}
