//! The agent's side of `whyhang debug`: ranks that stay traced, with breakpoints and steps.
//!
//! One thread, the `tracer`, traces all ranks of the host. Each `rank` is made of the parts in
//! [`whyhang_debugger`], and `actions` carries the user's commands out on one.

mod actions;
mod log_batches;
mod rank;
mod rank_sampling;
mod startup_barrier;
mod tracer;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Sender, bounded, unbounded};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use signal_hook::consts::{SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use whyhang_debuginfo::binary::Catalog;
use whyhang_model::debug::{Fact, Facts, Refusal};
use whyhang_model::{RankSet, Snapshot};
use whyhang_protocol::debug::{DebugRequest, Depth};
use whyhang_protocol::{EncodedSnapshot, Event, GpuChoice, SamplePlan};

use self::rank_sampling::RanksToSample;
use self::startup_barrier::StartupBarrier;
use self::tracer::{Tracer, TracerTask};
use crate::discovery::Worlds;
use crate::sampling;
use crate::sampling::RankAccess;

/// Values may nest deeply, and vendors' libraries run on this thread too.
const STACK_BYTES: usize = 16 << 20;

static DEBUGGER: OnceLock<io::Result<Debugger>> = OnceLock::new();

struct Debugger {
    tasks: Sender<TracerTask>,
    wakeup: Arc<EventFd>,
    /// Its own, since it keeps what it has read for as long as the job is debugged.
    catalog: Arc<Catalog>,
}

/// `leave` ends this process, and must call [`detach_all`] first.
pub fn handle_request(request: DebugRequest, worlds: &Worlds, events: &Sender<Event>, leave: fn()) {
    let send = |event| drop(events.send(event));
    let is_sample = matches!(request, DebugRequest::Sample { .. });
    let facts = match DEBUGGER.get_or_init(|| Debugger::start(events.clone(), leave)) {
        Ok(debugger) => debugger.handle_request(request, worlds, |part| {
            send(Event::Part(EncodedSnapshot::from(&part)))
        }),
        Err(error) => refusal(error),
    };
    send(if is_sample {
        Event::Done
    } else {
        Event::Answered(facts)
    });
}

/// Returns once no rank has a breakpoint or is held.
pub fn detach_all() {
    if let Some(Ok(debugger)) = DEBUGGER.get() {
        debugger.call(Tracer::detach);
    }
}

/// One of the host as a whole, and so without ranks.
fn refusal(error: &io::Error) -> Facts {
    let refusal = Refusal::AgentCannotDebug(error.to_string());
    Facts([(Fact::Refused(refusal), RankSet::default())].into())
}

impl Debugger {
    fn start(events: Sender<Event>, leave: fn()) -> io::Result<Self> {
        let mut endings = Signals::new([SIGTERM, SIGINT, SIGQUIT])?;
        nix::sys::signal::SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGQUIT])
            .thread_unblock()?;
        let await_ending = move || endings.forever().next().map(|_| leave());
        std::thread::Builder::new().spawn(await_ending)?;

        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let child_signals = SignalFd::with_flags(&Signal::SIGCHLD.into(), flags)?;
        let wakeup = Arc::new(EventFd::from_flags(
            EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC,
        )?);
        let ((tasks, inbox), catalog) = (unbounded(), Arc::<Catalog>::default());
        let own = (Arc::clone(&catalog), Arc::clone(&wakeup));
        let trace = move || Tracer::new(own.0, events, child_signals).serve(&inbox, &own.1);
        std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(trace)?;
        Ok(Self {
            tasks,
            wakeup,
            catalog,
        })
    }

    /// None if the tracer has ended. What the work has changed is reported before this returns.
    fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tracer) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, result) = bounded(1);
        let task = move |tracer: &mut Tracer| {
            let result = work(tracer);
            tracer.report_changes();
            let _ = sender.send(result);
        };
        self.tasks.send(Box::new(task)).ok()?;
        let _ = self.wakeup.write(1);
        result.recv().ok()
    }

    fn handle_request(
        &self,
        request: DebugRequest,
        worlds: &Worlds,
        send: impl Fn(Snapshot),
    ) -> Facts {
        let silently = |_| Facts::default();
        match request {
            DebugRequest::Await(run) => match StartupBarrier::new(&run) {
                Ok(barrier) => silently(self.call(|tracer| tracer.barrier = Some(barrier))),
                Err(error) => refusal(&error),
            },
            DebugRequest::AwaitNoMore => silently(self.call(|it| {
                it.barrier
                    .iter_mut()
                    .for_each(|barrier| barrier.is_open = true)
            })),
            DebugRequest::Join(world) => {
                let processes = worlds.get(&world).cloned().unwrap_or_default();
                silently(self.call(|tracer| tracer.join(processes)))
            }
            DebugRequest::Sample { ranks, plan, depth } => {
                silently(self.sample(ranks, &plan, depth, send))
            }
            DebugRequest::Act(ranks, action) => {
                (self.call(move |tracer| tracer.act(&ranks, &action))).unwrap_or_default()
            }
            DebugRequest::Detach => silently(self.call(Tracer::detach)),
            DebugRequest::Kill => silently(self.call(Tracer::kill)),
        }
    }

    fn sample(
        &self,
        ranks: RankSet,
        plan: &SamplePlan,
        depth: Depth,
        send: impl Fn(Snapshot),
    ) -> Option<()> {
        if plan.gpus != GpuChoice::None {
            let ranks = ranks.clone();
            let (waves, process) =
                self.call(move |tracer| rank_sampling::read_waves(tracer, &ranks))?;
            send(waves.finish(process));
        }
        let RanksToSample {
            processes,
            held,
            stops,
        } = self.call(move |tracer| rank_sampling::list_ranks(tracer, &ranks))?;
        // All may have ended since the request was sent, and a host without ranks is no snapshot.
        if processes.is_empty() {
            return Some(());
        }
        let hold = |plans| {
            self.call(|tracer| rank_sampling::copy_stacks(tracer, plans))
                .unwrap_or_default()
        };
        let access = RankAccess {
            tracer: Some(&hold),
            depth,
        };
        // A stack shows a stop as the stop's own message did.
        let send = |mut part: Snapshot| {
            for (address, location) in &mut part.symbols.locations {
                if let Some(own) = stops.get(address) {
                    location.clone_from(own);
                }
            }
            part.held = held.clone();
            send(part);
        };
        sampling::sample(
            &processes,
            plan,
            access,
            &BTreeMap::new(),
            &self.catalog,
            send,
        );
        Some(())
    }
}
