//! Watching the ranks of `whyhang run`, at the cost of two small reads of each, ten times a second.
//!
//! A rank announces itself at an abstract socket that is named after the run, with the address of
//! its record. Such a socket is the host's own, and leaves nothing behind. A rank that finalizes or
//! fails does the same, and one that fails waits until the connection is closed.

mod handlers;
mod last_seen;
mod repeating;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::{LastState, Pid, ProgressBaseline, RankEnd};
use whyhang_protocol::{FIRST_SUSPICION, Quiescence, Status};
use whyhang_recorder_abi::layout::RUNNING;
use whyhang_target::process::LiveMemory;
use whyhang_target::process::namespaces::inner_id;
use whyhang_target::sync::lock;
use whyhang_target::timeout;
use whyhang_target::timeout::READ_TIMEOUT;

use self::last_seen::LastSeenTable;
use self::repeating::RepetitionWatch;
use crate::mpi::record::{self, RecordSummary, same_user_peer};
use crate::{discovery, sampling};

const TICK: Duration = Duration::from_millis(100);
/// Any user can connect. Each tick takes no more than the kernel queues.
const MAX_CONNECTIONS: usize = 4096;

/// The job is over, and its report waits for the answer.
const ENDS_TIMEOUT: Duration = Duration::from_secs(3);
const DYING_TICKS: u32 = 5;

pub struct Watcher {
    shared: Arc<Mutex<SharedState>>,
    end_requests: Sender<Sender<Vec<RankEnd>>>,
}

#[derive(Default)]
struct SharedState {
    /// Since when all ranks have waited without a move.
    baselines: BTreeMap<Pid, ProgressBaseline>,
    /// For how long no rank had moved at the latest tick.
    standstill: Duration,
    /// The connections of ranks that have failed.
    held: Vec<UnixStream>,
    released: bool,
}

struct WatchedRank {
    address: u64,
    summary: RecordSummary,
}

struct WatchLoop {
    listener: UnixListener,
    /// Connected, and yet to speak.
    silent_connections: Vec<(Pid, UnixStream)>,
    watched: BTreeMap<Pid, WatchedRank>,
    ends: LastSeenTable,
    shared: Arc<Mutex<SharedState>>,
}

impl Watcher {
    pub fn start(run: &str, report: impl Fn(Status) + Send + 'static) -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(run)?)?;
        listener.set_nonblocking(true)?;
        let shared = Arc::default();
        let mut ranks = WatchLoop {
            listener,
            silent_connections: Vec::new(),
            watched: BTreeMap::new(),
            ends: LastSeenTable::start(run),
            shared: Arc::clone(&shared),
        };
        let (run, (end_requests, inbox)) = (run.to_owned(), unbounded());
        thread::Builder::new().spawn(move || {
            ranks.find_earlier_ranks(&run);
            ranks.watch(&inbox, report)
        })?;
        Ok(Self {
            shared,
            end_requests,
        })
    }

    pub fn baselines(&self) -> BTreeMap<Pid, ProgressBaseline> {
        lock(&self.shared).baselines.clone()
    }

    pub fn standstill(&self) -> Duration {
        lock(&self.shared).standstill
    }

    pub fn ends(&self) -> Vec<RankEnd> {
        let ask = || {
            let (request, answer) = bounded(1);
            let _ = self.end_requests.send(request);
            answer.recv_timeout(ENDS_TIMEOUT).unwrap_or_default()
        };
        let mut ends = ask();
        // A launcher does not wait for the ranks that it kills.
        for _ in 0..DYING_TICKS {
            if ends.iter().any(|end| end.state == LastState::Alive) {
                thread::sleep(TICK);
                ends = ask();
            }
        }
        ends
    }

    pub fn release(&self) {
        let mut shared = lock(&self.shared);
        shared.released = true;
        shared.held.clear();
    }
}

impl WatchLoop {
    fn watch(mut self, end_requests: &Receiver<Sender<Vec<RankEnd>>>, report: impl Fn(Status)) {
        let (mut last_move, mut reported) = (Instant::now(), Status::default());
        let mut repeating = RepetitionWatch::default();
        loop {
            let request = end_requests.recv_timeout(TICK);
            if request.as_ref().is_err_and(|error| error.is_disconnected()) {
                return;
            }
            let mut moved = self.accept_announcements();
            self.watched.retain(|&pid, rank| {
                // The pid may be another process's by now.
                let summary = RecordSummary::read(&LiveMemory(pid), rank.address)
                    .filter(|summary| summary.header.pid == rank.summary.header.pid);
                self.ends.note(pid, summary.as_ref());
                moved |= (summary.as_ref())
                    .is_none_or(|summary| summary.moves() != rank.summary.moves());
                summary.map(|summary| rank.summary = summary).is_some()
            });
            if let Ok(request) = request {
                let _ = request.send(self.ends.all());
            }
            let quiescence = (!moved).then(|| self.quiescence(last_move.elapsed()));
            let repetition = repeating.age_when_seen(&self.watched);
            let mut shared = lock(&self.shared);
            // A rank that fails after another was killed only follows from that.
            let has_lost_rank = self.ends.has_lost_rank();
            if has_lost_rank {
                shared.held.clear();
            }
            if moved {
                last_move = Instant::now();
                shared.baselines.clear();
            } else if quiescence.is_some_and(|it| it.waiting) && shared.baselines.is_empty() {
                let ranks = self.watched.iter();
                (shared.baselines)
                    .extend(ranks.map(|(&pid, rank)| (pid, rank.summary.baseline(pid))));
            }
            shared.standstill = last_move.elapsed();
            let mut headers = self.watched.values().map(|rank| &rank.summary.header);
            let status = Status {
                ranks: self.watched.len() as u32,
                size: headers.clone().map(|h| h.size as u32).max().unwrap_or(0),
                failed: headers.any(|header| header.failure.kind != 0) && !has_lost_rank,
                quiescence: quiescence.filter(|_| last_move.elapsed() >= FIRST_SUSPICION),
                resumptions: reported
                    .resumptions
                    .wrapping_add((moved && reported.quiescence.is_some()).into()),
                repetition,
            };
            if std::mem::replace(&mut reported, status) != status {
                report(status);
            }
        }
    }

    fn quiescence(&self, standstill: Duration) -> Quiescence {
        let summaries = || self.watched.iter().map(|(&pid, rank)| (pid, &rank.summary));
        Quiescence {
            waiting: summaries().all(|(pid, summary)| {
                summary.is_waiting()
                    || summary.is_finalizing()
                    || sampling::main_thread_waits(pid)
                    || handlers::may_be_stuck(pid, standstill)
            }),
            finalizing: summaries().all(|(_, summary)| summary.is_finalizing()),
            done: summaries().all(|(_, summary)| summary.is_finalizing() && !summary.is_waiting()),
        }
    }

    /// Those that called `MPI_Init` before this agent came.
    fn find_earlier_ranks(&mut self, run: &str) {
        let catalog = Arc::default();
        let found = timeout::map(discovery::members_of(run), READ_TIMEOUT, move |pid| {
            let address = record::locate(&AddressSpace::read(pid, &catalog).ok()?)?;
            // A rank's forked helper has a copy of its record.
            let summary = RecordSummary::read(&LiveMemory(pid), address)
                .filter(|p| p.header.pid == inner_id(pid).0)?;
            Some((pid, WatchedRank { address, summary }))
        });
        for (pid, rank) in found.into_iter().flatten().flatten() {
            let header = &rank.summary.header;
            (self.ends).announced(pid, (header.rank as u32, header.size as u32), RUNNING);
            self.watched.insert(pid, rank);
        }
    }

    /// Says whether there was a new rank.
    fn accept_announcements(&mut self) -> bool {
        let connections = self
            .listener
            .incoming()
            .map_while(Result::ok)
            .take(MAX_CONNECTIONS);
        let before = self.watched.len();
        for (pid, mut stream) in std::mem::take(&mut self.silent_connections)
            .into_iter()
            .chain(connections.filter_map(same_user_peer))
        {
            let mut words = [[0; 8]; 4];
            match stream.read_exact(words.as_flattened_mut()) {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.silent_connections.push((pid, stream));
                    continue;
                }
                Err(_) => continue,
            }
            let [address, rank, size, stage] = words.map(u64::from_le_bytes);
            (self.ends).announced(pid, (rank as u32, size as u32), stage);
            let summary = RecordSummary::read(&LiveMemory(pid), address);
            self.ends.note(pid, summary.as_ref());
            if let Some(summary) = summary {
                let mut shared = lock(&self.shared);
                if summary.header.failure.kind != 0
                    && !shared.released
                    && !self.ends.has_lost_rank()
                {
                    shared.held.push(stream);
                }
                // The earlier summary is what shows the move into `MPI_Finalize`.
                if stage == RUNNING || !self.watched.contains_key(&pid) {
                    self.watched.insert(pid, WatchedRank { address, summary });
                }
            }
        }
        self.watched.len() > before
    }
}
