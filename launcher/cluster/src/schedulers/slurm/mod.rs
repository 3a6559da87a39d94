//! Slurm, through `squeue`, `sattach` and `srun`.

mod exports;

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::OsString;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use whyhang_agent::schedulers::slurm::{CLUSTERS_VARIABLE, INFO, JOB_VARIABLE};
use whyhang_agent::schedulers::{SchedulerInfo, parse_number};
use whyhang_analysis::wording::gaps::host::short_list;
use whyhang_model::printable;
use whyhang_protocol::{HostRanks, SchedulerJob};

use super::ask::ask;
use super::{Allocation, ListedJob, Scheduler, StepKind, Steps, listing};
use crate::hosts::{self, Hosts};
use crate::process::tool::tool;
use crate::process::variables::Variable;

/// Before this version, even an overlapping step keeps its processors from the job's later steps.
pub const SHARES_STEPS: (u32, u32) = (22, 5);
const HAS_NO_VNI: (u32, u32) = (23, 2);

pub struct Slurm;

impl Scheduler for Slurm {
    fn info(&self) -> &'static SchedulerInfo {
        &INFO
    }

    fn programs(&self) -> &'static [&'static str] {
        &["squeue"]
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
            number => Some(parse_number(without_component(number)).ok_or(advice)?),
        };
        let job = INFO.job(without_component(job).to_owned(), step);
        is_job.then_some(job).ok_or(advice.to_owned())
    }

    fn step_id(&self, job: &str, step: &str) -> String {
        format!("{job}.{step}")
    }

    fn allocation(&'static self, job: &str) -> Result<Allocation> {
        let unknown = || format!("Slurm does not show job {job}; `squeue --me` lists yours");
        let jobs = format!("--jobs={job}");
        let text = squeue(&["--format=%A|%i|%U|%T|%N", &jobs]).with_context(unknown)?;
        let mut rows = Vec::from_iter(listing::rows::<5>(&text));
        // A task of an array has an id of its own, which for one of them is the array's too.
        let is_own = env::var(JOB_VARIABLE).is_ok_and(|own| own == job);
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
        let ids = rows.iter().map(|row| parse_number(row[0]));
        Ok(Allocation {
            scheduler: self,
            name: without_component(name).to_owned(),
            ids: ids.collect::<Option<_>>().with_context(unknown)?,
            hosts: hosts::parse(&Vec::from_iter(rows.iter().map(|row| row[4])).join(","))?,
        })
    }

    fn running_jobs(&self) -> Result<Vec<ListedJob>> {
        let user = format!("--user={}", nix::unistd::geteuid());
        let options = ["--noheader", "--format=%i|%N|%j", "--states=RUNNING", &user];
        let mut jobs = BTreeMap::new();
        for [id, nodes, name] in listing::rows(&ask("squeue", &options)?) {
            // The components of a heterogeneous job have the same id.
            let Ok(SchedulerJob { id, .. }) = self.parse_job(id) else {
                continue;
            };
            let job = jobs.entry(id.clone()).or_insert_with(|| ListedJob {
                id,
                name: name.to_owned(),
                is_running: true,
                ..ListedJob::default()
            });
            job.hosts.extend(hosts::parse(nodes)?);
        }
        Ok(jobs.into_values().collect())
    }

    fn processors(&self) -> BTreeSet<String> {
        let nodes = ask("scontrol", &["--oneliner", "show", "nodes"]).unwrap_or_default();
        // A node that has never been up has no such field.
        let of_node = |line: &str| Some(line.split(' ').nth(1)?.strip_prefix("Arch=")?.to_owned());
        nodes.lines().filter_map(of_node).collect()
    }

    fn steps(&'static self) -> Option<&'static dyn Steps> {
        Some(self)
    }
}

impl Steps for Slurm {
    fn step_hosts(&self, Allocation { name, ids, .. }: &Allocation, step: &str) -> Result<Hosts> {
        let wanted = format!("--steps={}.{step}", ids[0]);
        let nodes = hosts::parse(&squeue(&["--format=%N", &wanted])?)?;
        ensure!(
            !nodes.is_empty(),
            "job {name} has no step {step}; `squeue --steps --jobs {name}` lists its steps"
        );
        Ok(nodes)
    }

    fn step_tasks(&self, job: &str, step: &str) -> Option<HostRanks> {
        // sattach knows only the local cluster, where another job may have this id.
        let asked = env::var_os(CLUSTERS_VARIABLE);
        (asked.is_none() || asked == env::var_os("SLURM_CLUSTER_NAME")).then_some(())?;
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
        if !matches!(kind, StepKind::Mpi(_)) && can_spare_nics() {
            command.arg("--network=no_vni");
        }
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

/// With `SLURM_CLUSTERS`, each cluster's rows have a heading, even under `--noheader`.
fn squeue(arguments: &[&str]) -> Result<String> {
    rows_of_one_cluster(&ask("squeue", &[&["--noheader"], arguments].concat())?)
}

fn rows_of_one_cluster(text: &str) -> Result<String> {
    let (mut cluster, mut clusters, mut rows) = ("", BTreeSet::new(), String::new());
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        match line.strip_prefix("CLUSTER: ") {
            Some(name) => cluster = name,
            None => {
                clusters.insert(printable(cluster));
                rows.extend([line, "\n"]);
            }
        }
    }
    ensure!(
        clusters.len() <= 1,
        "the clusters {} each have such a job; set {CLUSTERS_VARIABLE} to one of them",
        short_list(clusters.iter())
    );
    Ok(rows)
}

/// On a Slingshot network, a step with a virtual network takes resources of each NIC, which
/// suffice for only a few steps. Other switch plugins and older releases may refuse the option.
fn can_spare_nics() -> bool {
    static CAN: LazyLock<bool> = LazyLock::new(|| {
        let is_slingshot =
            |line: &str| line.starts_with("SwitchType") && line.contains("hpe_slingshot");
        version() >= Some(HAS_NO_VNI)
            && ask("scontrol", &["show", "config"]).is_ok_and(|text| text.lines().any(is_slingshot))
    });
    *CAN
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
    fn a_clusters_heading_is_no_row_and_two_clusters_are_no_job() {
        let rows = rows_of_one_cluster("CLUSTER: a\n\nCLUSTER: b\nn[1-2]\n");
        assert_eq!(rows.unwrap(), "n[1-2]\n");
        let error = rows_of_one_cluster("CLUSTER: a\nm1\n\nCLUSTER: b\nn1\n").unwrap_err();
        assert!(error.to_string().contains("a, b"), "{error}");
    }

    #[test]
    fn a_node_list_names_each_stem_once() {
        assert_eq!(
            node_list(&["a", "n", "n01", "n10", "x1"]),
            "a,n,n[01,10],x1"
        );
    }
}
