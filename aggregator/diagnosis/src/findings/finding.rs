//! One thing that is wrong with a job: its kind, its ranks, their lines, and its words.

use serde::Serialize;
use whyhang_model::{Divergence, RankSet, Reading, SourceLine, Variable};

use whyhang_analysis::stacks::frames::ShownFrame;
use whyhang_analysis::stacks::job_threads::JobThreads;
use whyhang_analysis::stacks::position::{Position, Positions};

/// JSON reports carry these names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    SilentHost,
    SeparateWorlds,
    GpuFault,
    FatalSignal,
    Abort,
    MpiError,
    RuntimeError,
    UncaughtException,
    LostRank,
    FailedJob,
    MutexCycle,
    ReceiveCycle,
    SendCycle,
    WaitCycle,
    NearMiss,
    CollectiveMismatch,
    SkippedCollectiveIo,
    CommunicatorCreation,
    CountMismatch,
    UnreadyPartition,
    WindowLock,
    EarlyLeaver,
    NoPartner,
    Polling,
    Livelock,
    HeldGil,
    LibraryFault,
    UncomparedCalls,
    GpuCollectiveMismatch,
    GpuKernel,
    DataLoader,
    OutsideMpi,
    Stopped,
    Suspended,
    StuckInKernel,
    Exited,
    Unreadable,
    UnknownWait,
    SmallGroup,
    NoOddRank,
    NotMoving,
    BufferedSend,
    UnsynchronizedCollective,
    MissingCollective,
    TypeMismatch,
    UnreceivedMessage,
    UnfinishedRequest,
    OpenEpoch,
    Leak,
    ChangedSendBuffer,
    OverlappingBuffers,
    Race,
}

impl FindingKind {
    /// What is said for want of a better explanation.
    pub const GUESSES: &[Self] = &[
        Self::LibraryFault,
        Self::UncomparedCalls,
        Self::UnknownWait,
        Self::SmallGroup,
        Self::NoOddRank,
    ];

    /// Those that traces can show.
    pub const OF_CHECKS: &[Self] = &[
        Self::BufferedSend,
        Self::UnsynchronizedCollective,
        Self::CollectiveMismatch,
        Self::MissingCollective,
        Self::TypeMismatch,
        Self::CountMismatch,
        Self::UnreceivedMessage,
        Self::UnfinishedRequest,
        Self::OpenEpoch,
        Self::Leak,
        Self::ChangedSendBuffer,
        Self::OverlappingBuffers,
        Self::Race,
    ];

    /// As JSON has it.
    pub fn name(self) -> String {
        let value = serde_json::json!(self);
        value.as_str().unwrap_or_default().to_owned()
    }

    pub fn is_guess(self) -> bool {
        Self::GUESSES.contains(&self)
    }
}

/// Its words are only shown. Logic reads the other fields.
pub struct Finding<'a> {
    pub kind: FindingKind,
    pub culprits: RankSet,
    /// Other ranks with such a fault, for whose findings the report has no room.
    pub unlisted_culprits: RankSet,
    pub waiting: RankSet,
    /// Where the culprits' threads are: first those that represent their ranks, then the others.
    pub culprit_sites: [Positions<'a>; 2],
    pub waiting_sites: Positions<'a>,
    /// Where the fault began, if that is not where the culprits stand. A report leads with these.
    pub origins: Vec<Mention<'a>>,
    pub mentions: Vec<Mention<'a>>,
    /// The ends of a fault that traces show. It began at the first.
    pub calls: Vec<CallEnd<'a>>,
    /// How often the traces have it.
    pub occurrences: Option<u64>,
    /// A command that brings it about again.
    pub repeat: Option<String>,
    /// Where the culprits' path left that of the others, for the agents to find the branch.
    pub divergence: Option<Divergence>,
    pub odd_path: OddPath,
    /// Without a divergence, the ranks' present stacks may stand in for one.
    pub stacks_show_parting: bool,
    pub values: Vec<ShownVariable<'a>>,
    /// The summary says so itself if the culprits' rank numbers are guesses.
    pub flags_guessed_numbers: bool,
    /// One sentence, without a capital or a full stop.
    pub summary: String,
    /// What followed from it, in a whole sentence that stands below the headline.
    pub consequence: Option<String>,
    pub evidence: Vec<String>,
    pub next_step: String,
}

/// Whose way the odd path of a finding's divergence is.
#[derive(Clone, Copy, PartialEq)]
pub enum OddPath {
    Culprits,
    /// That of culprits which have left out a send.
    Sender,
    /// That of the rank which the culprit waits for, and the usual path is the culprit's.
    Partner,
    /// The same, but both are blamed.
    Both,
}

/// Another line that explains a finding: the ranks `verb` at it.
pub struct Mention<'a> {
    pub ranks: RankSet,
    pub line: &'a SourceLine,
    pub function: Option<&'a str>,
    pub verb: &'static str,
}

/// A call that these ranks have made, at some time.
#[derive(Clone)]
pub struct CallEnd<'a> {
    pub ranks: RankSet,
    pub position: Position<'a>,
    /// Its part in the fault, as words that follow its name.
    pub role: &'static str,
    /// The user's lines that have led to its own.
    pub callers: Vec<(ShownFrame<'a>, RankSet)>,
}

/// A variable with its value in each group of ranks, the culprits' first.
pub struct ShownVariable<'a> {
    pub variable: &'a Variable,
    /// It changed between readings, so the ranks' values are of different moments.
    pub is_changing: bool,
    pub groups: Vec<(Reading, &'a RankSet)>,
}

impl ShownVariable<'_> {
    pub fn is_rank_number(&self) -> bool {
        self.groups.len() > 2 && (self.groups.iter()).all(|(it, ranks)| it.is_rank_number(ranks))
    }
}

impl<'a> Finding<'a> {
    /// A finding with its sites, and no words yet.
    pub fn new(
        job: &JobThreads<'a>,
        kind: FindingKind,
        culprits: RankSet,
        waiting: RankSet,
    ) -> Self {
        let (leading, waiting_sites) = (job.leading.of(&culprits), job.leading.of(&waiting));
        let mut others = Positions::default();
        for (_, position, ranks) in &job.all {
            let known = leading.0.get(position).cloned().unwrap_or_default();
            others.add(position.clone(), &(&(*ranks & &culprits) - &known));
        }
        Self {
            kind,
            culprits,
            unlisted_culprits: RankSet::default(),
            waiting,
            culprit_sites: [leading, others],
            waiting_sites,
            origins: Vec::new(),
            mentions: Vec::new(),
            calls: Vec::new(),
            occurrences: None,
            repeat: None,
            divergence: None,
            odd_path: OddPath::Culprits,
            stacks_show_parting: true,
            values: Vec::new(),
            consequence: None,
            flags_guessed_numbers: false,
            summary: String::new(),
            evidence: Vec::new(),
            next_step: String::new(),
        }
    }
}
