//! What a user can have done to some ranks.

use serde::{Deserialize, Serialize};

use super::gpu::Question;
use super::inspection::{FrameId, Inspection};
use super::{Breakpoint, LocationSpec};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum NameKind {
    Function,
    Variable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Set(Breakpoint),
    /// No numbers mean all breakpoints.
    Amend(Vec<u32>, Amendment),
    Clear(LocationSpec),
    Breakpoints,
    Resume(ResumeKind, Locking),
    /// It ends early if the selected frame returns.
    RunTo(LocationSpec, RunTo, Locking),
    Interrupt,
    Thread(Option<u32>),
    Frame(FrameChoice),
    /// Commands act in the frame of the stop again.
    ResetFrame,
    Print(String),
    Inspect(Inspection),
    /// Carries out the action there, and leaves the selection as it was.
    InFrame(FrameId, Box<Action>),
    /// `set print elements`. None is the default.
    PrintElements(Option<u32>),
    /// Evaluates it as a breakpoint's condition is evaluated.
    Holds(String),
    Assign(String),
    /// `printf`. It is answered by a [`Fact::Logged`](super::Fact::Logged).
    Format(Vec<super::LogPart>),
    Locals,
    Arguments,
    /// The lines from the first to the last, or else those around the location.
    List(LocationSpec, Option<(u32, u32)>),
    Threads,
    /// The frames of the threads that run the user's code.
    Stacks,
    Processes,
    Gpu(Question),
    /// Those with this prefix.
    Names(NameKind, String),
    /// Stops tracing a rank and leaves it stopped, for another debugger.
    Lend,
    Reclaim,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Amendment {
    Delete,
    Enable(bool),
    Condition(Option<String>),
    Ignore(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ResumeKind {
    Continue,
    Next,
    Step,
    Instruction,
    Finish,
    /// As `Next`, but a jump backwards does not end it.
    Until,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RunTo {
    /// The place counts only in the selected frame, and not in deeper calls.
    Until,
    Advance,
}

/// Which threads of a rank run when it is resumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Locking {
    All,
    OnlyCurrent,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FrameChoice {
    Number(u32),
    /// So many frames towards the callers.
    Outward(i32),
}
