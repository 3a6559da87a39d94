//! PBS Professional, OpenPBS and Torque, through `qstat` and `qselect`.

use anyhow::Result;
use whyhang_agent::schedulers::pbs::{INFO, parse_id};
use whyhang_agent::schedulers::{SchedulerInfo, pals, parse_element, parse_number};
use whyhang_protocol::SchedulerJob;

use super::ask::ask;
use super::{Allocation, ListedJob, Scheduler, listing};
use crate::hosts::{self, Hosts};

/// So many ids fit on any command line. Further jobs are not listed.
const MAX_JOBS: usize = 1000;

pub struct Pbs;

impl Scheduler for Pbs {
    fn info(&self) -> &'static SchedulerInfo {
        &INFO
    }

    /// Grid Engine has the first two as well, and Slurm imitates the first and the last.
    fn programs(&self) -> &'static [&'static str] {
        &["qstat", "qselect", "pbsnodes"]
    }

    /// `4711`, `4711[3]` or a whole array's `4711[]`, each with its server if one is given. An
    /// application of PALS may follow after a slash.
    fn parse_job(&self, text: &str) -> Result<SchedulerJob, String> {
        let advice = "give a job id as `qstat` shows it: 4711, 4711.server or '4711[3]'";
        let (job, step) = match text.trim().split_once('/') {
            Some((job, step)) => (job, Some(pals::parse_id(step).ok_or(advice)?)),
            None => (text.trim(), None),
        };
        let (number, server) = job.split_once(['.', '@']).unwrap_or((job, ""));
        let array = number.strip_suffix("[]");
        (array.map_or(parse_element(number), parse_number)).ok_or(advice)?;
        // qstat marks a name that it has cut.
        if server.is_empty() || server.ends_with('*') {
            return Ok(INFO.job(number.to_owned(), step));
        }
        let is_server = hosts::is_name(server) && parse_number(server).is_none();
        let job = is_server.then(|| INFO.job(job.to_owned(), step));
        job.ok_or(advice.to_owned())
    }

    fn allocation(&'static self, job: &str) -> Result<Allocation> {
        listing::allocation(self, job, list(&[job]), "qstat -u $USER")
    }

    fn running_jobs(&self) -> Result<Vec<ListedJob>> {
        // -T adds the jobs of arrays. Torque lists them anyway, and refuses it.
        let options = ["-T", "-s", "R", "-u", &listing::user_name()];
        let ids = ask("qselect", &options).or_else(|_| ask("qselect", &options[1..]))?;
        let ids = ids.split_whitespace().filter(|id| parse_id(id).is_some());
        match Vec::from_iter(ids.take(MAX_JOBS)) {
            ids if ids.is_empty() => Ok(Vec::new()),
            ids => list(&ids),
        }
    }
}

fn list(ids: &[&str]) -> Result<Vec<ListedJob>> {
    parse(&ask("qstat", &[&["-f", "-t"], ids].concat())?)
}

/// A long value goes on in lines that begin with a tab, even in the middle of a name.
fn parse(text: &str) -> Result<Vec<ListedJob>> {
    let text = format!("\n{}", text.replace("\n\t", ""));
    let records = text.split("\nJob Id:").skip(1);
    let records = records.filter_map(|it| Some((parse_id(it.lines().next()?.trim())?, it)));
    let jobs = records.map(|(id, record)| {
        let attributes = || {
            record
                .lines()
                .filter_map(|line| line.trim().split_once(" = "))
        };
        let get = |name| Some(attributes().find(|it| it.0 == name)?.1);
        let owner = get("euser").or(get("Job_Owner")).unwrap_or_default();
        let state = get("job_state").unwrap_or_default();
        let mut hosts = Hosts::new();
        // `n1/0*4+n2/0-1,5`
        for place in get("exec_host").unwrap_or_default().split('+') {
            hosts.extend(hosts::parse(place.split('/').next().unwrap_or_default())?);
        }
        Ok(ListedJob {
            id,
            name: get("Job_Name").unwrap_or_default().to_owned(),
            owner: owner.split('@').next().unwrap_or_default().to_owned(),
            state: state.to_owned(),
            is_running: state == "R",
            hosts,
        })
    });
    jobs.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_give_jobs_even_where_a_line_breaks_in_a_name() {
        let text = "Job Id: 7[].head\n    job_state = B\n\n\
            Job Id: 7[2].head\n    Job_Name = a\n    Job_Owner = me@login\n    job_state = R\n    \
            exec_host = n1/0*4+n\n\t2/0-1,5+n1/1\n    exec_vnode = (n9:ncpus=4)\n\n\
            Job Id: 8.head\n    Job_Name = b\n    Job_Owner = me@login\n    euser = us\n    \
            job_state = Q\n";
        assert_eq!(
            listing::describe(&parse(text).unwrap()),
            ["7[2] a me runs n1,n2", "8 b us Q "]
        );
    }
}
