//! From the entries of one rank's flight recorder to a log for each of its groups.

use std::collections::BTreeMap;
use std::time::Duration;

use whyhang_model::gap::FlightRecorderReason;
use whyhang_model::{
    CallLog, CallPath, Collectives, Communicator, CommunicatorId, Gap, GapKind, LogEntry,
    LoggedCall, PendingTransfer, Rank, RankSet, TensorType,
};
use xxhash_rust::xxh3::xxh3_64;

/// A rank's latest entries are kept: ten times as many as PyTorch keeps by default.
pub const MAX_ENTRIES: usize = 20_000;
/// The innermost ones of a call are kept.
pub const MAX_PATH_FRAMES: usize = 256;
pub const MAX_TENSORS: usize = 16;
pub const MAX_DIMENSIONS: usize = 64;
pub const MAX_NAME_BYTES: usize = 256;

const DEFAULT_GROUP: &str = "0";
pub const DEFAULT_GROUP_NAME: &str = "the default group";
const GLOO: &str = "gloo";

pub struct Entry {
    pub group: String,
    /// It tells a group from an earlier one of the same name.
    pub instance: u64,
    /// Such as `gloo:all_reduce` or `nccl:send 0->1`.
    pub title: String,
    pub number: u64,
    pub is_transfer: bool,
    pub is_completed: bool,
    pub is_retired: bool,
    /// Since 1970.
    pub created: Duration,
    pub inputs: Vec<TensorType>,
    pub path: CallPath,
}

#[derive(Default)]
pub struct RankLogs {
    /// By the group's name and backend, since each backend of a group counts by itself.
    groups: BTreeMap<(String, String), GroupLog>,
}

#[derive(Default)]
struct GroupLog {
    instance: u64,
    calls: BTreeMap<LoggedCall, u32>,
    entries: Vec<LogEntry>,
    /// With their peers by their places in the group.
    queued: Vec<(bool, Option<usize>, CallPath)>,
    blocking: Vec<PendingTransfer>,
}

impl RankLogs {
    /// Entries must come oldest first.
    pub fn add(&mut self, entry: Entry) {
        let (backend, operation) = (entry.title.split_once(':')).unwrap_or(("", &entry.title));
        let key = (entry.group, backend.to_owned());
        let log = self.groups.entry(key).or_default();
        if log.instance != entry.instance {
            *log = GroupLog::default();
            log.instance = entry.instance;
        }
        // gloo has no events that could complete. NCCL also retires what has timed out.
        let is_finished = entry.is_completed || (entry.is_retired && backend == GLOO);
        if entry.is_transfer {
            // The parts of a batch never finish by themselves, but only by the entry after them.
            if is_finished && operation == "coalesced" {
                log.queued.clear();
            }
            if let Some((is_send, peer)) = transfer(operation).filter(|_| !is_finished) {
                log.queued.push((is_send, peer, entry.path));
            }
            return;
        }
        let call = LoggedCall {
            operation: operation.to_owned(),
            inputs: entry.inputs,
            path: entry.path,
        };
        let next = log.calls.len() as u32;
        let call = *log.calls.entry(call).or_insert(next);
        // Coalesced calls share their number, and the last of them stands for all.
        let earlier = log.entries.partition_point(|it| it.number < entry.number);
        log.entries.truncate(earlier);
        log.entries.push(LogEntry {
            number: entry.number,
            call,
            is_finished,
        });
    }

    /// For those that gloo does not record. Their peers are ranks of the job.
    pub fn add_transfers(&mut self, transfers: Vec<PendingTransfer>) {
        if !transfers.is_empty() {
            let key = (DEFAULT_GROUP.to_owned(), GLOO.to_owned());
            self.groups.entry(key).or_default().blocking = transfers;
        }
    }

    /// A group that is not among `members` is only known to have the ranks that have used it.
    pub fn add_to(self, all: &mut Collectives, rank: Rank, members: &BTreeMap<String, RankSet>) {
        all.logged.insert(rank);
        for ((name, backend), log) in self.groups {
            let id = CommunicatorId(xxh3_64(format!("{backend}:{name}").as_bytes()));
            let members = members.get(&name).filter(|all| all.contains(rank));
            let group = all.groups.entry(id).or_insert_with(|| Communicator {
                name: match &*name {
                    DEFAULT_GROUP => DEFAULT_GROUP_NAME.to_owned(),
                    _ => format!("process group {name}"),
                },
                size: 0,
                group: RankSet::default(),
                remote_group: None,
            });
            group.group |= members.unwrap_or(&rank.into());
            group.size = group.group.len() as u32;

            let mut calls = Vec::from_iter(log.calls);
            calls.sort_by_key(|&(_, index)| index);
            let queued = (log.queued.into_iter()).map(|(is_send, peer, path)| PendingTransfer {
                is_send,
                peer: peer.and_then(|place| members?.iter().nth(place)),
                path,
            });
            let log = CallLog {
                group: id,
                calls: calls.into_iter().map(|(call, _)| call).collect(),
                entries: log.entries,
                transfers: queued.chain(log.blocking).collect(),
            };
            all.logs.entry(log).or_default().insert(rank);
        }
    }
}

/// `send 0->1` or `recv 1<-0`
fn transfer(operation: &str) -> Option<(bool, Option<usize>)> {
    let is_send = operation.starts_with("send");
    let peer = operation.split_once(if is_send { "->" } else { "<-" });
    (is_send || operation.starts_with("recv"))
        .then(|| (is_send, peer.and_then(|(_, peer)| peer.parse().ok())))
}

pub fn gap(reason: FlightRecorderReason) -> Gap {
    Gap::new(GapKind::Collectives, reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(title: &str, instance: u64, number: u64, is_completed: bool) -> Entry {
        Entry {
            group: "1".to_owned(),
            instance,
            title: format!("nccl:{title}"),
            number,
            is_transfer: number == 0,
            is_completed,
            is_retired: true,
            created: Duration::ZERO,
            inputs: Vec::new(),
            path: CallPath::default(),
        }
    }

    fn log_of(entries: impl IntoIterator<Item = Entry>) -> CallLog {
        let (mut logs, mut all) = (RankLogs::default(), Collectives::default());
        entries.into_iter().for_each(|entry| logs.add(entry));
        let members = [("1".to_owned(), "4,6,8".parse().unwrap())].into();
        logs.add_to(&mut all, Rank(4), &members);
        all.logs.into_keys().next().unwrap()
    }

    #[test]
    fn only_the_transfers_of_an_unfinished_batch_are_pending() {
        let log = log_of([
            entry("send 0->1", 0, 0, false),
            entry("coalesced", 0, 0, true),
            entry("recv 0<-2", 0, 0, false),
            entry("coalesced", 0, 0, false),
        ]);
        let pending = log.transfers.iter().map(|it| (it.is_send, it.peer));
        assert_eq!(Vec::from_iter(pending), [(false, Some(Rank(8)))]);
    }

    #[test]
    fn a_group_that_is_made_again_begins_a_new_log_and_a_time_out_finishes_nothing() {
        let log = log_of([
            entry("broadcast", 0, 1, true),
            entry("all_reduce", 1, 2, false),
        ]);
        assert_eq!((log.call(1), log.length()), (None, 2));
        assert!(!log.entries[0].is_finished);
    }
}
