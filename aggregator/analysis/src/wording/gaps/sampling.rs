//! What a sample of a rank lacks.

use whyhang_model::gap::SamplingReason;

use super::{Explanation, process};

const CHECK_KERNEL: &str =
    "Check the file systems and devices that the rank uses, and the kernel's log.";

pub fn explain(reason: &SamplingReason) -> Explanation {
    match reason {
        SamplingReason::StackTooDeep { max_frames } => Explanation::new(
            format!("a stack is deeper than {max_frames} frames; its outer part is left out"),
            "Look for endless recursion in the frames shown.",
        ),
        SamplingReason::StackCorrupt => Explanation::new(
            "a stack is corrupt: its outermost frame shown has no valid return address",
            "Look for an overrun of a local array there, for example with -fsanitize=address.",
        ),
        SamplingReason::NoUnwindInformation => Explanation::new(
            "a stack is cut short in code without unwind information",
            "Build that code with -g or -fasynchronous-unwind-tables.",
        ),
        SamplingReason::FramesFromStackScan => Explanation::new(
            "frames marked ? were found by searching the stack, and may be wrong",
            "Check them against the source.",
        ),
        SamplingReason::StackReadLate => Explanation::new(
            "the outer frames of a very large stack were read after the rank resumed",
            "Attach again to confirm them.",
        ),
        SamplingReason::PythonFramesUnreadable => Explanation::new(
            "a thread's Python frames are left out: they were changing, or are damaged or missing",
            "Look again, or use --full to see the interpreter's own frames.",
        ),
        SamplingReason::UnsupportedPython {
            path,
            oldest,
            newest,
        } => Explanation::new(
            format!(
                "{path} is not a Python that whyhang can read, so its Python frames are missing"
            ),
            format!(
                "Use a release of CPython 3.{oldest} to 3.{newest}. --full shows the \
                 interpreter's own frames."
            ),
        ),
        SamplingReason::UninterruptibleThread { kernel_function } => Explanation::new(
            format!(
                "a thread cannot be stopped: it is in uninterruptible sleep (state D){}",
                (kernel_function.as_ref()).map_or(String::new(), |name| format!(" in {name}"))
            ),
            CHECK_KERNEL,
        ),
        SamplingReason::ThreadDidNotStop => Explanation::new(
            "a thread did not stop in time, or would not hold still, and has no stack",
            "Attach again.",
        ),
        SamplingReason::ReadBlockedInKernel { state } => Explanation::new(
            format!(
                "reading the process blocked in the kernel; it is in state {}",
                state.unwrap_or('?')
            ),
            CHECK_KERNEL,
        ),
        SamplingReason::SinceStackWasTaken(reason) => {
            let Explanation { why, remedy } = process::explain(reason);
            Explanation::new(format!("{why} since its stack was taken"), remedy)
        }
    }
}
