//! Asking Slurm about a job.

pub mod exports;

use std::io::Read;
use std::process::Stdio;
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use whyhang_protocol::HostRanks;

use crate::connections::launch_method::tool;
use crate::hosts;
use crate::hosts::Hosts;

/// Before this version, even an overlapping step keeps its processors from the job's later steps.
pub const SHARES_STEPS: (u32, u32) = (22, 5);

/// Slurm's own limit for one message is 10 s.
const ANSWER_LIMIT: Duration = Duration::from_secs(20);
const MAX_ANSWER_BYTES: u64 = 64 << 20;

/// `4711` or an array's `4711_3`, with a step if one was given. A component such as `4711+1` stands
/// for its whole job.
#[derive(Clone)]
pub struct JobId {
    job: String,
    pub step: Option<u32>,
}

pub struct Job {
    name: String,
    /// A heterogeneous job has several, with its leader first.
    pub ids: Vec<u32>,
    pub nodes: Hosts,
}

impl JobId {
    pub fn parse(text: &str) -> Result<Self, String> {
        let advice = "give a job id as `squeue` or `squeue --steps` shows it: 4711 or 4711.0";
        let (job, step) = text
            .trim()
            .split_once('.')
            .unwrap_or((text.trim(), "batch"));
        let is_number = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
        let is_job = job.splitn(2, ['_', '+']).all(is_number);
        let step = match step.to_lowercase().as_str() {
            "batch" | "interactive" | "extern" => None,
            number => Some(whole(number).parse().map_err(|_| advice)?),
        };
        let job = whole(job).to_owned();
        is_job
            .then_some(Self { job, step })
            .ok_or(advice.to_owned())
    }
}

fn whole(id: &str) -> &str {
    id.split_once('+').map_or(id, |(whole, _)| whole)
}

impl From<u32> for JobId {
    fn from(job: u32) -> Self {
        let job = job.to_string();
        Self { job, step: None }
    }
}

pub fn job(JobId { job, .. }: &JobId) -> Result<Job> {
    let unknown = || format!("Slurm does not show job {job}; `squeue --me` lists yours");
    let jobs = format!("--jobs={job}");
    let text =
        ask("squeue", &["--noheader", "--format=%A|%i|%U|%T|%N", &jobs]).with_context(unknown)?;
    let rows = text
        .lines()
        .filter_map(|row| Vec::from_iter(row.split('|')).try_into().ok());
    let mut rows: Vec<[&str; 5]> = rows.collect();
    // A task of an array has an id of its own, which for one of them is the array's too.
    let is_own = std::env::var("SLURM_JOB_ID").is_ok_and(|own| own == *job);
    rows.retain(|[id, name, ..]| !is_own || id == job || !name.contains('_'));
    rows.sort_by_key(|[id, _, _, state, _]| (*state != "RUNNING", id.parse::<u32>().ok()));
    let &[_, name, owner, state, _] = rows.first().with_context(unknown)?;
    ensure!(
        state == "RUNNING",
        "job {job} is {state}; attach while it is RUNNING"
    );
    rows.retain(|row| row[3] == state);
    let names = Vec::from_iter(rows.iter().map(|row| row[1].to_owned()));
    ensure!(
        rows.len() == 1 || name.contains('+'),
        "job {job} is an array; choose one of its running tasks: {}",
        hosts::short_list(names.iter())
    );
    let user = nix::unistd::geteuid();
    ensure!(
        user.is_root() || owner == user.to_string(),
        "job {job} is another user's (uid {owner}); run whyhang as that user"
    );
    Ok(Job {
        name: whole(name).to_owned(),
        ids: (rows
            .iter()
            .map(|row| row[0].parse())
            .collect::<Result<_, _>>())
        .with_context(unknown)?,
        nodes: hosts::parse(&Vec::from_iter(rows.iter().map(|row| row[4])).join(","))?,
    })
}

pub fn step_nodes(Job { name, ids, .. }: &Job, step: u32) -> Result<Hosts> {
    let wanted = format!("--steps={}.{step}", ids[0]);
    let nodes = hosts::parse(&ask("squeue", &["--noheader", "--format=%N", &wanted])?)?;
    ensure!(
        !nodes.is_empty(),
        "job {name} has no step {step}; `squeue --steps --jobs {name}` lists its steps"
    );
    Ok(nodes)
}

/// Which tasks of a step are where. The controller knows that of a dead node too.
pub fn layout(job: u32, step: u32) -> Option<HostRanks> {
    let text = ask("sattach", &["--layout", &format!("{job}.{step}")]).ok()?;
    let nodes = text.lines().filter_map(|line| {
        let (host, rest) = line
            .trim()
            .strip_prefix("Node ")?
            .split_once('(')?
            .1
            .split_once(')')?;
        let tasks = rest.split_once(": ")?.1.replace(' ', ",");
        Some((host.to_owned(), tasks.parse().ok()?))
    });
    Some(nodes.collect())
}

/// The year and month of the release. None where there is no srun.
pub fn version() -> Option<(u32, u32)> {
    static VERSION: LazyLock<Option<(u32, u32)>> = LazyLock::new(|| {
        let text = ask("srun", &["--version"]).ok()?;
        let mut numbers = text.split_whitespace().nth(1)?.split('.');
        Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    });
    *VERSION
}

fn ask(program: &str, arguments: &[&str]) -> Result<String> {
    let mut command = tool(program);
    command.args(arguments).stdin(Stdio::null());
    let started = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = started.with_context(|| format!("cannot start {program}"))?;
    let pipes = child.stdout.take().zip(child.stderr.take());
    let (output, errors) = pipes.context("it has no pipes")?;
    let (sender, texts) = crossbeam_channel::bounded(1);
    thread::Builder::new().spawn(move || {
        let read = |stream: &mut dyn Read| std::io::read_to_string(stream.take(MAX_ANSWER_BYTES));
        sender.send((read(&mut { output }), read(&mut { errors })))
    })?;
    let Ok((output, errors)) = texts.recv_timeout(ANSWER_LIMIT) else {
        let _ = child.kill().and_then(|()| child.wait());
        bail!("{program} did not answer; try again, or use --hosts and --rsh");
    };
    ensure!(child.wait()?.success(), "{}", errors?.trim());
    Ok(output?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn job_ids_are_numbers_and_nothing_else() {
        let read = |text| JobId::parse(text).ok().map(|id| (id.job, id.step));
        assert_eq!(read(" 7_3.2\r\n"), Some(("7_3".into(), Some(2))));
        assert_eq!(read("7.Batch"), Some(("7".into(), None)));
        for text in ["", "-7", "7;x", "7_", "7.x", "7,8"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
