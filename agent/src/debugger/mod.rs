//! The agent host's side of `whyhang debug`: ranks that stay traced, with breakpoints and steps.

mod actions;
mod frames;
mod functions;
mod gate;
pub mod guard;
mod judge;
mod line_step;
mod listing;
mod patches;
mod places;
mod rank;
mod scripts;
mod sources;
mod statuses;
mod stride;
mod sys;
mod thread;
mod tracer;
mod trap_handler;
mod triggers;
mod waves;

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
use whyhang_model::debug::{Fact, Facts};
use whyhang_model::{RankSet, Snapshot};
use whyhang_protocol::debug::{DebugRequest, Depth};
use whyhang_protocol::{EncodedSnapshot, Event, GpuChoice, SamplePlan};

use self::gate::Gate;
use self::rank::Mode;
use self::tracer::{Errand, Tracer};
use crate::discovery::Worlds;
use crate::sampling;
use crate::sampling::RankAccess;

/// Values may nest deeply, and vendors' libraries run on this thread too.
const STACK_BYTES: usize = 16 << 20;

static DEBUGGER: OnceLock<io::Result<Debugger>> = OnceLock::new();

struct Debugger {
    errands: Sender<Errand>,
    bell: Arc<EventFd>,
    /// Its own, since it keeps what it has read for as long as the job is debugged.
    catalog: Arc<Catalog>,
}

/// `leave` ends this process, and must call [`let_go`] first.
pub fn obey(order: DebugRequest, worlds: &Worlds, events: &Sender<Event>, leave: fn()) {
    let send = |event| drop(events.send(event));
    let is_look = matches!(order, DebugRequest::Look { .. });
    let facts = match DEBUGGER.get_or_init(|| Debugger::start(events.clone(), leave)) {
        Ok(debugger) => debugger.obey(order, worlds, |part| {
            send(Event::Part(EncodedSnapshot::from(&part)))
        }),
        Err(error) => refusal(error),
    };
    send(if is_look {
        Event::Done
    } else {
        Event::Answered(facts)
    });
}

/// Returns once no rank has a breakpoint or is held.
pub fn let_go() {
    if let Some(Ok(debugger)) = DEBUGGER.get() {
        debugger.call(Tracer::detach);
    }
}

/// One of the host as a whole, and so without ranks.
fn refusal(error: &io::Error) -> Facts {
    let why = format!("the agent cannot debug: {error}. Check `ulimit -u` and `ulimit -n`");
    Facts(
        [(
            Fact::Refused(whyhang_model::debug::Refusal::Text(why)),
            RankSet::default(),
        )]
        .into(),
    )
}

impl Debugger {
    fn start(events: Sender<Event>, leave: fn()) -> io::Result<Self> {
        let mut endings = Signals::new([SIGTERM, SIGINT, SIGQUIT])?;
        nix::sys::signal::SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGQUIT])
            .thread_unblock()?;
        let await_ending = move || endings.forever().next().map(|_| leave());
        std::thread::Builder::new().spawn(await_ending)?;

        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let notices = SignalFd::with_flags(&Signal::SIGCHLD.into(), flags)?;
        let bell = Arc::new(EventFd::from_flags(
            EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC,
        )?);
        let ((errands, inbox), catalog) = (unbounded(), Arc::<Catalog>::default());
        let own = (Arc::clone(&catalog), Arc::clone(&bell));
        let trace = move || Tracer::new(own.0, events, notices).serve(&inbox, &own.1);
        std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(trace)?;
        Ok(Self {
            errands,
            bell,
            catalog,
        })
    }

    /// None if the tracer has ended. What the work has changed is told before this returns.
    fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tracer) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, result) = bounded(1);
        let errand = move |tracer: &mut Tracer| {
            let result = work(tracer);
            tracer.tell_news();
            let _ = sender.send(result);
        };
        self.errands.send(Box::new(errand)).ok()?;
        let _ = self.bell.write(1);
        result.recv().ok()
    }

    fn obey(&self, order: DebugRequest, worlds: &Worlds, send: impl Fn(Snapshot)) -> Facts {
        let silently = |_| Facts::default();
        match order {
            DebugRequest::Await(run) => match Gate::new(&run) {
                Ok(gate) => silently(self.call(|tracer| tracer.gate = Some(gate))),
                Err(error) => refusal(&error),
            },
            DebugRequest::AwaitNoMore => {
                silently(self.call(|it| it.gate.iter_mut().for_each(|gate| gate.is_open = true)))
            }
            DebugRequest::Join(world) => {
                let processes = worlds.get(&world).cloned().unwrap_or_default();
                silently(self.call(|tracer| tracer.join(processes)))
            }
            DebugRequest::Look { ranks, plan, depth } => {
                silently(self.look(ranks, &plan, depth, send))
            }
            DebugRequest::Act(ranks, action) => {
                (self.call(move |tracer| tracer.act(&ranks, &action))).unwrap_or_default()
            }
            DebugRequest::Detach => silently(self.call(Tracer::detach)),
            DebugRequest::Kill => silently(self.call(Tracer::kill)),
        }
    }

    fn look(
        &self,
        ranks: RankSet,
        plan: &SamplePlan,
        depth: Depth,
        send: impl Fn(Snapshot),
    ) -> Option<()> {
        if plan.gpus != GpuChoice::None {
            let ranks = ranks.clone();
            let (waves, process) = self.call(move |tracer| tracer.look_at_waves(&ranks))?;
            send(waves.finish(process));
        }
        let (processes, held, stops) = self.call(move |tracer| {
            let (mut processes, mut held, mut stops) =
                (Vec::new(), RankSet::default(), BTreeMap::new());
            for rank in tracer
                .ranks
                .iter()
                .filter(|it| ranks.contains(it.process.rank))
            {
                if !matches!(rank.mode, Mode::Gone(_)) {
                    processes.push(rank.process);
                }
                if rank.stopped_threads().any(|it| !rank.is_free(it.tid)) {
                    held.insert(rank.process.rank);
                }
                stops.extend(rank.own_location());
            }
            (processes, held, stops)
        })?;
        let hold = |plans| self.call(|tracer| tracer.copy(plans)).unwrap_or_default();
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
