//! Finding a job among the schedulers that this host can ask.

use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use whyhang_protocol::SchedulerJob;

use super::{Allocation, ListedJob, SCHEDULERS, Scheduler};
use crate::process::find_program;

/// A job's id as the user has typed it, with its meaning to each scheduler that has such ids.
#[derive(Clone, Debug)]
pub struct JobId(Vec<SchedulerJob>);

impl From<SchedulerJob> for JobId {
    fn from(job: SchedulerJob) -> Self {
        Self(vec![job])
    }
}

impl FromStr for JobId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let readings = Vec::from_iter(SCHEDULERS.iter().flat_map(|it| it.parse_job(text)));
        if !readings.is_empty() {
            return Ok(Self(readings));
        }
        let advice = Vec::from_iter(installed().filter_map(|it| it.parse_job(text).err()));
        Err(match advice.is_empty() {
            true => "give a job id as the scheduler shows it, such as 4711".to_owned(),
            false => advice.join("; or "),
        })
    }
}

impl JobId {
    /// The first scheduler that runs such a job for this user has it.
    pub fn find(&self) -> Result<(SchedulerJob, Allocation)> {
        let is_installed = |job: &&SchedulerJob| super::of(job).is_some_and(is_installed);
        let mut errors = Vec::new();
        for job in self.0.iter().filter(is_installed) {
            match Allocation::query(job) {
                Ok(allocation) => return Ok((job.clone(), allocation)),
                Err(error) => errors.push(format!("{error:#}")),
            }
        }
        ensure!(errors.is_empty(), "{}", errors.join("\n  "));
        let needs = self.0.iter().filter_map(super::of);
        let needs = needs.map(|it| format!("{} ({})", it.info().name, it.programs().join(", ")));
        bail!(
            "no scheduler with such job ids has its commands on the PATH: {}. Add their folder, \
             or name the job's hosts with --hosts instead",
            Vec::from_iter(needs).join("; ")
        )
    }
}

/// The user's running jobs, from all schedulers.
#[derive(Default)]
pub struct OwnJobs {
    pub jobs: Vec<(&'static dyn Scheduler, ListedJob)>,
    /// The names of the schedulers that have answered.
    pub asked: Vec<&'static str>,
    /// The others.
    pub failures: Vec<(&'static str, anyhow::Error)>,
}

impl OwnJobs {
    pub fn query() -> Self {
        let mut own = Self::default();
        for scheduler in installed() {
            let name = scheduler.info().name;
            match scheduler.running_jobs() {
                Ok(jobs) => {
                    own.asked.push(name);
                    let running = jobs.into_iter().filter(|job| job.is_running);
                    own.jobs.extend(running.map(|job| (scheduler, job)));
                }
                Err(error) => own.failures.push((name, error)),
            }
        }
        own
    }
}

fn installed() -> impl Iterator<Item = &'static dyn Scheduler> {
    SCHEDULERS.into_iter().filter(|&it| is_installed(it))
}

fn is_installed(scheduler: &dyn Scheduler) -> bool {
    (scheduler.programs().iter()).all(|name| find_program(name).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn readings(text: &str) -> String {
        let jobs = text.parse().map_or(Vec::new(), |JobId(jobs)| jobs);
        let words = jobs.into_iter().map(|job| {
            let step = job.step.map(|step| format!(" step {step}"));
            format!("{} {}{}", job.scheduler, job.id, step.unwrap_or_default())
        });
        Vec::from_iter(words).join(", ")
    }

    #[test]
    fn an_id_is_read_by_each_scheduler_that_has_such_ids() {
        for (text, expected) in [
            (" 7\r\n", "Flux 7, Slurm 7, PBS 7, LSF 7, Grid Engine 7"),
            ("7.2", "Slurm 7 step 2, Grid Engine 7.2"),
            ("7_3", "Slurm 7_3"),
            ("7[3]", "PBS 7[3], LSF 7[3]"),
            ("7[].head", "PBS 7[].head"),
            ("7.pbs-01.example.org", "PBS 7.pbs-01.example.org"),
            // A narrow qstat cuts the server's name.
            ("7.polaris-pbs-*", "PBS 7"),
            ("7.head/0B5C-1", "PBS 7.head step 0b5c-1"),
            ("<7>", "LSF 7"),
            ("ƒ2Xy", "Flux f2Xy"),
            ("/ƒA/fB/ƒC", "Flux fA step fC"),
        ] {
            assert_eq!(readings(text), expected, "{text}");
        }
        for text in [
            "", "-7", "7;x", "7 8", "7.a b", "f0", "fA/", "7[", "7[x]", "--all",
        ] {
            assert_eq!(readings(text), "", "{text}");
        }
    }
}
