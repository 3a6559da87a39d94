//! A job of two ranks that deadlocks under `whyhang run`, and what could be read of it.

use std::ffi::OsString;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::time::Duration;

use whyhang_agent::doctor::mpi::TAG;
use whyhang_aggregator::{Detail, Report, Verdict};
use whyhang_model::{GapKind, RankSet, Snapshot, Tag, file};

use super::mpi::{Mpi, ONE_MPI};
use super::outcome::{Line, Outcome};
use super::probe::{self, Probe};
use super::tracing::Tracing;
use super::trials::{SHORT_TIMEOUT, Trials};

const JOB_TIMEOUT: Duration = Duration::from_secs(15);
/// With the report, and the job's end.
const RUN_TIMEOUT: Duration = Duration::from_secs(45);

pub fn check(trials: &Trials, mpi: Option<&Mpi>, tracing: Tracing) -> [Line; 3] {
    let preloaded = preload(trials);
    let snapshot = match (mpi, tracing) {
        (None, _) => Err(Outcome::untried("it needs an MPI")),
        (_, Tracing::Nothing) => Err(Outcome::untried("it needs ptrace")),
        (Some(_), _) if preloaded.is_err() => Err(Outcome::untried("it needs the recorder")),
        (Some(mpi), _) => run(trials, mpi).map(|snapshot| (mpi, snapshot)),
    };
    let [job, recorder, queues] = match snapshot {
        Ok((mpi, recorded)) => {
            // Under the recorder, only a vendor's queue library is tried.
            let has_gap = !recorded.with_gap(GapKind::Queues).is_empty();
            let plain = has_gap.then(|| run_unrecorded(trials, mpi)).flatten();
            let queues = queues(plain.as_ref().unwrap_or(&recorded));
            [verdict(&recorded), records(&recorded), queues]
        }
        Err(job) => {
            let loads = Outcome::works("it installs and loads; recording needs a job to try");
            let recorder = preloaded.err().unwrap_or(loads);
            [job, recorder, Outcome::untried("they need a job")]
        }
    };
    [job.of("job"), recorder.of("recorder"), queues.of("queues")]
}

fn whyhang_run(trials: &Trials, options: &[OsString]) -> Vec<OsString> {
    let start = [trials.program.clone().into(), "run".into()];
    [&start, options, &["--".into()]].concat()
}

fn preload(trials: &Trials) -> Result<(), Outcome> {
    let command = Probe::Preloaded.command(trials, &whyhang_run(trials, &[]), &[]);
    let trial = trials.run(command, SHORT_TIMEOUT);
    let loaded = probe::answers(&trial.output).next().map(drop);
    loaded.ok_or_else(|| {
        Outcome::problem(
            format!("`whyhang run` cannot preload it: {}", trial.complaint()),
            "Set XDG_CACHE_HOME to a folder of yours from which programs may run. \
             `attach` and `run --no-recorder` work without it.",
        )
    })
}

fn run(trials: &Trials, mpi: &Mpi) -> Result<Snapshot, Outcome> {
    let saved = trials.path("snapshot");
    let options = [
        format!("--timeout={}", JOB_TIMEOUT.as_secs()).into(),
        "--output=/dev/null".into(),
        "--save".into(),
        saved.clone().into(),
    ];
    let starter = [whyhang_run(trials, &options), mpi.two_ranks()].concat();
    let command = Probe::Rank.command(trials, &starter, std::slice::from_ref(&mpi.library));
    let trial = trials.run(command, RUN_TIMEOUT);
    if let Some(why) = probe::answers(&trial.output).next() {
        return Err(Outcome::problem(
            format!("two ranks were started, but {why}"),
            ONE_MPI,
        ));
    }
    load(&saved).ok_or_else(|| {
        Outcome::problem(
            format!(
                "two ranks on this host gave no report: {}",
                trial.complaint()
            ),
            "See whether your own MPI programs run on this host. If it is a login node, \
             try `whyhang doctor` on a compute node.",
        )
    })
}

/// As a late `attach` would see the job. What it learns about the library stays in the user's cache.
fn run_unrecorded(trials: &Trials, mpi: &Mpi) -> Option<Snapshot> {
    let saved = trials.path("unrecorded");
    let options = [
        "--no-recorder",
        "--stall-after=0",
        "--output=/dev/null",
        "--save",
    ];
    let options = [&options.map(OsString::from)[..], &[saved.clone().into()]].concat();
    let starter = [whyhang_run(trials, &options), mpi.two_ranks()].concat();
    let mut command = Probe::Rank.command(trials, &starter, std::slice::from_ref(&mpi.library));
    Trials::use_real_cache(&mut command);
    let mut job = trials.start(command).ok()?;
    trials.wait(RUN_TIMEOUT, || job.has_ended() || load(&saved).is_some());
    load(&saved)
}

fn load(snapshot: &Path) -> Option<Snapshot> {
    file::decode(BufReader::new(File::open(snapshot).ok()?)).ok()
}

fn verdict(snapshot: &Snapshot) -> Outcome {
    let report = Report::new(snapshot, Detail::Program);
    if report.verdict() == Verdict::Deadlock {
        return Outcome::works("two ranks deadlocked on purpose, and `whyhang run` proved it");
    }
    let about_ranks = |kind| !matches!(kind, GapKind::Symbols | GapKind::Queues);
    match snapshot.gaps.keys().find(|gap| about_ranks(gap.kind)) {
        Some(gap) => gap.into(),
        None => Outcome::problem(
            format!(
                "the deadlock of two ranks was not proven: {}",
                report.summary()
            ),
            "If they did not get through MPI_Init, try `whyhang doctor` on a compute node.",
        ),
    }
}

fn records(snapshot: &Snapshot) -> Outcome {
    let with_receive = snapshot.records().filter(|(record, _)| {
        (record.operations.iter()).any(|operation| operation.tag == Tag::Value(TAG))
    });
    match RankSet::union_of(with_receive.map(|(_, ranks)| ranks)).len() {
        2 => Outcome::works("it was loaded into both ranks, and recorded their calls"),
        _ => Outcome::problem(
            "it loads, but did not record the calls of both ranks",
            "Have the launcher pass on LD_PRELOAD, and use an MPI with the binary interface of \
             Open MPI, MPICH or MPI 5. Without it, reports name culprits but prove no deadlock.",
        ),
    }
}

fn queues(snapshot: &Snapshot) -> Outcome {
    if let Some(gap) = snapshot.gaps.keys().find(|gap| gap.kind == GapKind::Queues) {
        let gap = whyhang_analysis::wording::gaps::explain(&gap.reason);
        return Outcome::problem(&gap.why, gap.remedy);
    }
    let with_receive = (snapshot.messages.iter())
        .filter(|(messages, _)| messages.iter().any(|it| it.tag == Tag::Value(TAG)));
    match RankSet::union_of(with_receive.map(|(_, ranks)| ranks)).len() {
        2 => Outcome::works("the pending receives of both ranks were read"),
        _ => Outcome::problem(
            "the pending receives of both ranks were not found in them",
            "Start jobs with `whyhang run`, whose verdicts need no queues.",
        ),
    }
}
