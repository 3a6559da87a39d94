//! Where each thread is and what it does, and which thread represents its rank.

use std::collections::BTreeMap;

use whyhang_model::{
    CallKind, Frame, FrameRole, Gil, ModuleRole, Motion, MpiCall, RankSet, Snapshot, Symbols,
    Thread, ThreadState, Trust, waits_for_gpu,
};

use crate::stacks::frames;
use crate::stacks::frames::{Detail, FrameOwner, ShownFrame};
use crate::stacks::torch::{self, TorchCall};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position<'a> {
    /// The program's frames down to its current line.
    pub path: Vec<ShownFrame<'a>>,
    pub activity: Activity<'a>,
    /// The method of mpi4py of which its MPI call is a part, if that is a pickling collective.
    pub pickling: Option<&'a str>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity<'a> {
    InMpi(MpiCall),
    /// In a call of `torch.distributed` that involves other ranks.
    InTorch(TorchCall<'a>),
    /// Waiting for the workers of PyTorch's `DataLoader`.
    AwaitsBatch,
    /// In this call of a GPU's runtime.
    OnGpu(&'a str),
    /// Napping in a loop that polls MPI.
    Polling,
    /// On a processor, with variables that change.
    Computing,
    /// On a processor, with no change seen.
    Spinning,
    /// On a processor, in the only sample.
    Running,
    /// Ready to run Python, once another thread lets it.
    AwaitsGil,
    /// Python's events, queues and `join` wait on one too.
    AwaitsPythonLock,
    /// Python's program is over, and a thread that is no daemon is not.
    JoinsThreads,
    /// In this function of a runtime.
    Asleep(Option<&'a str>),
}

impl<'a> Position<'a> {
    pub fn of(snapshot: &'a Snapshot, thread: &Thread) -> Self {
        let mut path = frames::frames(&snapshot.symbols, &thread.frames, Detail::Program);
        let end = path.iter().rposition(ShownFrame::is_programs);
        let below = path.split_off(end.map_or(0, |end| end + 1));
        let call = below.iter().find_map(|frame| match &frame.owner {
            FrameOwner::Call(call) if call.kind() != CallKind::Local => Some(call.clone()),
            _ => None,
        });
        let call = call.or_else(|| {
            let is_unnamed = below
                .first()
                .is_some_and(|it| it.owner == FrameOwner::Runtime)
                && is_in_unnamed_call(&snapshot.symbols, thread);
            is_unnamed.then_some(MpiCall::UNNAMED)
        });
        let on_gpu = below
            .iter()
            .filter_map(|frame| frame.function)
            .find(|name| waits_for_gpu(name));
        let awaits_gil = thread.gil() == Some(Gil::Awaited);
        let torch_call = TorchCall::of(&snapshot.symbols, &thread.frames).map(Activity::InTorch);
        let call = call.map(Activity::InMpi).or(torch_call);
        let activity = match (call, &thread.state, thread.motion) {
            (Some(call), ..) => call,
            _ if torch::awaits_batch(&snapshot.symbols, &thread.frames) => Activity::AwaitsBatch,
            _ if on_gpu.is_some() => Activity::OnGpu(on_gpu.unwrap_or_default()),
            (_, _, Motion::Polling) => Activity::Polling,
            (_, _, Motion::Busy) if awaits_gil => Activity::Computing,
            _ if awaits_gil => Activity::AwaitsGil,
            (_, ThreadState::Running, Motion::Still) => Activity::Spinning,
            (_, ThreadState::Running, Motion::Unknown) => Activity::Running,
            (_, ThreadState::Running, _) => Activity::Computing,
            _ if path.last().is_some_and(is_shutdown) => Activity::JoinsThreads,
            _ if path.last().is_some_and(ShownFrame::is_python)
                && awaits_lock(snapshot, thread) =>
            {
                match path.iter().any(is_shutdown) {
                    true => Activity::JoinsThreads,
                    false => Activity::AwaitsPythonLock,
                }
            }
            _ => Activity::Asleep(below.iter().find_map(|frame| frame.function)),
        };
        let pickling = matches!(activity, Activity::InMpi(_))
            .then(|| snapshot.symbols.pickling_collective(&thread.frames));
        Self {
            path,
            activity,
            pickling: pickling.flatten(),
        }
    }

    pub fn call(&self) -> Option<&MpiCall> {
        match &self.activity {
            Activity::InMpi(call) => Some(call),
            _ => None,
        }
    }

    pub fn torch_call(&self) -> Option<TorchCall<'a>> {
        match self.activity {
            Activity::InTorch(call) => Some(call),
            _ => None,
        }
    }

    pub fn is_in_mpi(&self) -> bool {
        matches!(self.activity, Activity::InMpi(_) | Activity::Polling)
    }

    pub fn is_on_gpu(&self) -> bool {
        matches!(self.activity, Activity::OnGpu(_))
    }

    pub fn polls(&self) -> bool {
        self.activity == Activity::Polling
            || self
                .call()
                .is_some_and(|call| call.kind() == CallKind::Polling)
    }

    /// Whether it only waits for other threads to do their work.
    fn waits_for_threads(&self) -> bool {
        const WAITS: [&str; 5] = ["join", "pthread_cond", "pthread_barrier", "sem_", "syscall"];
        match self.activity {
            Activity::Asleep(Some(function)) => WAITS.iter().any(|wait| function.contains(wait)),
            Activity::Asleep(None) | Activity::Spinning | Activity::AwaitsGil => true,
            Activity::AwaitsPythonLock | Activity::JoinsThreads => true,
            _ => false,
        }
    }

    /// The frame to send the user to.
    pub fn site(&self) -> Option<&ShownFrame<'a>> {
        frames::site(&self.path)
    }

    /// The frames below the site that have meaningful names and lie in other binaries.
    fn in_libraries(&self) -> impl Iterator<Item = &'a str> {
        let site = self.site();
        let is_site = move |frame| site.is_some_and(|site| std::ptr::eq(site, frame));
        let below = self.path.iter().skip_while(move |&frame| !is_site(frame));
        let is_python = site.is_some_and(ShownFrame::is_python);
        let module = site.and_then(|site| site.module);
        let below = below.filter(move |frame| {
            frame.is_meaningful() && frame.module != module && !(is_python && frame.is_python())
        });
        below.filter_map(|frame| frame.function)
    }

    /// The function that the user's line called, if that is in a library that made the MPI call.
    pub fn library_call(&self) -> Option<&'a str> {
        self.call().and(self.in_libraries().next())
    }

    /// The last meaningful function, if that is in a library below the user's line.
    pub fn library_function(&self) -> Option<&'a str> {
        self.in_libraries().last()
    }

    /// The user's line above the site, if the site is in a wrapper: a function that is named for
    /// the MPI call that it makes, such as `par_allreduce`.
    pub fn wrapper_caller(&self) -> Option<&ShownFrame<'a>> {
        let call = self.pickling.or(self.call().map(MpiCall::name))?;
        let call = call.trim_start_matches("MPI_").to_ascii_lowercase();
        let wraps = |frame: &&ShownFrame| {
            let name = frame.function.unwrap_or_default().to_ascii_lowercase();
            name.contains(&call)
        };
        let lines = self.path.iter().rev();
        let mut lines = lines.filter(|it| it.owner == FrameOwner::User && it.source.is_some());
        lines.next().filter(wraps)?;
        lines.find(|frame| !wraps(frame))
    }

    /// The functions by which the path to an MPI call enters another binary or a package, each
    /// with its place in the path, outermost first.
    pub fn library_entries(&self) -> impl Iterator<Item = (usize, &'a str)> {
        let steps = self.path.windows(2).zip(1..);
        let steps = steps.take_while(|_| self.call().is_some());
        steps.filter_map(|(step, at)| {
            let (caller, entry) = (&step[0], &step[1]);
            let enters = match entry.owner {
                FrameOwner::User => !entry.is_python() && entry.module != caller.module,
                FrameOwner::Library => {
                    caller.owner == FrameOwner::User || entry.module != caller.module
                }
                _ => false,
            };
            Some((
                at,
                entry.function.filter(|_| enters && caller.is_programs())?,
            ))
        })
    }

    /// Whether a signal interrupted the user's line, and its handler has not returned.
    pub fn is_in_handler(&self) -> bool {
        self.path.iter().any(ShownFrame::is_signal_return)
    }
}

/// Whether the program's last frame has called into the MPI library, and no frame names the call.
fn is_in_unnamed_call(symbols: &Symbols, thread: &Thread) -> bool {
    let is_mpis = |frame: &Frame| {
        symbols.role(frame.address) == ModuleRole::Mpi && !symbols.is_recorder(frame.address)
    };
    let parts = symbols.parts(&thread.frames);
    let caller = parts.iter().rposition(|part| *part != FrameRole::Runtime);
    caller.is_some_and(|at| {
        parts[at] == FrameRole::Program && thread.frames.get(at + 1).is_some_and(is_mpis)
    })
}

fn is_shutdown(frame: &ShownFrame) -> bool {
    frame.function == Some("_shutdown")
        && (frame.source).is_some_and(|source| source.file_name() == "threading.py")
}

/// By the native frames below a thread's Python ones. Stripped files keep only some of the names.
fn awaits_lock(snapshot: &Snapshot, thread: &Thread) -> bool {
    const WAITS: [&str; 6] = [
        "PyThread_acquire_lock",
        "_PyParkingLot_Park",
        "_PySemaphore_Wait",
        "sem_wait",
        "sem_clockwait",
        "sem_timedwait",
    ];
    let native = (thread.frames.iter().rev()).take_while(|frame| frame.trust != Trust::Python);
    let functions = native.flat_map(|frame| snapshot.symbols.location(frame.address).frames());
    let mut names = functions.filter_map(|function| function.function.as_deref());
    names.any(|name| WAITS.iter().any(|wait| name.contains(wait)))
}

/// Disjoint groups of ranks, each with its position.
#[derive(Clone, Default)]
pub struct Positions<'a>(pub BTreeMap<Position<'a>, RankSet>);

impl<'a> Positions<'a> {
    /// The main thread represents its rank, unless it only waits for one that is inside MPI.
    pub fn leading(snapshot: &'a Snapshot) -> Self {
        let mut threads: Vec<_> = program_threads(snapshot).collect();
        threads.sort_by_key(|(thread, position, _)| {
            (
                !thread.is_main || position.waits_for_threads(),
                !position.is_in_mpi(),
                position.torch_call().is_none(),
                !position.is_on_gpu(),
                !thread.is_main,
            )
        });
        let (mut positions, mut placed) = (Self::default(), RankSet::default());
        for (thread, position, ranks) in threads {
            let mut rest = ranks - &placed;
            // The reading of the arguments may have followed the pointer.
            if thread.is_main && position.call() == Some(&MpiCall::UNNAMED) {
                for (all, callers) in &snapshot.arguments {
                    if let Some(arguments) = all.last().filter(|it| it.is_main) {
                        let mut named = position.clone();
                        named.activity = Activity::InMpi(arguments.call.clone());
                        positions.add(named, &(&rest & callers));
                        rest = &rest - callers;
                    }
                }
            }
            positions.add(position, &rest);
            placed |= ranks;
        }
        positions
    }

    pub fn add(&mut self, position: Position<'a>, ranks: &RankSet) {
        if !ranks.is_empty() {
            *self.0.entry(position).or_default() |= ranks;
        }
    }

    pub fn ranks_where(&self, wanted: impl Fn(&Position<'a>) -> bool) -> RankSet {
        let groups = self.0.iter().filter(|(position, _)| wanted(position));
        RankSet::union_of(groups.map(|(_, ranks)| ranks))
    }

    pub fn of(&self, ranks: &RankSet) -> Self {
        let mut some = Self::default();
        for (position, members) in &self.0 {
            some.add(position.clone(), &(members & ranks));
        }
        some
    }
}

/// All threads but the runtimes' idle helpers.
pub fn program_threads(
    snapshot: &Snapshot,
) -> impl Iterator<Item = (&Thread, Position<'_>, &RankSet)> {
    snapshot.threads.iter().filter_map(|((thread, _), ranks)| {
        let position = Position::of(snapshot, thread);
        // NCCL's threads spin while a collective waits.
        let is_nccls = |frame: &ShownFrame| {
            let module = frame.module.unwrap_or_default();
            !frame.is_programs() || module.starts_with("libnccl") || module.starts_with("librccl")
        };
        (thread.is_main || !position.path.iter().all(is_nccls)).then_some((thread, position, ranks))
    })
}
