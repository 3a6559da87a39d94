//! The last that was seen of each watched rank, for the report on a job that is over.

mod call_sites;
mod cgroup;
mod exits;
mod growth;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use whyhang_debuginfo::binary::Catalog;
use whyhang_model::{
    ExitStatus, LastCall, LastReading, LastSeen, LastState, MAX_RANKS, Pid, Rank, RankEnd, Symbols,
};
use whyhang_recorder_abi::layout::{
    CallSlot, FINALIZING, LEAVING, Operation, RUNNING, RecordHeader, RecordedFailure,
};

use self::call_sites::CallSites;
use self::exits::{Exit, ExitWatch};
use self::growth::GrowthTracker;
use crate::mpi::record::{RecordSummary, call_name};

/// For so long after a rank is lost, the failures of others are taken to follow from that.
const AFTERMATH: Duration = Duration::from_secs(10);
const DYING_TIMEOUT: Duration = Duration::from_millis(500);

pub struct LastSeenTable {
    ranks: BTreeMap<Pid, TrackedRank>,
    exits: Option<Arc<ExitWatch>>,
    catalog: Arc<Catalog>,
    /// When a rank of the latest job went that had neither finalized nor been held.
    loss: Option<Instant>,
    /// When the ends were first asked for, which is at about one moment on all hosts.
    asked: Option<Instant>,
    symbols: Option<Symbols>,
}

#[derive(Default)]
struct TrackedRank {
    /// Its rank, and the size of its world.
    place: (u32, u32),
    is_finalizing: bool,
    has_failed: bool,
    exit_status: Option<i32>,
    seen: Option<Instant>,
    /// Its current or latest call.
    call: Option<CallSlot>,
    missed: Option<Instant>,
    /// Its end will have its place in the host's order.
    is_timed: bool,
    growth: GrowthTracker,
    sites: CallSites,
}

impl LastSeenTable {
    pub fn start(run: &str) -> Self {
        Self {
            ranks: BTreeMap::new(),
            exits: ExitWatch::start(run).ok(),
            catalog: Arc::default(),
            loss: None,
            asked: None,
            symbols: None,
        }
    }

    /// Whether a rank has just gone without a word.
    pub fn has_lost_rank(&self) -> bool {
        // A rank's last announcement may be read after it was missed.
        let is_lost = |rank: &TrackedRank| rank.missed.is_some() && rank.is_silent();
        self.loss.is_some_and(|time| time.elapsed() < AFTERMATH) && self.ranks.values().any(is_lost)
    }

    /// Notes a rank's announcement, which may come after its end.
    pub fn announced(&mut self, pid: Pid, place: (u32, u32), stage: u64) {
        // A script may start any number of jobs. The latest counts.
        let is_replaced = |&other: &Pid, rank: &mut TrackedRank| {
            rank.missed.is_some() && rank.place == place && other != pid
        };
        for (earlier, _) in self.ranks.extract_if(.., is_replaced) {
            self.exits.iter().for_each(|exits| exits.forget(earlier));
            self.loss = None;
        }
        let new = || TrackedRank {
            place,
            is_timed: (self.exits.as_ref()).is_some_and(|exits| exits.add(pid, false)),
            ..TrackedRank::default()
        };
        let rank = self.ranks.entry(pid).or_insert_with(new);
        match stage {
            RUNNING if rank.missed.is_some() || rank.place != place => *rank = new(),
            // It has opened another session.
            RUNNING => rank.is_finalizing = false,
            FINALIZING => rank.is_finalizing = true,
            LEAVING => rank.exit_status = Some(0),
            _ => {}
        }
    }

    /// `summary` is none if the rank can no longer be read.
    pub fn note(&mut self, pid: Pid, summary: Option<&RecordSummary>) {
        let (Some(rank), now) = (self.ranks.get_mut(&pid), Instant::now()) else {
            return;
        };
        let Some(RecordSummary { header, slots }) = summary else {
            if rank.missed.is_none() && rank.is_silent() {
                self.loss = Some(now);
            }
            rank.missed.get_or_insert(now);
            return;
        };
        let callers = slots.iter().filter(|it| it.moves != 0 || it.polls != 0);
        rank.call = callers.min_by_key(|slot| slot.inside == 0).copied();
        rank.seen = Some(now);
        rank.is_finalizing |= header.flags & RecordHeader::FINALIZING != 0;
        rank.has_failed |= header.failure.kind != 0;
        if header.failure.kind == RecordedFailure::EXIT {
            rank.exit_status = Some(header.failure.code);
        }
        rank.growth.note(pid, now);
        if let Some(site) = rank.site() {
            rank.sites.learn(site, pid, &self.catalog);
        }
    }

    pub fn all(&mut self) -> Vec<RankEnd> {
        let asked = *self.asked.get_or_insert_with(Instant::now);
        self.await_exits(asked + DYING_TIMEOUT);
        let valid = (self.ranks.iter())
            .filter(|(_, it)| it.place.0 < it.place.1 && it.place.1 <= MAX_RANKS)
            .map(|(&pid, rank)| (rank, self.exits.as_ref().and_then(|it| it.exit_of(pid))));
        let ranks = Vec::from_iter(valid);
        // By the size of the world. None if a rank's end cannot be put in order.
        let mut first_orders = BTreeMap::new();
        for (rank, exit) in ranks.iter().filter(|(rank, exit)| !rank.ended_well(exit)) {
            let order = (rank.is_timed).then(|| exit.map_or(u64::MAX, |exit| exit.order));
            let first = first_orders.entry(rank.place.1).or_insert(order);
            *first = order.min(*first);
        }
        let mut ends = Vec::from_iter(ranks.iter().map(|(rank, exit)| {
            let first = first_orders.get(&rank.place.1).copied().flatten();
            RankEnd {
                is_first_on_host: first.map(|first| exit.is_some_and(|it| it.order == first)),
                ..rank.end(exit, asked)
            }
        }));
        let lost = (ranks.iter().zip(&ends))
            .filter(|(_, end)| matches!(end.state, LastState::Vanished(_)))
            .map(|((rank, _), _)| &rank.sites);
        if lost.clone().next().is_some() {
            let symbols = self.symbols.get_or_insert_with(|| CallSites::symbols(lost));
            ends[0].symbols = symbols.clone();
        }
        ends
    }

    /// A rank loses its memory some time before it has ended.
    fn await_exits(&self, deadline: Instant) {
        let is_dying = |(&pid, rank): (&Pid, &TrackedRank)| {
            let has_ended = || (self.exits.as_ref()).is_some_and(|it| it.exit_of(pid).is_some());
            rank.is_timed && rank.missed.is_some() && !rank.is_finalizing && !has_ended()
        };
        while self.ranks.iter().any(is_dying) && Instant::now() < deadline {
            std::thread::sleep(DYING_TIMEOUT / 100);
        }
    }
}

impl TrackedRank {
    fn is_silent(&self) -> bool {
        !self.is_finalizing && !self.has_failed && self.exit_status.is_none()
    }

    fn site(&self) -> Option<u64> {
        let operation = self.call?.operations[0];
        (operation.kind != Operation::NONE).then_some(operation.site)
    }

    fn ended_well(&self, exit: &Option<Exit>) -> bool {
        let status = exit.and_then(|exit| exit.status);
        self.is_finalizing && status.is_none_or(|status| status == ExitStatus::Code(0))
    }

    fn end(&self, exit: &Option<Exit>, asked: Instant) -> RankEnd {
        let status = exit.and_then(|exit| exit.status);
        let gone = exit.map(|exit| exit.time).or(self.missed);
        let call = self.call.and_then(|slot| {
            Some(LastCall {
                call: call_name(slot.call)?,
                is_inside: slot.inside != 0,
                site: self.site().and_then(|site| self.sites.address(site)),
            })
        });
        let state = match (self.exit_status, status, &call) {
            _ if self.is_finalizing => LastState::Finalized,
            (Some(code), ..) | (_, Some(ExitStatus::Code(code)), _) => LastState::Exited(code),
            _ if gone.is_none() => LastState::Alive,
            (.., Some(last)) if last.is_inside => {
                LastState::Vanished(LastSeen::In(last.call.clone()))
            }
            _ if self.seen.is_some() => LastState::Vanished(LastSeen::OutsideMpi),
            _ => LastState::Vanished(LastSeen::Never),
        };
        let ago = |time| asked.saturating_duration_since(time);
        RankEnd {
            rank: Rank(self.place.0),
            size: self.place.1,
            state,
            status,
            seen_ago: self.seen.map(ago),
            missed_ago: gone.map_or(Duration::ZERO, ago),
            is_first_on_host: None,
            has_ended_well: self.ended_well(exit),
            reading: LastReading {
                call,
                memory: self.growth.growth(),
                cgroup: exit.and_then(|exit| exit.cgroup),
            },
            symbols: Symbols::default(),
        }
    }
}
