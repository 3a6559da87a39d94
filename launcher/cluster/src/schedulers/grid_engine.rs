//! Grid Engine, through `qstat`. Only its XML has the hosts' names in full.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use whyhang_agent::schedulers::grid_engine::{INFO, id_of};
use whyhang_agent::schedulers::{SchedulerInfo, parse_number};
use whyhang_protocol::SchedulerJob;

use super::ask::ask;
use super::{Allocation, ListedJob, Scheduler, listing};
use crate::hosts;

pub struct GridEngine;

impl Scheduler for GridEngine {
    fn info(&self) -> &'static SchedulerInfo {
        &INFO
    }

    /// PBS has a qstat too.
    fn programs(&self) -> &'static [&'static str] {
        &["qstat", "qconf"]
    }

    /// `4711`, or an array's `4711.3`.
    fn parse_job(&self, text: &str) -> Result<SchedulerJob, String> {
        let advice = "give a job id as `qstat` shows it: 4711, or 4711.3 for a task of an array";
        let id = match text.trim().split_once('.') {
            Some((job, task)) => parse_number(task).and_then(|task| id_of(job, &task)),
            None => parse_number(text.trim()),
        };
        Ok(INFO.job(id.ok_or(advice)?, None))
    }

    /// qstat cannot pick one job, and the list of all users' jobs is long. So it comes second.
    fn allocation(&'static self, job: &str) -> Result<Allocation> {
        let of_user = |user: &str| {
            let mut rows = list(user)?;
            rows.retain(|row| row.id == job || row.id.split('.').next() == Some(job));
            Ok(rows)
        };
        let rows = match of_user(&listing::user_name()) {
            Ok(rows) if rows.is_empty() => of_user("*"),
            own => own,
        };
        listing::allocation(self, job, rows, "qstat")
    }

    fn running_jobs(&self) -> Result<Vec<ListedJob>> {
        list(&listing::user_name())
    }
}

fn list(user: &str) -> Result<Vec<ListedJob>> {
    parse(&ask(
        "qstat",
        &["-xml", "-g", "t", "-s", "prs", "-u", user],
    )?)
}

/// A job has an element for each of its slots.
fn parse(text: &str) -> Result<Vec<ListedJob>> {
    let document = roxmltree::Document::parse(text).context("qstat has not answered in XML")?;
    let mut jobs = BTreeMap::new();
    for slot in (document.descendants()).filter(|node| node.has_tag_name("job_list")) {
        let get = |name| {
            let child = slot.children().find(|child| child.has_tag_name(name));
            child.and_then(|it| it.text()).unwrap_or_default().trim()
        };
        let Some(id) = id_of(get("JB_job_number"), get("tasks")) else {
            continue;
        };
        let state = get("state");
        let job = jobs.entry(id.clone()).or_insert_with(|| ListedJob {
            id,
            name: get("JB_name").to_owned(),
            owner: get("JB_owner").to_owned(),
            state: state.to_owned(),
            // A job that has started is shown as transferring until its host next reports.
            // Further letters say that it was restarted, or that it does not react to qdel.
            is_running: state.contains(['r', 't']),
            ..ListedJob::default()
        });
        if let Some((_, host)) = get("queue_name").split_once('@') {
            job.hosts.extend(hosts::parse(host)?);
        }
    }
    Ok(jobs.into_values().collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_job_runs_once_it_has_been_sent_to_its_hosts() {
        let runs = |state| {
            let xml = format!(
                "<job_list><JB_job_number>1</JB_job_number><state>{state}</state></job_list>"
            );
            super::parse(&xml).unwrap()[0].is_running
        };
        assert_eq!(["r", "t", "Rr", "dr"].map(runs), [true; 4]);
        assert_eq!(["qw", "hqw", "Eqw"].map(runs), [false; 3]);
    }
}
