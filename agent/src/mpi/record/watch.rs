//! Watching the ranks of `whyhang run`, at the cost of two small reads of each, ten times a second.
//!
//! A rank announces itself at an abstract socket that is named after the run, with the address of
//! its record. Such a socket is the host's own, and leaves nothing behind. A rank that finalizes or
//! fails does the same, and one that fails waits until the connection is closed.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::{LastState, Pid, ProgressBaseline, RankEnd};
use whyhang_protocol::{FIRST_SUSPICION, Quiescence, Status};
use whyhang_recorder_abi::layout::RUNNING;
use whyhang_target::process::LiveMemory;
use whyhang_target::sync::lock;
use whyhang_target::timeout;
use whyhang_target::timeout::READ_TIMEOUT;

use super::RecordSummary;
use super::ends::Ends;
use crate::discovery;
use crate::sampling::locks;

const TICK: Duration = Duration::from_millis(100);
/// Any user can connect. Each tick takes no more than the kernel queues.
const MAX_CALLS: usize = 4096;

/// The job is over, and its report waits for the answer.
const ENDS_LIMIT: Duration = Duration::from_secs(3);
const DYING_TICKS: u32 = 5;

pub struct Watcher {
    shared: Arc<Mutex<Shared>>,
    questions: Sender<Sender<Vec<RankEnd>>>,
}

#[derive(Default)]
struct Shared {
    /// Since when all ranks have waited without a move.
    baselines: BTreeMap<Pid, ProgressBaseline>,
    /// The connections of ranks that have failed.
    held: Vec<UnixStream>,
    released: bool,
}

struct Watched {
    address: u64,
    pulse: RecordSummary,
}

struct Ranks {
    listener: UnixListener,
    /// Connected, and yet to speak.
    callers: Vec<(Pid, UnixStream)>,
    watched: BTreeMap<Pid, Watched>,
    ends: Ends,
    shared: Arc<Mutex<Shared>>,
}

impl Watcher {
    pub fn start(run: &str, tell: impl Fn(Status) + Send + 'static) -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(run)?)?;
        listener.set_nonblocking(true)?;
        let shared = Arc::default();
        let mut ranks = Ranks {
            listener,
            callers: Vec::new(),
            watched: BTreeMap::new(),
            ends: Ends::default(),
            shared: Arc::clone(&shared),
        };
        let (run, (questions, inbox)) = (run.to_owned(), unbounded());
        thread::Builder::new().spawn(move || {
            ranks.enrol_earlier(&run);
            ranks.watch(&inbox, tell)
        })?;
        Ok(Self { shared, questions })
    }

    pub fn baselines(&self) -> BTreeMap<Pid, ProgressBaseline> {
        lock(&self.shared).baselines.clone()
    }

    pub fn ends(&self) -> Vec<RankEnd> {
        let ask = || {
            let (question, answer) = bounded(1);
            let _ = self.questions.send(question);
            answer.recv_timeout(ENDS_LIMIT).unwrap_or_default()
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

impl Ranks {
    fn watch(mut self, questions: &Receiver<Sender<Vec<RankEnd>>>, tell: impl Fn(Status)) {
        let (mut last_move, mut told) = (Instant::now(), Status::default());
        loop {
            let question = questions.recv_timeout(TICK);
            if question
                .as_ref()
                .is_err_and(|error| error.is_disconnected())
            {
                return;
            }
            let mut moved = self.enrol();
            self.watched.retain(|&pid, rank| {
                // The pid may be another process's by now.
                let pulse = RecordSummary::read(&LiveMemory(pid), rank.address)
                    .filter(|pulse| pulse.header.pid == rank.pulse.header.pid);
                self.ends.note(pid, pulse.as_ref());
                moved |= (pulse.as_ref()).is_none_or(|pulse| pulse.moves() != rank.pulse.moves());
                pulse.map(|pulse| rank.pulse = pulse).is_some()
            });
            if let Ok(question) = question {
                let _ = question.send(self.ends.all());
            }
            let rest = (!moved).then(|| self.rest());
            let mut shared = lock(&self.shared);
            if moved {
                last_move = Instant::now();
                shared.baselines.clear();
            } else if rest.is_some_and(|rest| rest.waiting) && shared.baselines.is_empty() {
                let ranks = self.watched.iter();
                (shared.baselines)
                    .extend(ranks.map(|(&pid, rank)| (pid, rank.pulse.baseline(pid))));
            }
            let mut headers = self.watched.values().map(|rank| &rank.pulse.header);
            let status = Status {
                ranks: self.watched.len() as u32,
                size: headers.clone().map(|h| h.size as u32).max().unwrap_or(0),
                failed: headers.any(|header| header.failure.kind != 0),
                quiescence: rest.filter(|_| last_move.elapsed() >= FIRST_SUSPICION),
                resumptions: told
                    .resumptions
                    .wrapping_add((moved && told.quiescence.is_some()).into()),
            };
            if std::mem::replace(&mut told, status) != status {
                tell(status);
            }
        }
    }

    fn rest(&self) -> Quiescence {
        let pulses = || self.watched.iter().map(|(&pid, rank)| (pid, &rank.pulse));
        Quiescence {
            waiting: pulses().all(|(pid, pulse)| {
                pulse.is_waiting() || pulse.is_finalizing() || locks::main_thread_waits(pid)
            }),
            finalizing: pulses().all(|(_, pulse)| pulse.is_finalizing()),
            done: pulses().all(|(_, pulse)| pulse.is_finalizing() && !pulse.is_waiting()),
        }
    }

    /// Those that called `MPI_Init` before this agent came.
    fn enrol_earlier(&mut self, run: &str) {
        let catalog = Arc::default();
        let found = timeout::map(discovery::members_of(run), READ_TIMEOUT, move |pid| {
            let address = super::locate(&AddressSpace::read(pid, &catalog).ok()?)?;
            // A rank's forked helper has a copy of its record.
            let pulse =
                RecordSummary::read(&LiveMemory(pid), address).filter(|p| p.header.pid == pid.0)?;
            Some((pid, Watched { address, pulse }))
        });
        for (pid, rank) in found.into_iter().flatten().flatten() {
            let header = &rank.pulse.header;
            (self.ends).announced(pid, (header.rank as u32, header.size as u32), RUNNING);
            self.watched.insert(pid, rank);
        }
    }

    /// Says whether there was a new rank.
    fn enrol(&mut self) -> bool {
        let calls = self
            .listener
            .incoming()
            .map_while(Result::ok)
            .take(MAX_CALLS);
        let before = self.watched.len();
        for (pid, mut stream) in std::mem::take(&mut self.callers)
            .into_iter()
            .chain(calls.filter_map(same_user_peer))
        {
            let mut words = [[0; 8]; 4];
            match stream.read_exact(words.as_flattened_mut()) {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.callers.push((pid, stream));
                    continue;
                }
                Err(_) => continue,
            }
            let [address, rank, size, stage] = words.map(u64::from_le_bytes);
            (self.ends).announced(pid, (rank as u32, size as u32), stage);
            let pulse = RecordSummary::read(&LiveMemory(pid), address);
            self.ends.note(pid, pulse.as_ref());
            if let Some(pulse) = pulse {
                let mut shared = lock(&self.shared);
                if pulse.header.failure.kind != 0 && !shared.released {
                    shared.held.push(stream);
                }
                // The earlier pulse is what shows the move into `MPI_Finalize`.
                if stage == RUNNING || !self.watched.contains_key(&pid) {
                    self.watched.insert(pid, Watched { address, pulse });
                }
            }
        }
        self.watched.len() > before
    }
}

pub fn same_user_peer(stream: UnixStream) -> Option<(Pid, UnixStream)> {
    let (peer, own) = (
        getsockopt(&stream, PeerCredentials).ok()?,
        nix::unistd::geteuid(),
    );
    stream.set_nonblocking(true).ok()?;
    (peer.uid() == own.as_raw()).then_some((Pid(peer.pid()), stream))
}
