//! LSF, through `bjobs`.

use anyhow::Result;
use whyhang_agent::schedulers::lsf::{INFO, id_of};
use whyhang_agent::schedulers::{SchedulerInfo, parse_element};
use whyhang_protocol::SchedulerJob;

use super::ask::ask;
use super::{Allocation, ListedJob, Scheduler, listing};
use crate::hosts::{self, Hosts};

const FORMAT: &str = "jobid jobindex stat user exec_host job_name delimiter='|'";

pub struct Lsf;

impl Scheduler for Lsf {
    fn info(&self) -> &'static SchedulerInfo {
        &INFO
    }

    fn programs(&self) -> &'static [&'static str] {
        &["bjobs"]
    }

    /// `4711` or `4711[3]`, also in the angle brackets that bsub prints.
    fn parse_job(&self, text: &str) -> Result<SchedulerJob, String> {
        let advice = "give a job id as `bjobs` shows it: 4711 or '4711[3]'";
        let id = parse_element(text.trim().trim_matches(['<', '>'])).ok_or(advice)?;
        Ok(INFO.job(id, None))
    }

    fn allocation(&'static self, job: &str) -> Result<Allocation> {
        listing::allocation(self, job, list(job), "bjobs")
    }

    fn running_jobs(&self) -> Result<Vec<ListedJob>> {
        list("-r")
    }
}

fn list(which: &str) -> Result<Vec<ListedJob>> {
    parse(&ask("bjobs", &["-noheader", "-o", FORMAT, which])?)
}

fn parse(text: &str) -> Result<Vec<ListedJob>> {
    let rows = listing::rows(text).filter_map(|row| Some((id_of(row[0], row[1])?, row)));
    let jobs = rows.map(|(id, [_, _, state, owner, places, name])| {
        let mut hosts = Hosts::new();
        // `4*n1:n2:n2`, or `-` for a job that waits.
        for place in places.split(':') {
            hosts.extend(hosts::parse(place)?);
        }
        Ok(ListedJob {
            id,
            name: name.to_owned(),
            owner: owner.to_owned(),
            state: state.to_owned(),
            is_running: state == "RUN",
            hosts,
        })
    });
    jobs.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_come_with_and_without_their_slots() {
        let text = "7|0|RUN|me|4*n1:n2:n2:n3|a\n8|2|RUN|me|n4|b[2]\n8|3|PEND|me|-|b[3]\n";
        assert_eq!(
            listing::describe(&parse(text).unwrap()),
            [
                "7 a me runs n1,n2,n3",
                "8[2] b[2] me runs n4",
                "8[3] b[3] me PEND "
            ]
        );
    }
}
