//! The options that several commands share, and the parsers of their values.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::TypedValueParser;
use whyhang::session::collect::HostOptions;
use whyhang_cluster::hosts;
use whyhang_cluster::hosts::Hosts;
use whyhang_cluster::schedulers::slurm::Slurm;
use whyhang_cluster::schedulers::{JobId, Scheduler};
use whyhang_model::check::ForcedMatch;
use whyhang_model::{Pid, Rank, Sampling, printable};
use whyhang_protocol::{GpuChoice, SamplePlan, SampleRound};

use super::output::ReportOptions;

#[derive(Args)]
pub struct SchedulerArgs {
    /// This job of Slurm, Flux, PBS, LSF or Grid Engine, or one of its steps
    #[arg(long, value_name = "ID")]
    job: Option<JobId>,
    /// The same, but only Slurm is asked
    #[arg(long, value_name = "JOB[.STEP]", value_parser = slurm_job, conflicts_with = "job")]
    slurm: Option<JobId>,
}

impl SchedulerArgs {
    pub fn job(&self) -> Option<JobId> {
        self.job.clone().or_else(|| self.slurm.clone())
    }
}

#[derive(Args)]
pub struct HostArgs {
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

#[derive(Args, Clone)]
pub struct MatchOrderArgs {
    /// Force these matches of wildcard receives, as `whyhang check` prints them: 0:1:2,3:14:0
    #[arg(long, value_name = "ORDER", value_parser = match_order)]
    match_order: Option<MatchOrder>,
}

#[derive(Clone)]
struct MatchOrder(Vec<ForcedMatch>);

impl MatchOrderArgs {
    pub fn matches(&self) -> Vec<ForcedMatch> {
        self.match_order.clone().map_or(Vec::new(), |order| order.0)
    }
}

#[derive(Args)]
pub struct SamplingArgs {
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

impl HostArgs {
    pub fn options(&self) -> HostOptions {
        HostOptions {
            hosts: self.hosts.clone(),
            rsh: self.rsh.clone().map(|words| words.0),
            timeout: self.host_timeout,
        }
    }
}

impl SamplingArgs {
    /// Whether the user has said how long to sample.
    pub fn is_fixed(&self) -> bool {
        self.samples.is_some() || self.interval.is_some()
    }

    pub fn plan(&self, report: &ReportOptions) -> SamplePlan {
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
            with_values: !report.no_values,
            query: None,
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

fn slurm_job(text: &str) -> Result<JobId, String> {
    Slurm.parse_job(text).map(JobId::from)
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
pub fn pid_list(text: &str) -> Result<Vec<Pid>, String> {
    let items = text.split(|c: char| c == ',' || c.is_whitespace());
    let pids = items.filter(|item| !item.is_empty()).map(pid);
    match pids.collect::<Result<Vec<_>, _>>()? {
        pids if pids.is_empty() => Err("the list is empty; write it like 4711,4712".to_owned()),
        pids => Ok(pids),
    }
}

pub fn seconds(text: &str) -> Result<Duration, String> {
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
pub fn timeout(text: &str) -> Result<Duration, String> {
    let advice = "leave the option out for no limit";
    (Some(seconds(text)?).filter(|limit| !limit.is_zero())).ok_or(advice.to_owned())
}

fn match_order(text: &str) -> Result<MatchOrder, String> {
    let advice = "write each as RANK:NUMBER:SOURCE, with commas between them, such as 0:1:2,0:2:1";
    let matches = whyhang_trace::match_order::parse(text).map(|item| match item {
        Ok(it) => Ok(ForcedMatch {
            rank: Rank(it.rank),
            ordinal: it.ordinal,
            source: Rank(it.source),
        }),
        Err(item) => Err(format!("{item:?} is no match; {advice}")),
    });
    match matches.collect::<Result<Vec<_>, _>>()? {
        matches if matches.is_empty() => Err(format!("it names no match; {advice}")),
        matches => Ok(MatchOrder(matches)),
    }
}

/// In bytes. K, M, G and T are powers of 1024, as for `du`, and B or iB may follow.
pub fn size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    let number = lower.trim_end_matches(char::is_alphabetic);
    let unit = lower[number.len()..]
        .trim_end_matches('b')
        .trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"].iter().position(|&it| it == unit);
    let bytes = (number.trim().parse::<f64>().ok().zip(power))
        .map(|(number, power)| (number * 1024f64.powi(power as i32)) as u64);
    let advice = "give a size of at least 64K, such as 500M or 2G";
    bytes
        .filter(|&bytes| bytes >= 64 << 10)
        .ok_or(advice.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for text in ["1536M", "1.5g", " 1.5 GiB", "1536MB", "1610612736"] {
            assert_eq!(size(text), Ok(3 << 29), "{text}");
        }
        for text in ["500", "-1G", "1,5G", "2X", "G", "nan"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
