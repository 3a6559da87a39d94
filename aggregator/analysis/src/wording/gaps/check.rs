//! Why some of a rank's calls were not checked.

use whyhang_model::check::Check;
use whyhang_model::gap::CheckReason;

use super::Explanation;

pub fn explain(reason: &CheckReason) -> Explanation {
    let shorten = "Check a shorter run.";
    match reason {
        CheckReason::NoTrace => Explanation::new(
            "there is no trace of their MPI calls",
            "Run `whyhang doctor` to see whether the recorder knows this MPI library.",
        ),
        CheckReason::MixedJobs => Explanation::new(
            "the traces of several jobs cannot be told apart, so none of those was checked",
            "Put `whyhang check` in front of each job's own launcher.",
        ),
        CheckReason::DamagedTrace => Explanation::new(
            "their trace is damaged, so only its start was checked",
            "Run the check again.",
        ),
        CheckReason::UnfinishedTrace => Explanation::new(
            "their trace ends before MPI_Finalize, so only the calls up to there were checked",
            "Check the job again once every rank calls MPI_Finalize.",
        ),
        CheckReason::WriteFailed => Explanation::new(
            "their trace could not be written to its end, so only its start was checked",
            "Set TMPDIR to a folder with more room, or check a shorter run.",
        ),
        CheckReason::SizeLimit => Explanation::new(
            "their trace reached its size limit, so only their first calls were checked",
            "Raise --trace-limit or `ulimit -f`, or check a shorter run.",
        ),
        CheckReason::RecorderLimit => Explanation::new(
            "they had more requests, objects, threads or call paths at once than whyhang follows, so only their first calls were checked",
            "Check a run with fewer of those, such as one with a smaller problem.",
        ),
        CheckReason::TooManyCalls { max_calls } => Explanation::new(
            format!("only the job's first {max_calls} calls were checked"),
            shorten,
        ),
        CheckReason::UnknownCall(call) => Explanation::new(
            format!(
                "{} failed, or did something that whyhang does not follow",
                call.name()
            ),
            "Review the calls that depend on it yourself.",
        ),
        CheckReason::LastCheckedCall(call) => Explanation::new(
            format!(
                "nobody knows what {} has done, as when it fails, so the calls after it were not checked",
                call.name()
            ),
            "Check a run in which that call succeeds.",
        ),
        CheckReason::UnknownDatatype => Explanation::new(
            "the type signatures of some of their messages are not known",
            "Compare those messages' types yourself.",
        ),
        CheckReason::UnknownCommunicator => Explanation::new(
            "they use a communicator whose other members whyhang cannot follow",
            "Review the calls on it yourself.",
        ),
        CheckReason::Threads => Explanation::new(
            "several of their threads communicate, so the order of their calls was checked only until the second began",
            "Check a run in which one thread of each rank calls MPI.",
        ),
        CheckReason::InterruptedCall => Explanation::new(
            "they left an MPI call by a jump or made one from a signal handler, so only their calls up to there were checked",
            "Check a run in which every MPI call returns.",
        ),
        CheckReason::RaceLimit => Explanation::new(
            "the search for races reached its limit, so they may have more than are listed",
            "Check a shorter run, or one with fewer ranks.",
        ),
        CheckReason::TooManyFaults { max_faults } => Explanation::new(
            format!("only the first {max_faults} faults of one kind are listed"),
            "Mend those, and check again.",
        ),
        CheckReason::UnknownBuffer => Explanation::new(
            "some of their buffers were not watched, since they are on a GPU or have too many pieces",
            "Review the use of those buffers yourself.",
        ),
        CheckReason::NotReplayed => Explanation::new(
            "their calls could not be replayed to the end, so later reliance on buffering was not checked",
            "Please report it, with the program if you can.",
        ),
        CheckReason::SearchLimit => Explanation::new(
            "the search for other orders of their calls reached its limit",
            "Check a shorter run, or one with fewer ranks.",
        ),
    }
}

/// For jobs of which no rank is known, so that no gap can name one.
pub fn unchecked_jobs(check: &Check) -> Option<Explanation> {
    match (check.jobs, check.has_unchecked_jobs) {
        (0, _) => Some(Explanation::new(
            "no rank has written a trace, so nothing was checked",
            "The command must start a program that is linked dynamically against MPI, and its \
             ranks must see the folder in TMPDIR. `whyhang doctor` tries the MPI library.",
        )),
        (_, true) => Some(Explanation::new(
            "the command may have started further jobs, whose traces were not written or not read",
            "Put `whyhang check` in front of each job's own launcher.",
        )),
        _ => None,
    }
}
