//! A debugger's actions, and the facts that answer them. Those of many hosts merge as snapshots do.

mod action;
pub mod array;
mod eval_error;
pub mod gpu;
pub mod inspection;
mod refusal;
mod stops;
pub(crate) mod value;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::action::{Action, Amendment, FrameChoice, Locking, NameKind, ResumeKind, RunTo};
pub use self::eval_error::{Absence, EvalError, PythonError};
pub use self::refusal::{
    GpuRefusal, LocationRefusal, Loss, Note, PythonRefusal, Refusal, StepRefusal,
};
pub use self::stops::{
    Catch, Caught, Conversion, ExceptionEvent, Fatality, InvalidOperation, LogPart,
};
use crate::gap::Reason;
use crate::{GpuTable, Pid, RankSet, SourceLine, Value, WaveId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Breakpoint {
    pub number: u32,
    pub trigger: Trigger,
    pub condition: Option<String>,
    /// Each rank deletes it after its own first hit.
    pub is_temporary: bool,
    pub is_enabled: bool,
    /// So many more hits pass without a stop. Each rank counts for itself.
    pub ignore_count: u32,
    /// With a message, a hit logs that and does not stop.
    pub log: Option<Vec<LogPart>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Trigger {
    Reach(LocationSpec),
    /// The value of this expression changes.
    Change(String),
    Read(String),
    /// It is read or written.
    Access(String),
    Catch(Catch),
}

/// A place in the source, as a user names it. A file is given by any ending of its path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum LocationSpec {
    /// The line of the chosen frame.
    Here,
    Function {
        file: Option<String>,
        name: String,
    },
    /// Without a file, in that of the chosen frame.
    Line {
        file: Option<String>,
        line: u32,
    },
}

/// Each fact once, with the ranks of which it holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Facts(pub BTreeMap<Fact, RankSet>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fact {
    /// The rank is under control, and its world has this size.
    Arrived(u32),
    Running,
    Stopped(Stop),
    Ended(Ending),
    Breakpoint {
        definition: Breakpoint,
        /// None while it is pending, and for a watchpoint.
        sites: Vec<Site>,
        hits: u64,
    },
    Amended(u32),
    Logged {
        /// Its place among the rank's messages in the same `Facts`.
        order: u32,
        message: Value,
    },
    /// So many messages were not sent, since the launcher did not keep up.
    LogDropped(u64),
    Name(String),
    Holds(bool),
    Frame {
        number: u32,
        site: Site,
    },
    Thread {
        number: u32,
        is_current: bool,
        name: String,
        location: ThreadLocation,
    },
    Stack {
        stack: Stack,
        is_current: bool,
    },
    Process {
        host: String,
        pid: Pid,
        program: String,
    },
    Source {
        path: String,
        first: u32,
        lines: Vec<String>,
    },
    Value {
        /// Its place in a list of values.
        order: u32,
        name: String,
        value: Value,
    },
    Variable {
        /// Its place among its siblings.
        order: u64,
        variable: inspection::Variable,
        value: Value,
    },
    Array(array::ArrayShape, array::ArrayData),
    /// A thread on a GPU.
    Wave {
        number: u32,
        id: WaveId,
        is_current: bool,
        location: ThreadLocation,
    },
    Table {
        table: GpuTable,
        /// The id of the row that the current wave belongs to.
        current: Option<u64>,
    },
    Note(Note),
    /// The action was carried out, and there is nothing to show.
    Done,
    Refused(Refusal),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stop {
    pub cause: Cause,
    pub location: ThreadLocation,
    /// Set unless it is the main thread.
    pub thread: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    Start,
    Interrupt,
    Breakpoint(u32),
    /// The breakpoint's condition has no value, for this reason.
    BadCondition(u32, Box<Refusal>),
    Watchpoint(u32),
    Catchpoint(u32, Caught),
    /// The frame of the watched variable has returned.
    WatchEnded(u32),
    Step,
    Signal(String),
    /// It is about to call `MPI_Abort` with this code.
    Abort(i32),
    Fatal(Fatality),
    /// Someone else's signal has stopped it.
    Suspended,
    /// The only thread that was let run.
    ThreadEnded,
    /// Why the rank's waves have been let go.
    GpuLost(Box<Reason>),
}

/// A thread's or a wave's frames, numbered as `thread` and `frame` number them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stack {
    pub thread: u32,
    pub frames: Vec<Site>,
    /// The innermost of the program's.
    pub default_frame: u32,
    pub is_in_mpi: bool,
}

/// Where a thread has stopped.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ThreadLocation {
    pub site: Site,
    /// The function of MPI or of a runtime that was called there and has not returned.
    pub inside: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Site {
    pub source: Option<SourceLine>,
    pub function: Option<String>,
    pub text: Option<String>,
    /// A file's name and a link-time address, where the line does not say enough.
    pub code: Option<(String, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    Killed(String),
    Detached,
    Lost(Loss),
}

impl Facts {
    pub fn add(&mut self, fact: Fact, ranks: &RankSet) {
        if !ranks.is_empty() {
            *self.0.entry(fact).or_default() |= ranks;
        }
    }

    pub fn merge(&mut self, other: Self) {
        crate::join::join(&mut self.0, other.0, |known, ranks| *known |= &ranks);
    }

    pub fn ranks_with(&self, wanted: impl Fn(&Fact) -> bool) -> RankSet {
        let facts = self.0.iter().filter(|(fact, _)| wanted(fact));
        RankSet::union_of(facts.map(|(_, ranks)| ranks))
    }
}

impl std::fmt::Display for LocationSpec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (file, rest) = match self {
            Self::Here => return f.write_str("this line"),
            Self::Function { file, name } => (file, name.clone()),
            Self::Line { file, line } => (file, line.to_string()),
        };
        match file {
            Some(file) => write!(f, "{file}:{rest}"),
            None => f.write_str(&rest),
        }
    }
}
