//! The detectors, one file each, and the table that combines their findings.

mod checked_calls;
mod count_mismatches;
mod decisions;
pub mod earlier_failures;
pub mod failures;
pub mod first_difference;
mod gpu_collectives;
pub mod gpu_faults;
mod gpu_kernels;
mod handled_exceptions;
mod held_gil;
mod holdings;
pub mod job_exit;
pub mod livelock;
mod mpi_errors;
mod odd_ranks;
mod outside_waits;
mod proof_doubts;
mod python_failures;
mod separate_worlds;
mod signal_handlers;
mod silent_hosts;
mod suspended;
mod training;
mod unknown_waits;
mod unreadable;
mod unseen_ranks;
mod wait_causes;
mod wrappers;

use super::FindingKind::{self, *};
use super::Verdict::{Crash, Stalled};
use super::rules::Priority::*;
use super::rules::Rule::{self, Amend, Append, Detect, Discard};
use super::rules::{ForRanks, detector};

const GUESSES: &[FindingKind] = FindingKind::GUESSES;

/// The rules are applied from top to bottom, so each acts only on the findings of those above it.
#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    Detect(detector(job_exit::find, Failure)),
    // A GPU's runtime aborts the rank once a wave has faulted, so the fault comes first.
    Detect(detector(gpu_faults::find, Failure)),
    Detect(detector(failures::find, Failure)),
    Detect(detector(mpi_errors::find, Failure).ahead_of(mpi_errors::came_later).explains_away(&[
        (&[FatalSignal, Abort, LostRank, FailedJob], ForRanks::Within),
    ])),
    Detect(detector(wait_causes::find, WaitCause)),

    Detect(detector(odd_ranks::stuck_in_kernel, Suspect)),
    Detect(detector(gpu_kernels::find, Suspect)),
    Detect(detector(odd_ranks::outside_mpi, Suspect)),
    Detect(detector(odd_ranks::stopped, Suspect).priority_if(Stalled, StoppedRank)),
    Detect(detector(odd_ranks::exited, Suspect)),
    Detect(detector(odd_ranks::small_group, Suspect)),
    Detect(detector(unreadable::find, Suspect)),
    Detect(detector(odd_ranks::no_odd_rank, Suspect)),
    Detect(detector(odd_ranks::not_moving, Suspect)),
    Detect(detector(suspended::find, Suspect).ahead_of(suspended::is_inconclusive)),
    Amend(unknown_waits::narrow_guess),
    Amend(unreadable::excuse_own_faults),

    Detect(detector(training::find, WaitCause).explains_away(&[
        (GUESSES, ForRanks::Any),
        (&[OutsideMpi], ForRanks::Any),
        (&[GpuKernel], ForRanks::NotWithin),
    ])),
    Detect(detector(count_mismatches::find, EarlierCause).explains_away(&[
        (GUESSES, ForRanks::Any),
        (&[CollectiveMismatch, EarlyLeaver, NoPartner], ForRanks::Any),
        (&[WaitCycle, Polling], ForRanks::Overlapping),
    ])),
    Amend(first_difference::explain),
    Detect(detector(first_difference::find, EarlierCause).priority_if(Crash, Failure)
        .ahead_of(first_difference::is_consequence).explains_away(&[
        (GUESSES, ForRanks::Any),
        (&[CollectiveMismatch, SkippedCollectiveIo, CommunicatorCreation, EarlyLeaver, NoPartner], ForRanks::Any),
        (&[CountMismatch, WaitCycle], ForRanks::Any),
    ])),
    Amend(decisions::skipped_sends::explain),
    Detect(detector(livelock::find, WaitCause).explains_away(&[(GUESSES, ForRanks::Any)])),
    Detect(detector(earlier_failures::find, Failure).ahead_of(earlier_failures::is_consequence).explains_away(&[
        (GUESSES, ForRanks::Any),
        (&[NoPartner], ForRanks::Any),
        (&[EarlyLeaver], ForRanks::Overlapping),
        (&[OutsideMpi, ReceiveCycle, SendCycle, Polling], ForRanks::Within),
        (&[CollectiveMismatch, SkippedCollectiveIo, CommunicatorCreation], ForRanks::Any),
    ])),
    Amend(earlier_failures::explain),
    // A crash that is left after this is another rank's, and it is what ends the job.
    Detect(detector(python_failures::find, Failure).priority_if(Crash, Remark).explains_away(&[
        (GUESSES, ForRanks::Any),
        (&[NoPartner], ForRanks::Any),
        (&[EarlyLeaver], ForRanks::Overlapping),
        (&[Abort, OutsideMpi], ForRanks::Within),
        (&[CollectiveMismatch, SkippedCollectiveIo, CommunicatorCreation], ForRanks::Within),
    ])),
    Detect(detector(first_difference::before_exception, Failure).ahead_of(first_difference::is_consequence).explains_away(&[
        (&[CollectiveMismatch, CountMismatch], ForRanks::Any),
    ])),
    Amend(held_gil::blame_or_mention),
    Amend(proof_doubts::mention),

    // The kernels of the other ranks only wait for these.
    Detect(detector(gpu_collectives::find, GpuMismatch).explains_away(&[
        (&[GpuKernel], ForRanks::NotWithin),
    ])),
    Detect(detector(silent_hosts::find, Remark).priority_if(Stalled, Environment).explains_away(&[
        (GUESSES, ForRanks::Any),
    ])),
    // Nobody waits for a rank that is a job of its own.
    Detect(detector(separate_worlds::find, Remark).priority_if(Stalled, Environment).explains_away(&[
        (GUESSES, ForRanks::Any),
        (&[OutsideMpi], ForRanks::Within),
    ])),
    // In a job of unknown size, nothing follows from how the ranks that were seen compare.
    Discard(unseen_ranks::may_hold_the_cause, &[SmallGroup, NoOddRank, LibraryFault]),
    Detect(detector(unseen_ranks::find, Suspect).last_resort()),

    Amend(count_mismatches::explain_failure),
    Amend(handled_exceptions::mention),
    Amend(outside_waits::mention),
    Amend(holdings::mention),
    Amend(signal_handlers::mention),
    Amend(decisions::explain),
    Amend(wrappers::mention),

    Append(checked_calls::find, checked_calls::is_vaguer, checked_calls::is_repeat),
    Amend(checked_calls::mention),
];
