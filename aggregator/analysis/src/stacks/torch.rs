//! Which of PyTorch's calls a thread is in, by the frames below the user's last line.

use whyhang_model::{Frame, ModuleRole, SourceFrame, Symbols, Trust};

/// How the functions of `torch.distributed` begin that involve other ranks.
const COLLECTIVES: [&str; 7] = [
    "all_",
    "reduce",
    "broadcast",
    "gather",
    "scatter",
    "barrier",
    "monitored_barrier",
];
const TRANSFERS: [&str; 3] = ["send", "recv", "batch_isend_irecv"];
const GROUP_CALLS: [&str; 4] = ["init_process_group", "new_", "split_group", DESTROY];
const DESTROY: &str = "destroy_process_group";
const WAIT: &str = "Work.wait";

/// The C++ that communicates or waits without such a function. The first that fits counts.
const NATIVE: [(&str, &str); 9] = [
    ("c10d::verify_params_across_processes", "all_gather"),
    ("c10d::broadcast_coalesced", "broadcast"),
    ("c10d::Reducer::sync_bucket_indices", "broadcast"),
    ("c10d::Reducer::rebuild_buckets", "broadcast"),
    (REDUCER, "all_reduce"),
    ("c10d::ProcessGroupGloo::RecvWork::wait", "recv"),
    ("c10d::ProcessGroupGloo::SendWork::wait", "send"),
    ("c10d::ProcessGroupNCCL::WorkNCCL::wait", WAIT),
    ("c10d::Work::wait", WAIT),
];
const REDUCER: &str = "c10d::Reducer::";

/// The parts of PyTorch that communicate on the user's behalf, by their source files.
const CALLERS: [(&str, &str); 5] = [
    ("/torch/distributed/fsdp/", "FSDP"),
    ("/torch/distributed/checkpoint/", "the checkpoint"),
    ("/torch/nn/modules/_functions.py", "SyncBatchNorm"),
    ("/torch/distributed/tensor/", "DTensor"),
    ("/torch/nn/parallel/distributed.py", "DDP"),
];
pub const DATA_FOLDER: &str = "/torch/utils/data/";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TorchCall<'a> {
    /// Such as `all_reduce`.
    pub operation: &'a str,
    /// The part of PyTorch that has made the call, unless the user has.
    pub caller: Option<&'static str>,
    pub is_in_backward: bool,
}

impl<'a> TorchCall<'a> {
    pub fn of(symbols: &'a Symbols, frames: &[Frame]) -> Option<Self> {
        let below = below_user(symbols, frames)?;
        let python = below.iter().find_map(|frame| {
            let function = frame.function.as_deref()?;
            let mut known = COLLECTIVES.iter().chain(&TRANSFERS).chain(&GROUP_CALLS);
            (is_in(frame, "/torch/distributed/distributed_c10d.py")
                && known.any(|start| function.starts_with(start)))
            .then_some(function)
        });
        let names = || below.iter().filter_map(|frame| frame.function.as_deref());
        let has = |part: &str| names().any(|name| name.contains(part));
        let native = || NATIVE.iter().find(|it| has(it.0)).map(|it| it.1);
        let operation = python.or_else(native)?;
        let has_file = |part| below.iter().any(|frame| is_in(frame, part));
        let caller = CALLERS.iter().find(|it| has_file(it.0)).map(|it| it.1);
        Some(Self {
            operation,
            caller: caller.or_else(|| has(REDUCER).then_some("DDP")),
            is_in_backward: has_file("/torch/autograd/graph.py") || has("torch::autograd::Engine"),
        })
    }

    /// Whether all members of its group must make the same call.
    pub fn is_collective(&self) -> bool {
        COLLECTIVES.iter().any(|it| self.operation.starts_with(it))
    }

    /// Whether it waits for an earlier call, which the stack does not name.
    pub fn is_wait(&self) -> bool {
        self.operation == WAIT
    }

    pub fn ends_group(&self) -> bool {
        self.operation == DESTROY
    }
}

/// Whether the thread waits for a batch from the processes of a `DataLoader`.
pub fn awaits_batch(symbols: &Symbols, frames: &[Frame]) -> bool {
    let is_wait = |frame: &&SourceFrame| {
        is_in(frame, DATA_FOLDER)
            && (frame.function.as_ref()).is_some_and(|it| it.ends_with("_get_data"))
    };
    below_user(symbols, frames).is_some_and(|below| below.iter().any(is_wait))
}

/// None for a thread that runs no Python.
fn below_user<'a>(symbols: &'a Symbols, frames: &[Frame]) -> Option<Vec<&'a SourceFrame>> {
    let is_python = |frame: &Frame| frame.trust == Trust::Python;
    let first = frames.iter().position(is_python)?;
    let is_users = |it: &Frame| is_python(it) && symbols.role(it.address) == ModuleRole::Program;
    let start = frames.iter().rposition(is_users).map_or(first, |at| at + 1);
    let locations = frames[start..]
        .iter()
        .map(|it| symbols.location(it.address));
    Some(locations.flat_map(|it| it.frames()).collect())
}

fn is_in(frame: &SourceFrame, part: &str) -> bool {
    (frame.source.as_ref()).is_some_and(|source| source.path.contains(part))
}
