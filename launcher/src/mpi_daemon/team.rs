//! The daemons' own MPI job. All that they send each other is sealed with the key.
//!
//! A blocking MPI call would spin beside the user's ranks, and wait for a dead daemon for ever. So
//! every call here is polled, and has a deadline.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{process, thread};

use anyhow::{Result, ensure};
use mpi::environment::{Threading, Universe};
use mpi::request::{Request, Scope, scope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, Source};
use nix::sys::prctl::set_timerslack;
use serde::Serialize;
use serde::de::DeserializeOwned;
use whyhang_protocol::link::{HEARTBEAT, HOSTS_PER_TIMEOUT};
use whyhang_protocol::secure::Key;
use whyhang_protocol::wire::{self, MAX_FRAME_BYTES};

/// The pauses between polls double, so that a daemon that waits for long costs the ranks little.
const FIRST_PAUSE: Duration = Duration::from_micros(250);
const LONGEST_PAUSE: Duration = Duration::from_millis(8);
/// It stands for the timer slack with which the thread began.
const DEFAULT_SLACK: std::ffi::c_ulong = 0;
/// In heartbeats. The first daemon begins a round more often than that while nothing is asked.
const TIMEOUT: u32 = 10;

/// The heartbeats left until this daemon gives up.
static TIME_LEFT: AtomicU32 = AtomicU32::new(0);

pub struct Team {
    /// Finalizing waits for all, so it is left out unless all are known to leave.
    universe: std::mem::ManuallyDrop<Universe>,
    world: SimpleCommunicator,
    key: Key,
    /// All count their steps alike. In one step a daemon seals one message at most.
    step: u64,
}

pub fn pmi() -> &'static str {
    match mpi::environment::library_version().is_ok_and(|version| version.contains("Open MPI")) {
        true => "pmix",
        false => "pmi2",
    }
}

impl Team {
    /// `timeout` is in heartbeats.
    pub fn join(key: Key, hosts: u32, timeout: u32) -> Result<Self> {
        let timeout = (timeout.max(TIMEOUT)).saturating_mul(hosts.div_ceil(HOSTS_PER_TIMEOUT));
        TIME_LEFT.store(timeout, Relaxed);
        thread::Builder::new().spawn(|| {
            while TIME_LEFT.fetch_sub(1, Relaxed) > 0 {
                thread::sleep(HEARTBEAT);
            }
            eprintln!("whyhang-mpi: another daemon does not answer");
            process::exit(1)
        })?;
        // Open MPI waits for the other daemons in naps of 100 µs, which the slack stretches.
        let _ = set_timerslack(LONGEST_PAUSE.as_nanos() as _);
        let started = mpi::initialize_with_threading(Threading::Funneled);
        let _ = set_timerslack(DEFAULT_SLACK);
        let (universe, _) = started.ok_or_else(|| anyhow::anyhow!("MPI did not start"))?;
        let (world, universe) = (universe.world(), std::mem::ManuallyDrop::new(universe));
        let size = world.size();
        ensure!(
            size as u32 == hosts,
            "its world has {size} of {hosts} daemons; build it with the mpicc of the job's launcher"
        );
        let mut team = Self {
            universe,
            world,
            key,
            step: 0,
        };
        team.all(true)?;
        Ok(team)
    }

    pub fn is_first(&self) -> bool {
        self.world.rank() == 0
    }

    pub fn leave(self) {
        drop(std::mem::ManuallyDrop::into_inner(self.universe));
    }

    /// In a binomial tree, whose first daemon is the root.
    fn family(&self) -> (Option<i32>, Vec<i32>) {
        let (rank, size) = (self.world.rank(), self.world.size());
        let children = (0..rank.trailing_zeros().min(30)).map(|bit| rank + (1 << bit));
        let parent = (rank > 0).then(|| rank & (rank - 1));
        (parent, children.take_while(|&child| child < size).collect())
    }

    /// The first daemon gives the value, and all get it.
    pub fn broadcast<T: Serialize + DeserializeOwned>(&mut self, value: Option<T>) -> Result<T> {
        self.step += 1;
        let (parent, children) = self.family();
        let value = match (parent, value) {
            (None, Some(value)) => value,
            (parent, _) => self.receive(parent.unwrap_or(0))?,
        };
        self.send(&value, &children)?;
        Ok(value)
    }

    /// The first daemon gets the merge of all parts. `MPI_Reduce` needs values of one size.
    pub fn reduce<T: Default + Serialize + DeserializeOwned>(
        &mut self,
        own: impl IntoIterator<Item = T>,
        merge: impl Fn(&mut T, T),
    ) -> Result<T> {
        self.step += 1;
        let ((parent, children), mut all) = (self.family(), T::default());
        own.into_iter().for_each(|part| merge(&mut all, part));
        for child in children {
            merge(&mut all, self.receive(child)?);
        }
        self.send(&all, parent.as_slice())?;
        Ok(all)
    }

    pub fn all(&mut self, holds: bool) -> Result<bool> {
        let fails = self.reduce([!holds], |any, one| *any |= one)?;
        self.broadcast(Some(!fails))
    }

    fn send(&self, value: &impl Serialize, receivers: &[i32]) -> Result<()> {
        if !receivers.is_empty() {
            let mut frame = Vec::new();
            wire::Sender::new(&mut frame)?.send(value)?;
            let sealed = self.key.seal(self.world.rank() as u32, self.step, &frame)?;
            for &rank in receivers.iter().rev() {
                let receiver = self.world.process_at_rank(rank);
                scope(|scope| finish(receiver.immediate_send(scope, &sealed[..])));
            }
        }
        Ok(())
    }

    fn receive<T: DeserializeOwned>(&self, rank: i32) -> Result<T> {
        let (sender, mut pause) = (self.world.process_at_rank(rank), FIRST_PAUSE);
        let (message, status) = loop {
            match sender.immediate_matched_probe() {
                Some(found) => break found,
                None => rest(&mut pause),
            }
        };
        let length = status.count(<u8 as mpi::traits::Equivalence>::equivalent_datatype());
        if length as u32 > MAX_FRAME_BYTES + 1024 {
            eprintln!("whyhang-mpi: {}", wire::WireError::Oversized);
            process::exit(1);
        }
        let mut sealed = vec![0u8; length as usize];
        scope(|scope| finish(message.immediate_matched_receive_into(scope, &mut sealed[..])));
        let frame = self.key.open(rank as u32, self.step, &sealed)?;
        Ok(wire::Receiver::new(&frame[..])?.receive()?)
    }
}

fn finish<'a, D: ?Sized, S: Scope<'a>>(mut request: Request<'a, D, S>) {
    while let Err(unfinished) = request.test() {
        request = unfinished;
        thread::sleep(FIRST_PAUSE);
    }
    TIME_LEFT.store(TIMEOUT, Relaxed);
}

fn rest(pause: &mut Duration) {
    thread::sleep(*pause);
    *pause = LONGEST_PAUSE.min(*pause * 2);
}
