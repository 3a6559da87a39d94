//! What a front end can ask of a session, and what it hears back.

use whyhang_model::debug::{Action, Facts, LocationSpec, LogPart, ResumeKind, RunTo, Trigger};
use whyhang_model::{Rank, RankSet, Snapshot, Value};

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// None is all ranks.
    Focus(Option<RankSet>),
    /// On those of all ranks in which the condition holds.
    FocusWhere(String),
    /// On those that the latest diagnosis has blamed.
    FocusCulprits,
    ShowFocus,
    Set {
        trigger: Trigger,
        condition: Option<String>,
        is_temporary: bool,
        ignore_count: u32,
        log: Option<Vec<LogPart>>,
    },
    /// So many times.
    Resume(ResumeKind, u32),
    RunTo(LocationSpec, RunTo),
    /// One that needs nothing of the session but its focus.
    Act(Action),
    /// The lines after those that were listed last.
    ListMore,
    Show(View),
    /// None asks for the setting.
    Locking(Option<Lock>),
    /// None is the default, and `u32::MAX` no limit.
    PrintElements(Option<u32>),
    ShowPrintElements,
    /// With further arguments for gdb.
    Gdb(Rank, Vec<String>),
    /// Ends a job that the session has started, and starts it again with the same breakpoints.
    /// All ranks are then held at the start of the program.
    Restart,
    /// The same, unless no rank has run yet.
    Start,
    /// `Start`, and then all ranks continue.
    Run,
    Detach,
    Kill,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum View {
    Stacks { is_full: bool },
    Queues,
    Diagnosis,
}

/// When only the current thread of a rank runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lock {
    Off,
    On,
    Step,
}

#[derive(Clone, Copy)]
pub enum Notice<'a> {
    /// Ranks have stopped or ended.
    Changes(&'a Facts),
    /// Messages of breakpoints, each with the ranks that have logged it.
    Logged(&'a [(RankSet, Value)]),
    Answer(&'a Action, &'a Facts),
    Snapshot(View, &'a Snapshot),
    /// These ranks were left running, since they stay blocked in MPI.
    Blocked(&'a RankSet, &'a Snapshot),
    Message(&'a str),
    /// Whole lines with ANSI styles, such as a plot.
    Styled(&'a str),
}

pub type Listener = Box<dyn FnMut(Notice)>;

impl Command {
    pub fn list(location: LocationSpec, lines: Option<(u32, u32)>) -> Self {
        Self::Act(Action::List(location, lines))
    }
}
