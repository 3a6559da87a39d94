//! One round of samples of all ranks of this host together: copy, resume, then think.

use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use whyhang_model::{GapKind, SETTLE_TIME, Snapshot};
use whyhang_protocol::debug::Depth;
use whyhang_protocol::{SamplePlan, SampleRound};
use whyhang_target::process::capture::Capture;
use whyhang_target::process::hold;
use whyhang_target::process::hold::Held;
use whyhang_target::process::task::Task;
use whyhang_target::timeout;
use whyhang_target::timeout::READ_TIMEOUT;

use super::doubts::TcpTable;
use super::rank::{self, CopyPlan, RankSampler};
use whyhang_queues::QueueReaders;

/// Unwinding may wait for several files, each up to its own limit.
const UNWIND_TIMEOUT: Duration = Duration::from_secs(30);
const EXTRA_SAMPLES: u32 = 3;
const EXTRA_PAUSE: Duration = Duration::from_millis(10);
/// Between two readings of MPI's data that are to find it stable within a short step.
const MPI_DATA_PAUSE: Duration = Duration::from_millis(50);
/// Between two samples.
const TRAFFIC_READINGS: u32 = 2;

type HoldRanks<'a> =
    &'a dyn Fn(Vec<(CopyPlan, Vec<Task>)>) -> Vec<Result<Held<Vec<Capture>>, Errno>>;

/// How the ranks are stopped, and how much is read of them.
#[derive(Clone, Copy)]
pub struct RankAccess<'a> {
    /// Set if our debugger traces the ranks, so that only it can stop them.
    pub tracer: Option<HoldRanks<'a>>,
    pub depth: Depth,
}

impl RankAccess<'_> {
    pub const DIRECT: Self = Self {
        tracer: None,
        depth: Depth::Proof,
    };
}

/// What adds up over the rounds of a series.
#[derive(Default)]
pub struct SeriesTotals {
    /// How many were taken: fewer than planned, if the job ends.
    pub samples: u32,
    /// When the first and the latest were.
    pub times: Option<(Instant, Instant)>,
    pub longest_hold: Duration,
    /// The gaps that a later round would not find again.
    pub permanent_gaps: Snapshot,
}

impl SeriesTotals {
    pub fn mean_interval(&self) -> Option<Duration> {
        let (first, last) = self.times?;
        (last - first).checked_div(self.samples - 1)
    }
}

pub struct RoundRunner<'a, F> {
    pub access: RankAccess<'a>,
    /// Whether the samples will be compared with others.
    pub compare: bool,
    pub totals: &'a mut SeriesTotals,
    pub queues: &'a mut QueueReaders,
    pub send: F,
}

impl<F: Fn(Snapshot)> RoundRunner<'_, F> {
    pub fn take_samples(
        &mut self,
        mut samplers: Vec<RankSampler>,
        plan: &SamplePlan,
    ) -> Vec<RankSampler> {
        let sampling = plan.sampling;
        // A job that has only just hung may still send its last messages after the first sample.
        let first_count = u32::from(sampling.samples > 2);
        let may_prove = self.compare && self.access.depth == Depth::Proof && !plan.brief;
        let mut due =
            (self.totals.times).map_or_else(Instant::now, |(_, last)| last + sampling.interval);
        for sample in 0..sampling.samples {
            self.watch_traffic(&mut samplers, due);
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if may_prove && sample + 1 == sampling.samples {
                self.wait_out_settle_time(&samplers);
            }
            (samplers, due) = self.sample_all(samplers);
            if samplers.iter().all(RankSampler::has_exited) {
                break;
            }
            self.totals.samples += 1;
            self.totals.times.get_or_insert((due, due)).1 = due;
            if self.compare && (sample == first_count || sample + 1 == sampling.samples) {
                for sampler in &mut samplers {
                    sampler.note_progress(self.queues);
                }
                if plan.round != SampleRound::Only {
                    samplers.iter_mut().for_each(RankSampler::note_mpi_data);
                }
                if plan.brief {
                    thread::sleep(MPI_DATA_PAUSE);
                    samplers.iter_mut().for_each(RankSampler::note_mpi_data);
                }
                due = Instant::now();
            }
            due += sampling.interval;
        }
        for attempt in 0..EXTRA_SAMPLES {
            let again: Vec<_> =
                (samplers.extract_if(.., |sampler| sampler.needs_another_sample())).collect();
            if !again.is_empty() {
                thread::sleep(EXTRA_PAUSE * attempt);
                samplers.extend(self.sample_all(again).0);
            }
        }
        samplers
    }

    /// MPICH's traffic over shared memory takes 64 values in turn, so two readings of a running
    /// rank may well be equal. A few more fit into the pause before the next sample.
    fn watch_traffic(&mut self, samplers: &mut [RankSampler], due: Instant) {
        for parts_left in (2..=TRAFFIC_READINGS + 1).rev() {
            let pause = due.saturating_duration_since(Instant::now()) / parts_left;
            if pause.is_zero() || !samplers.iter().any(RankSampler::awaits_traffic) {
                break;
            }
            thread::sleep(pause);
            (samplers.iter_mut()).for_each(|sampler| sampler.note_traffic(self.queues));
        }
    }

    /// Collects the doubts about each rank, and then reads its record.
    pub fn read_records(&mut self, samplers: Vec<RankSampler>) -> Vec<RankSampler> {
        let with_nothing = samplers.into_iter().map(|sampler| (sampler, ())).collect();
        let tcp = TcpTable::default();
        let read = move |sampler: &mut RankSampler, ()| {
            sampler.note_doubts(&tcp);
            sampler.read_record();
        };
        let done = self.in_parallel(with_nothing, READ_TIMEOUT, read);
        done.into_iter().map(|(sampler, ())| sampler).collect()
    }

    /// Where a deadlock might be proven, waits out the time that the proof needs.
    fn wait_out_settle_time(&mut self, samplers: &[RankSampler]) {
        let still: Vec<_> = samplers
            .iter()
            .filter_map(RankSampler::standstill)
            .collect();
        let waiting = still.iter().filter(|(_, waits)| *waits);
        if let Some(shortest) = waiting.map(|(duration, _)| *duration).min() {
            let until = Instant::now() + SETTLE_TIME.saturating_sub(shortest);
            // The types of a stripped Open MPI may as well be compiled meanwhile.
            if let Some(first) = samplers.first() {
                first.prepare_queue_library(self.queues);
            }
            thread::sleep(until.saturating_duration_since(Instant::now()));
        }
    }

    /// Takes one sample. Gives back the samplers, and when their ranks were released.
    fn sample_all(&mut self, samplers: Vec<RankSampler>) -> (Vec<RankSampler>, Instant) {
        let with_nothing = samplers.into_iter().map(|sampler| (sampler, ())).collect();
        let (mut ready, mut plans, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for (sampler, plan) in
            self.in_parallel(with_nothing, READ_TIMEOUT, |sampler, ()| sampler.prepare())
        {
            match plan {
                Some(plan) => {
                    ready.push(sampler);
                    plans.push(plan);
                }
                None => others.push(sampler),
            }
        }
        let outcomes = match self.access.tracer {
            Some(tracer) => tracer(plans),
            None => hold::hold(plans, CopyPlan::copy),
        };
        let released = Instant::now();
        for held in outcomes.iter().flatten() {
            self.totals.longest_hold = self.totals.longest_hold.max(held.duration);
        }
        let compare = self.compare;
        let unwind = move |sampler: &mut RankSampler, held| sampler.add_sample(held, compare);
        let unwound = self.in_parallel(
            ready.into_iter().zip(outcomes).collect(),
            UNWIND_TIMEOUT,
            unwind,
        );
        others.extend(unwound.into_iter().map(|(sampler, ())| sampler));
        (others, released)
    }

    /// Has all samplers work in parallel. One that gets stuck or panics is given up, and its gap is sent.
    fn in_parallel<T: Send + 'static, R: Send + 'static>(
        &mut self,
        samplers: Vec<(RankSampler, T)>,
        limit: Duration,
        work: impl Fn(&mut RankSampler, T) -> R + Send + Sync + 'static,
    ) -> Vec<(RankSampler, R)> {
        let processes: Vec<_> = samplers
            .iter()
            .map(|(sampler, _)| sampler.process)
            .collect();
        let results = timeout::try_map(samplers, limit, move |(mut sampler, input)| {
            let output = work(&mut sampler, input);
            (sampler, output)
        });
        for (process, result) in processes.iter().zip(&results) {
            if let Err(why) = result {
                let gap = why.gap(GapKind::OwnFault, || rank::unresponsive(process.pid));
                let mut part = Snapshot::default();
                part.add_gap(gap, &process.rank.into());
                self.totals.permanent_gaps.merge(part.clone());
                (self.send)(part);
            }
        }
        results.into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::sync::Arc;

    use whyhang_model::{Pid, Rank};
    use whyhang_protocol::RankProcess;

    use super::*;

    #[test]
    fn a_reader_that_panics_is_not_taken_for_one_that_blocks() {
        let process = |rank| RankProcess {
            rank: Rank(rank),
            pid: Pid(std::process::id() as i32),
            start_time: 0,
        };
        let sampler = |rank| (RankSampler::new(process(rank), None, &Arc::default()), ());
        let samplers = (0..3).map(sampler).collect();
        let sent = RefCell::new(Snapshot::default());
        let mut runner = RoundRunner {
            access: RankAccess::DIRECT,
            compare: false,
            totals: &mut SeriesTotals::default(),
            queues: &mut QueueReaders::new(None),
            send: |part| sent.borrow_mut().merge(part),
        };
        let read = |sampler: &mut RankSampler, ()| match sampler.process.rank.0 {
            1 => panic!("expected by the test"),
            2 => loop {
                thread::park();
            },
            _ => {}
        };
        assert_eq!(
            runner
                .in_parallel(samplers, Duration::from_secs(2), read)
                .len(),
            1
        );
        let sent = sent.into_inner();
        assert_eq!(sent.with_gap(GapKind::OwnFault), Rank(1).into());
        assert_eq!(sent.with_gap(GapKind::Held), Rank(2).into());
    }
}
