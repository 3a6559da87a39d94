//! `whyhang attach`.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::{Args, ValueEnum};
use whyhang::session::collect::Collector;
use whyhang::session::collect::JobSelector;
use whyhang_model::Pid;
use whyhang_protocol::JobChoice;

use super::console::ProgressConsole;
use super::options::{HostArgs, SamplingArgs, SchedulerArgs, pid, pid_list};
use super::output::{Output, ReportOptions, Stream};

#[derive(Args)]
pub struct AttachArgs {
    /// The pid of mpirun, mpiexec or any rank [default: your only job on this host, or else in
    /// the scheduler]
    #[arg(value_parser = pid, conflicts_with_all = ["job", "slurm"])]
    pub pid: Option<Pid>,
    /// Look at exactly these processes, MPI or not
    #[arg(long, value_name = "A,B,..", num_args = 1.., value_parser = pid_list, conflicts_with_all = ["pid", "hosts", "job", "slurm"])]
    pids: Vec<Vec<Pid>>,
    #[command(flatten)]
    pub scheduled: SchedulerArgs,
    /// How the results of other hosts are gathered
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub transport: Transport,
    #[command(flatten)]
    pub hosts: HostArgs,
    #[command(flatten)]
    pub sampling: SamplingArgs,
    #[command(flatten)]
    pub report: ReportOptions,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Transport {
    /// A link to each host
    #[default]
    Direct,
    /// The hosts merge them over MPI, with the program whyhang-mpi
    Mpi,
}

impl AttachArgs {
    fn job(&self) -> JobSelector {
        let local = JobSelector::Local(match self.pid {
            Some(pid) => JobChoice::Of(pid),
            None if self.pids.is_empty() => JobChoice::Only,
            None => JobChoice::Processes(self.pids.concat()),
        });
        self.scheduled.job().map_or(local, JobSelector::Scheduled)
    }
}

pub fn attach(args: &AttachArgs) -> Result<ExitCode> {
    let output = Output::new(&args.report, args.sampling.save.as_deref(), Stream::Out)?;
    // It is dropped last, so that the report need not wait for the agents' exit.
    let mut collector =
        Collector::for_attach(args.hosts.options(), Arc::new(ProgressConsole::new()));
    if args.transport == Transport::Mpi {
        collector.merge_over_mpi()?;
    }
    let (plan, may_extend) = (args.sampling.plan(&args.report), !args.sampling.is_fixed());
    output.deliver(&collector.attach(&args.job(), &plan, may_extend)?)?;
    Ok(ExitCode::SUCCESS)
}
