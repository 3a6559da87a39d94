//! Ranks that stand out by their stacks or by the state of their threads.

use whyhang_model::RankSet;

use super::outside_waits;
use crate::findings::causes::lock_cycles;
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};
use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::describe::activities;
use whyhang_analysis::stacks::describe::common_site;
use whyhang_analysis::stacks::describe::meanwhile;
use whyhang_analysis::stacks::position::Activity;
use whyhang_analysis::training::is_training_job;
use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::agree;
use whyhang_analysis::wording::english::ranks_are;

pub fn stuck_in_kernel<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    about(
        context,
        FindingKind::StuckInKernel,
        &context.suspects().in_kernel,
        |words, _| {
            let Subject {
                who,
                they_are,
                line,
                meanwhile,
                ..
            } = words;
            (
                format!("{they_are} in uninterruptible sleep in the kernel{line}{meanwhile}"),
                format!(
                    "Check the file systems and devices on the host of {who}: one that does not answer is the usual cause."
                ),
            )
        },
    )
}

pub fn outside_mpi<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    about(
        context,
        FindingKind::OutsideMpi,
        &context.suspects().outside_mpi,
        |words, finding| {
            let Subject {
                who,
                they_are,
                it,
                line,
                meanwhile,
                ..
            } = words;
            let mut positions = finding.culprit_sites[0].0.keys();
            let next_step = match positions.any(|at| at.activity == Activity::Computing) {
                true => format!(
                    "Attach again later to see whether {who} {} on. That may be slow work and no hang.",
                    agree(&finding.culprits, "moves", "move")
                ),
                false => format!(
                    "Find out what keeps {who}{}. The others most likely wait for {it}.",
                    if line.is_empty() { " there" } else { line }
                ),
            };
            let outside = match is_training_job(context.snapshot) {
                true => "in no collective",
                false => "outside MPI",
            };
            (format!("{they_are} {outside}{line}{meanwhile}"), next_step)
        },
    )
}

pub fn stopped<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    about(
        context,
        FindingKind::Stopped,
        &context.suspects().stopped,
        |words, finding| {
            let Subject {
                who,
                they_are,
                line,
                meanwhile,
                ..
            } = words;
            match finding.culprits.is_subset(&context.snapshot.held) {
                true => (
                    format!("{they_are} held by the debugger{line}{meanwhile}"),
                    format!("Type `continue` to let {who} go on."),
                ),
                false => (
                    format!("{they_are} stopped by a signal{line}{meanwhile}"),
                    format!("Unless that is meant, resume {who} with `kill -CONT PID`."),
                ),
            }
        },
    )
}

pub fn exited<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    about(
        context,
        FindingKind::Exited,
        &context.suspects().exited,
        |words, _| {
            (
                format!("{} gone{}", words.they_are, words.meanwhile),
                format!(
                    "Look in the job's output for the last words of {}.",
                    words.who
                ),
            )
        },
    )
}

pub fn small_group<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    about(
        context,
        FindingKind::SmallGroup,
        &context.suspects().small_group,
        small_group_words,
    )
}

pub fn small_group_words(words: &Subject, _: &Finding) -> (String, String) {
    let Subject {
        who,
        they_are,
        activity,
        line,
        meanwhile,
        ..
    } = words;
    (
        format!("{they_are} {activity}{line}{meanwhile}"),
        format!(
            "Find where the path of {who} left the others'. The few that stand apart are the likeliest cause."
        ),
    )
}

pub fn no_odd_rank<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    about(
        context,
        FindingKind::NoOddRank,
        &context.suspects().all_alike,
        |words, _| {
            let Subject {
                who,
                they_are,
                activity,
                line,
                ..
            } = words;
            let next_step = match context.job.in_mpi.is_empty() {
                true => format!("Read what these lines of {who} wait for."),
                false => format!(
                    "Check that each of these calls of {who} has its counterpart on another rank, in the same order. A job that spends nearly all its time in one call can look like this too."
                ),
            };
            (
                format!("no rank stands out: {they_are} {activity}{line}"),
                next_step,
            )
        },
    )
}

pub fn not_moving<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let idle = &context.suspects().not_moving;
    if idle.is_empty() {
        return Vec::new();
    }
    let mut finding = Finding::new(
        context.job,
        FindingKind::NotMoving,
        RankSet::default(),
        idle.clone(),
    );
    finding.summary = format!(
        "{} did not move, {}",
        english::ranks(idle),
        activities(&finding.waiting_sites)
    );
    finding.next_step = format!(
        "Attach again later to compare {}. Standing still is normal for a rank with nothing to do.",
        english::ranks(idle)
    );
    vec![finding]
}

/// The parts of a sentence about a finding's culprits.
pub struct Subject {
    /// `rank 6`
    pub who: String,
    /// `rank 6 is`
    pub they_are: String,
    /// `it` or `them`
    pub it: &'static str,
    /// `in MPI_Recv`
    pub activity: String,
    /// ` at table.c:88`, `, reading standard input`, both or nothing.
    pub line: String,
    /// ` while 63 ranks are in MPI_Barrier`, or nothing.
    pub meanwhile: String,
}

/// A finding about one kind of suspect, unless there is none. `words` gives its summary and its
/// next step.
pub fn about<'a>(
    context: &Context<'a, '_>,
    kind: FindingKind,
    suspects: &RankSet,
    words: impl FnOnce(&Subject, &Finding) -> (String, String),
) -> Vec<Finding<'a>> {
    if suspects.is_empty() {
        return Vec::new();
    }
    let waiting = context.suspects().waiting.clone();
    let mut finding = Finding::new(context.job, kind, suspects.clone(), waiting);
    add_words(context, &mut finding, words);
    finding.evidence.extend(apart_among_seen(context));
    vec![finding]
}

pub fn add_words(
    context: &Context,
    finding: &mut Finding,
    words: impl FnOnce(&Subject, &Finding) -> (String, String),
) {
    let (culprits, own) = (&finding.culprits, &finding.culprit_sites[0]);
    let who = describe::culprit_name(context.snapshot, culprits);
    let mut subject = Subject {
        they_are: format!("{who} {}", agree(culprits, "is", "are")),
        who,
        it: agree(culprits, "it", "them"),
        activity: activities(own),
        line: common_site(own),
        meanwhile: meanwhile(&finding.waiting, &finding.waiting_sites),
    };
    let wait = outside_waits::common_wait(context, finding);
    if let Some((doing, _)) = &wait {
        let comma = if subject.meanwhile.is_empty() {
            ""
        } else {
            ","
        };
        subject.line += &format!(", {doing}{comma}");
    }
    let (summary, next_step) = words(&subject, finding);
    finding.summary = summary;
    finding.next_step = wait.map_or(next_step, |(_, next_step)| next_step);
    finding.flags_guessed_numbers = true;
    finding.evidence = lock_cycles::evidence(context.snapshot, &finding.culprits);
}

pub fn apart_among_seen(context: &Context) -> Option<String> {
    let few = Some(&context.suspects().apart_among_seen).filter(|few| !few.is_empty())?;
    let own = context.job.leading.of(few);
    Some(format!(
        "Among those that were read, {} apart from the rest, {}{}.",
        ranks_are(few),
        activities(&own),
        common_site(&own)
    ))
}
