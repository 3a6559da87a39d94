//! Flux, through `flux jobs`. It asks the instance that `FLUX_URI` names, or else the system's.

use anyhow::Result;
use whyhang_agent::schedulers::flux::{INFO, parse_id};
use whyhang_agent::schedulers::{SchedulerInfo, parse_number};
use whyhang_protocol::SchedulerJob;

use super::ask::ask;
use super::{Allocation, ListedJob, Scheduler, listing};
use crate::hosts;

const FORMAT: &str = "--format={id.f58}|{state}|{userid}|{nodelist}|{name}";

pub struct Flux;

impl Scheduler for Flux {
    fn info(&self) -> &'static SchedulerInfo {
        &INFO
    }

    fn programs(&self) -> &'static [&'static str] {
        &["flux"]
    }

    /// `ƒA` or its number, or the path `ƒA/ƒB` of a job inside it.
    fn parse_job(&self, text: &str) -> Result<SchedulerJob, String> {
        let advice = "give a job id as `flux jobs` shows it: ƒ2XyZ or f2XyZ";
        let mut path = text.trim().trim_start_matches('/').split('/');
        let outer = path.next().unwrap_or_default();
        let outer = parse_id(outer).or(parse_number(outer)).ok_or(advice)?;
        let mut inner: Vec<_> = path.map(parse_id).collect::<Option<_>>().ok_or(advice)?;
        Ok(INFO.job(outer, inner.pop()))
    }

    fn step_id(&self, job: &str, step: &str) -> String {
        match job == step {
            true => job.to_owned(),
            false => format!("{job}/{step}"),
        }
    }

    fn allocation(&'static self, job: &str) -> Result<Allocation> {
        listing::allocation(self, job, list(job), "flux jobs")
    }

    fn running_jobs(&self) -> Result<Vec<ListedJob>> {
        list("--filter=running")
    }
}

fn list(which: &str) -> Result<Vec<ListedJob>> {
    parse(&ask("flux", &["jobs", "-n", FORMAT, which])?)
}

fn parse(text: &str) -> Result<Vec<ListedJob>> {
    let rows = listing::rows(text).filter_map(|row| Some((parse_id(row[0])?, row)));
    let jobs = rows.map(|(id, [_, state, owner, nodes, name])| {
        Ok(ListedJob {
            id,
            name: name.to_owned(),
            owner: owner.to_owned(),
            state: state.to_owned(),
            is_running: state == "RUN",
            hosts: hosts::parse(nodes)?,
        })
    });
    jobs.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_give_jobs_with_ids_that_can_be_typed() {
        let text = "ƒ2Xy|RUN|1000|n[08-10]|a|b\nf3Z|SCHED|1000||c\nsome notice\n";
        assert_eq!(
            listing::describe(&parse(text).unwrap()),
            ["f2Xy a|b 1000 runs n08,n09,n10", "f3Z c 1000 SCHED "]
        );
    }
}
