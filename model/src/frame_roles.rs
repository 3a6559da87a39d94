//! Telling a stack's MPI calls from the program around them and the library below them.

use crate::{
    CodeAddress, Frame, Module, ModuleId, ModuleRole, MpiCall, Symbols, Trust, waits_for_gpu,
};

/// How many frames a language binding or a profiling tool may put above the library's own entry.
const MAX_WRAPPER_FRAMES: usize = 4;

/// What stands before a method's own name in that of a frame in mpi4py's compiled code.
pub const MPI4PY_METHOD: &str = "mpi4py.";

/// The role of a frame in its stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FrameRole {
    Program,
    /// A runtime's frame, above the program or called by it.
    Runtime,
    /// It runs the program's Python code, but is no place in it.
    Interpreter,
    Call(MpiCall),
    /// Below an MPI call, or below a call that waits for a GPU.
    Internal,
}

impl FrameRole {
    pub fn into_call(self) -> Option<MpiCall> {
        match self {
            Self::Call(call) => Some(call),
            _ => None,
        }
    }
}

impl Module {
    pub fn is_recorder(&self) -> bool {
        self.name().starts_with("libwhyhang-recorder")
    }
}

impl Symbols {
    pub fn is_recorder(&self, address: CodeAddress) -> bool {
        let module = self.modules.get(&address.module);
        module.is_some_and(Module::is_recorder)
    }

    /// The method, if `frames` end in one of mpi4py's pickling collectives. Each is made of several
    /// MPI calls, and the reductions of sends and receives.
    pub fn pickling_collective(&self, frames: &[Frame]) -> Option<&str> {
        const COLLECTIVES: [&str; 11] = [
            "allgather",
            "allreduce",
            "alltoall",
            "bcast",
            "exscan",
            "gather",
            "neighbor_allgather",
            "neighbor_alltoall",
            "reduce",
            "scan",
            "scatter",
        ];
        let is_users = |frame: &Frame| self.role(frame.address) == ModuleRole::Program;
        let caller = (frames.iter()).rposition(|frame| frame.trust == Trust::Python)?;
        let caller = frames[..=caller].iter().rposition(is_users).unwrap_or(0);
        frames[caller..].iter().find_map(|frame| {
            let outer = &self.location(frame.address).outer;
            let function = outer.function.as_deref()?;
            let method = match &outer.source {
                Some(source) if source.path.ends_with("mpi4py/util/pkl5.py") => {
                    function.rsplit('.').next()
                }
                _ => function.strip_prefix(MPI4PY_METHOD),
            };
            method.filter(|method| COLLECTIVES.contains(method))
        })
    }

    /// The role of each of `frames`, which run from outermost to innermost.
    pub fn parts(&self, frames: &[Frame]) -> Vec<FrameRole> {
        let mut parts = Vec::with_capacity(frames.len());
        let mut program_modules = Vec::<ModuleId>::new();
        let mut entered = None;
        for (index, frame) in frames.iter().enumerate() {
            let module = frame.address.module;
            let role = self.role(frame.address);
            // MPI has no Python in it, so below a call these belong to a callback.
            if role == ModuleRole::Interpreter || frame.trust == Trust::Python {
                entered = None;
                parts.push(match role {
                    ModuleRole::Interpreter => FrameRole::Interpreter,
                    _ => FrameRole::Program,
                });
                continue;
            }
            if let Some(library) = entered {
                // Only code that was above the call counts as its callback: MPI itself may use
                // any library, and a static MPI shares the program's module.
                if module == library || !program_modules.contains(&module) {
                    parts.push(FrameRole::Internal);
                    continue;
                }
                entered = None;
            }
            if let Some(call) = self.call_entered(&frames[index..]) {
                let is_wrapper = |&above: &usize| {
                    parts[above] == FrameRole::Program
                        && frames[above].trust != Trust::Python
                        && self.call_of(&frames[above]) == Some(call.clone())
                };
                let mut above = index.saturating_sub(MAX_WRAPPER_FRAMES)..index;
                parts.truncate(above.find(is_wrapper).unwrap_or(index));
                parts.push(FrameRole::Call(call));
                parts.resize(index + 1, FrameRole::Internal);
                entered = Some(module);
            } else if self.is_gpu_wait(frame) {
                parts.push(FrameRole::Runtime);
                entered = Some(module);
            } else if matches!(role, ModuleRole::Mpi | ModuleRole::Runtime) {
                parts.push(FrameRole::Runtime);
            } else {
                if !program_modules.contains(&module) {
                    program_modules.push(module);
                }
                parts.push(FrameRole::Program);
            }
        }
        parts
    }

    /// CUDA's runtime is usually linked into the program, but has no lines there.
    fn is_gpu_wait(&self, frame: &Frame) -> bool {
        let outer = &self.location(frame.address).outer;
        outer.function.as_deref().is_some_and(waits_for_gpu)
            && (outer.source.is_none() || self.role(frame.address) != ModuleRole::Program)
    }

    /// The call that begins with the first of `frames`, if one does.
    fn call_entered(&self, frames: &[Frame]) -> Option<MpiCall> {
        let first = frames.first()?;
        if self.role(first.address) == ModuleRole::Mpi {
            // The recorder's hooks run the program's handlers, which may call MPI in their turn.
            let is_hook = self.is_recorder(first.address);
            let mut entry = (frames.iter().take(MAX_WRAPPER_FRAMES))
                .take_while(|frame| !is_hook || self.role(frame.address) != ModuleRole::Program);
            return entry.find_map(|frame| {
                let in_library = self.role(frame.address) == ModuleRole::Mpi;
                in_library.then(|| self.call_of(frame))?
            });
        }
        // Programs name their own routines `mpi_setup` or `MPI_Check`, but never `PMPI_`.
        let function = self.location(first.address).outer.function.as_deref()?;
        function.starts_with("PMPI_").then(|| self.call_of(first))?
    }

    fn call_of(&self, frame: &Frame) -> Option<MpiCall> {
        MpiCall::from_symbol(
            match self.location(frame.address).outer.function.as_deref()? {
                // The call itself leaves no frame where mpi4py makes it, at exit.
                "ompi_mpi_finalize" => "MPI_Finalize",
                function => function,
            },
        )
    }
}
