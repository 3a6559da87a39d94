//! The command line.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::TypedValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
use whyhang_agent::uplink::Route;
use whyhang_model::{Pid, Sampling, printable};
use whyhang_protocol::{GpuChoice, JobChoice, SamplePlan, SampleRound};

use crate::commands::output::ReportOptions;
use crate::commands::report::Report;
use crate::hosts;
use crate::hosts::Hosts;
use crate::schedulers::slurm::JobId;

/// Says which ranks of a hung MPI job are at fault, and at which line.
#[derive(Parser)]
#[command(name = "whyhang", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Report on a job that is running, and leave it as it was
    Attach(Attach),
    /// Start a job, and report when it deadlocks, stalls or crashes
    Run(Run),
    /// Stop, step and inspect all ranks of a job at one prompt
    Debug(crate::commands::debug::options::Debug),
    /// Report from a saved snapshot, or from core files
    Report(Report),
    /// Check what works on this machine
    Doctor(crate::commands::doctor::Doctor),
    /// Write the man pages and the shell completions
    #[command(hide = true)]
    Manual(crate::commands::manual::Manual),
    /// Serve a launcher
    #[command(hide = true)]
    Agent(Agent),
    /// Run MPI queue libraries for an agent
    #[command(hide = true)]
    QueueHost,
    /// Run AMD's debugger library for an agent
    #[command(hide = true)]
    GpuTracer,
    /// Clean up after a debugging agent that dies
    #[command(hide = true)]
    Guard,
}

#[derive(Args)]
pub struct Attach {
    /// The pid of mpirun, mpiexec or any rank [default: your only job]
    #[arg(value_parser = pid)]
    pub pid: Option<Pid>,
    /// Look at exactly these processes, MPI or not
    #[arg(long, value_name = "A,B,..", num_args = 1.., value_parser = pid_list, conflicts_with_all = ["pid", "hosts"])]
    pids: Vec<Vec<Pid>>,
    /// Look at this Slurm job, or at one of its steps
    #[arg(long, value_name = "JOB[.STEP]", value_parser = JobId::parse, conflicts_with_all = ["pid", "pids"])]
    pub slurm: Option<JobId>,
    /// How the results of other hosts are gathered
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub transport: Transport,
    #[command(flatten)]
    pub hosts: HostOptions,
    #[command(flatten)]
    pub look: LookOptions,
    #[command(flatten)]
    pub report: ReportOptions,
}

#[derive(Args)]
pub struct Run {
    /// After this long, report, end the job and exit with status 124
    #[arg(long, value_name = "SECONDS", value_parser = timeout)]
    pub timeout: Option<Duration>,
    /// After this long without MPI progress, report once and go on watching
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    pub stall_after: Duration,
    /// End a deadlocked job only once nothing has changed for this long after the report
    /// [default: a twentieth of the job's age, up to 300; at least 15 with further threads]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, conflicts_with_all = ["keep", "no_recorder"])]
    pub grace: Option<Duration>,
    /// On a deadlock, report and leave the job for a debugger
    #[arg(long)]
    pub keep: bool,
    /// Make standard sends synchronous and collectives synchronising, to expose latent deadlocks
    #[arg(long)]
    pub strict: bool,
    /// Preload nothing into the ranks; then only stalls, --timeout and signals bring a report
    #[arg(long, conflicts_with_all = ["strict", "keep"])]
    pub no_recorder: bool,
    #[command(flatten)]
    pub hosts: HostOptions,
    #[command(flatten)]
    pub look: LookOptions,
    #[command(flatten)]
    pub report: ReportOptions,
    /// The job's own command line, such as: mpirun -n 4 ./app
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Agent {
    #[arg(long)]
    piped: bool,
    #[arg(long, value_delimiter = ',')]
    call: Vec<SocketAddr>,
}

#[derive(Args, Clone)]
pub struct HostOptions {
    /// The job's hosts, where whyhang cannot find them: n1,n2 or n[01-16] or a host file
    #[arg(long, value_name = "LIST|FILE", value_parser = host_list)]
    pub hosts: Option<Hosts>,
    /// Reach other hosts only with this command, called as ssh is
    #[arg(long, value_name = "COMMAND", value_parser = words)]
    pub rsh: Option<Words>,
    /// Give up a host that does not answer for this long
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = host_timeout)]
    pub host_timeout: Duration,
}

#[derive(Clone)]
pub struct Words(pub Vec<String>);

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Transport {
    /// A link to each host
    #[default]
    Direct,
    /// The hosts merge them over MPI, with the program whyhang-mpi
    Mpi,
}

#[derive(Args)]
pub struct LookOptions {
    /// How many samples to compare, up to 100 [default: 4; without this option and --interval,
    /// attach goes on for up to 10 s while an awaited rank is working]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100))]
    samples: Option<u32>,
    /// How long the job runs between two samples [default: 0.2]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    interval: Option<Duration>,
    /// Read message queues with this library, not the one that the ranks name
    #[arg(long, value_name = "FILE", value_parser = library_parser())]
    pub queue_library: Option<OsString>,
    /// Also read the waves on the ranks' GPUs
    #[arg(long)]
    pub gpu: bool,
    /// Also write a snapshot for `whyhang report`
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
}

impl Attach {
    pub fn choice(&self) -> JobChoice {
        match self.pid {
            Some(pid) => JobChoice::Of(pid),
            None if self.pids.is_empty() => JobChoice::Only,
            None => JobChoice::Processes(self.pids.concat()),
        }
    }
}

impl Run {
    pub fn with_defaults(command: &[OsString], hosts: &HostOptions) -> Self {
        let Command::Run(defaults) = Cli::parse_from(["whyhang", "run", "job"]).command else {
            unreachable!("that is the command line of `run`")
        };
        Self {
            command: command.to_vec(),
            hosts: hosts.clone(),
            ..defaults
        }
    }
}

impl Agent {
    pub fn route(self) -> Route {
        match self.piped {
            true => Route::Piped,
            false if self.call.is_empty() => Route::Local,
            false => Route::CallBack(self.call),
        }
    }
}

impl LookOptions {
    /// Whether the user has said how long to look.
    pub fn is_fixed(&self) -> bool {
        self.samples.is_some() || self.interval.is_some()
    }

    pub fn plan(&self) -> SamplePlan {
        SamplePlan {
            sampling: Sampling {
                samples: self.samples.unwrap_or(4),
                interval: self.interval.unwrap_or(Duration::from_millis(200)),
            },
            queue_library: self.queue_library.clone(),
            gpus: if self.gpu {
                GpuChoice::All
            } else {
                GpuChoice::None
            },
            round: SampleRound::Only,
            brief: false,
        }
    }
}

pub fn library_parser() -> impl TypedValueParser<Value = OsString> {
    clap::builder::PathBufValueParser::new().try_map(library)
}

/// A bare name that is not a file here is looked for on the ranks' search path.
fn library(path: PathBuf) -> std::io::Result<OsString> {
    match path.components().count() > 1 || path.exists() {
        true => std::path::absolute(path).map(OsString::from),
        false => Ok(path.into()),
    }
}

fn host_list(text: &str) -> Result<Hosts, String> {
    let hosts = hosts::of_argument(text);
    let hosts = hosts.map_err(|error| printable(&format!("{error:#}")))?;
    (Some(hosts).filter(|hosts| !hosts.is_empty()))
        .ok_or("it names no host; write it like n1,n2".to_owned())
}

fn words(text: &str) -> Result<Words, String> {
    let words = shlex::split(text.trim()).filter(|words| !words.is_empty());
    (words.map(Words))
        .ok_or("give a command, such as \"ssh -p 2222\", with its quotes closed".to_owned())
}

fn host_timeout(text: &str) -> Result<Duration, String> {
    let advice = "give at least 1 second: agents speak once a second";
    (Some(seconds(text)?).filter(|limit| limit.as_secs() > 0)).ok_or(advice.to_owned())
}

pub fn pid(text: &str) -> Result<Pid, String> {
    let number = text.trim().parse().ok().filter(|&number| number > 0);
    (number.map(Pid)).ok_or_else(|| format!("{text:?} is not a process id; `ps` lists them"))
}

/// Takes commas, and the spaces and line ends that `pidof` and `pgrep` print.
fn pid_list(text: &str) -> Result<Vec<Pid>, String> {
    let items = text.split(|c: char| c == ',' || c.is_whitespace());
    let pids = items.filter(|item| !item.is_empty()).map(pid);
    match pids.collect::<Result<Vec<_>, _>>()? {
        pids if pids.is_empty() => Err("the list is empty; write it like 4711,4712".to_owned()),
        pids => Ok(pids),
    }
}

fn seconds(text: &str) -> Result<Duration, String> {
    const YEAR: f64 = 365.0 * 86_400.0;
    let value = text
        .trim()
        .parse()
        .ok()
        .filter(|n| (0.0..=YEAR).contains(n));
    let advice = "give a number of seconds up to a year, such as 90 or 0.5";
    value.map(Duration::from_secs_f64).ok_or(advice.to_owned())
}

/// Other tools read 0 as no limit, and nobody wants a job ended at once.
fn timeout(text: &str) -> Result<Duration, String> {
    let advice = "leave the option out for no limit";
    (Some(seconds(text)?).filter(|limit| !limit.is_zero())).ok_or(advice.to_owned())
}
