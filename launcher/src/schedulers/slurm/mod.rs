//! Slurm, through `squeue`, `sattach` and `srun`.

mod exports;

use std::ffi::OsString;
use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use whyhang_agent::schedulers::SchedulerInfo;
use whyhang_agent::schedulers::slurm::INFO;
use whyhang_analysis::wording::gaps::host::short_list;
use whyhang_protocol::{HostRanks, SchedulerJob};

use super::{Allocation, Scheduler, StepKind};
use crate::hosts::{self, Hosts};
use crate::process::tool::tool;
use crate::process::variables::Variable;

/// Before this version, even an overlapping step keeps its processors from the job's later steps.
pub const SHARES_STEPS: (u32, u32) = (22, 5);

/// Slurm's own limit for one message is 10 s.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ANSWER_BYTES: u64 = 64 << 20;

pub struct Slurm;

impl Scheduler for Slurm {
    fn info(&self) -> &'static SchedulerInfo {
        &INFO
    }

    /// `4711` or an array's `4711_3`, with a step if one is given. A component such as `4711+1`
    /// stands for its whole job.
    fn parse_job(&self, text: &str) -> Result<SchedulerJob, String> {
        let advice = "give a job id as `squeue` or `squeue --steps` shows it: 4711 or 4711.0";
        let (job, step) = text
            .trim()
            .split_once('.')
            .unwrap_or((text.trim(), "batch"));
        let is_number = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
        let is_job = job.splitn(2, ['_', '+']).all(is_number);
        let step = match step.to_lowercase().as_str() {
            "batch" | "interactive" | "extern" => None,
            number => Some((INFO.parse_id)(without_component(number)).ok_or(advice)?),
        };
        let job = INFO.job(without_component(job).to_owned(), step);
        is_job.then_some(job).ok_or(advice.to_owned())
    }

    fn allocation(&'static self, job: &str) -> Result<Allocation> {
        let unknown = || format!("Slurm does not show job {job}; `squeue --me` lists yours");
        let jobs = format!("--jobs={job}");
        let text = ask("squeue", &["--noheader", "--format=%A|%i|%U|%T|%N", &jobs])
            .with_context(unknown)?;
        let rows = text
            .lines()
            .filter_map(|row| Vec::from_iter(row.split('|')).try_into().ok());
        let mut rows: Vec<[&str; 5]> = rows.collect();
        // A task of an array has an id of its own, which for one of them is the array's too.
        let is_own = std::env::var(INFO.job_variable).is_ok_and(|own| own == job);
        rows.retain(|[id, name, ..]| !is_own || *id == job || !name.contains('_'));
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
            short_list(names.iter())
        );
        let user = nix::unistd::geteuid();
        ensure!(
            user.is_root() || owner == user.to_string(),
            "job {job} is another user's (uid {owner}); run whyhang as that user"
        );
        let ids = rows.iter().map(|row| (INFO.parse_id)(row[0]));
        Ok(Allocation {
            scheduler: self,
            name: without_component(name).to_owned(),
            ids: ids.collect::<Option<_>>().with_context(unknown)?,
            hosts: hosts::parse(&Vec::from_iter(rows.iter().map(|row| row[4])).join(","))?,
        })
    }

    fn step_hosts(&self, Allocation { name, ids, .. }: &Allocation, step: &str) -> Result<Hosts> {
        let wanted = format!("--steps={}.{step}", ids[0]);
        let nodes = hosts::parse(&ask("squeue", &["--noheader", "--format=%N", &wanted])?)?;
        ensure!(
            !nodes.is_empty(),
            "job {name} has no step {step}; `squeue --steps --jobs {name}` lists its steps"
        );
        Ok(nodes)
    }

    fn step_tasks(&self, job: &str, step: &str) -> Option<HostRanks> {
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

    fn can_start_steps(&self, lasting: bool) -> bool {
        version().is_some_and(|version| !lasting || version >= SHARES_STEPS)
    }

    fn step_command(&self, job: &str, hosts: &[&str], kind: StepKind) -> Command {
        let (mut command, count) = (tool("srun"), hosts.len());
        if version() >= Some((20, 11)) {
            command.args(["--overlap", "--whole"]);
        }
        let plugin = match kind {
            StepKind::Mpi(interface) => interface,
            _ => "none",
        };
        command.args([
            format!("--jobid={job}"),
            format!("--nodelist={}", node_list(hosts)),
            format!("--nodes={count}"),
            format!("--ntasks={count}"),
            format!("--mpi={plugin}"),
        ]);
        command.args([
            "--ntasks-per-node=1",
            "--mem=0",
            "--gres=none",
            "--cpu-bind=none",
        ]);
        command.args(["--job-name=whyhang", "--chdir=/", "--export=ALL", "--quiet"]);
        // A failure on one host must not end the others' agents.
        command.args([
            "--immediate=60",
            "--no-kill",
            "--kill-on-bad-exit=0",
            "--wait=0",
        ]);
        command.args(match kind {
            StepKind::Piped => Some("--unbuffered"),
            StepKind::Terminal => Some("--pty"),
            StepKind::Detached | StepKind::Mpi(_) => None,
        });
        command
    }

    fn export_variables(&self, words: &mut [OsString], variables: &[Variable]) -> Option<Variable> {
        exports::pass_on(words, variables)
    }
}

fn without_component(id: &str) -> &str {
    id.split_once('+').map_or(id, |(whole, _)| whole)
}

/// Linux takes 128 KiB in one argument, which the names of 10,000 hosts can pass.
fn node_list(hosts: &[&str]) -> String {
    let stem = |host: &str| host.trim_end_matches(|c: char| c.is_ascii_digit()).len();
    let is_alike =
        |a: &&str, b: &&str| a[..stem(a)] == b[..stem(b)] && stem(a) < a.len() && stem(b) < b.len();
    let groups = hosts.chunk_by(is_alike).map(|group| match group {
        [host] => (*host).to_owned(),
        _ => {
            let length = stem(group[0]);
            let numbers = Vec::from_iter(group.iter().map(|host| &host[length..]));
            format!("{}[{}]", &group[0][..length], numbers.join(","))
        }
    });
    Vec::from_iter(groups).join(",")
}

/// None where there is no srun.
fn version() -> Option<(u32, u32)> {
    static VERSION: LazyLock<Option<(u32, u32)>> =
        LazyLock::new(|| parse_version(&ask("srun", &["--version"]).ok()?));
    *VERSION
}

/// The year and month of the release, from what `srun --version` prints.
pub fn parse_version(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.split_whitespace().nth(1)?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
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
    let Ok((output, errors)) = texts.recv_timeout(ANSWER_TIMEOUT) else {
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
        let read = |text| Slurm.parse_job(text).ok().map(|job| (job.id, job.step));
        assert_eq!(read(" 7_3.2\r\n"), Some(("7_3".into(), Some("2".into()))));
        assert_eq!(read("7+1.02+1"), Some(("7".into(), Some("2".into()))));
        assert_eq!(read("7.Batch"), Some(("7".into(), None)));
        for text in ["", "-7", "7;x", "7_", "7.x", "7,8"] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn a_node_list_names_each_stem_once() {
        assert_eq!(
            node_list(&["a", "n", "n01", "n10", "x1"]),
            "a,n,n[01,10],x1"
        );
    }
}
