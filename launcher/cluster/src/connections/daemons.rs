//! One link for many hosts, whose `whyhang-mpi` daemons merge over MPI.

use anyhow::{Context, Result, anyhow, bail};
use crossbeam_channel::unbounded;
use whyhang_analysis::wording::gaps::host::launch_failure;
use whyhang_protocol::link::HOSTS_PER_TIMEOUT;

use super::launch_method::LaunchMethod;
use super::pool::{AgentPool, DAEMONS as NAME};
use super::program::Program;
use super::transport::{AgentId, AttemptReporter};
use crate::hosts;
use crate::process::find_program;
use crate::process::tool::tool;
use crate::schedulers::StepKind;

/// The daemons' program: beside this one, or on the `PATH`.
pub fn find_daemon_program() -> Result<Program> {
    let beside = Program::own()?.path.with_file_name(NAME);
    let found = Some(beside).filter(|path| path.is_file());
    let found = found.or_else(|| find_program(NAME)).context(
        "--transport mpi needs whyhang-mpi; install whyhang with `--features mpi`, \
         with the job's mpicc on the PATH",
    )?;
    let found = std::path::absolute(found)?;
    Ok(Program::at(found.clone(), &found)?)
}

impl AgentPool {
    /// Returns the one agent that stands for all other hosts, if there are any.
    pub fn connect_over_mpi<'a>(
        &mut self,
        hosts: impl IntoIterator<Item = &'a String>,
        methods: &[LaunchMethod],
    ) -> Result<Option<AgentId>> {
        let others = hosts
            .into_iter()
            .filter(|host| !self.is_here(host) && hosts::is_name(host));
        let names = Vec::from_iter(others.map(String::as_str));
        if names.is_empty() {
            return Ok(None);
        }
        let (daemon, agent) = (find_daemon_program()?, Program::own()?);
        let interface = tool(&daemon.path).arg("--pmi").output()?;
        if !interface.status.success() {
            bail!("{}", String::from_utf8_lossy(&interface.stderr).trim());
        }
        let interface = String::from_utf8_lossy(&interface.stdout);
        let kind = StepKind::Mpi(interface.trim());
        let command = methods
            .iter()
            .find_map(|method| method.for_all(&names, kind));
        let mut command = command.context("neither srun nor the job's mpirun can be used")?;
        command.args(daemon.if_same());
        command.args(agent.if_same().map(|word| {
            let mut option = std::ffi::OsString::from("--agent=");
            option.push(word);
            option
        }));
        command.arg(format!("--hosts={}", names.len()));
        command.arg(format!("--timeout={}", self.timeout.as_secs()));

        tracing::debug!(hosts = names.len(), "starting the MPI daemons");
        let (attempt, (sender, results)) = (0, unbounded());
        let reporter = AttemptReporter {
            attempt,
            results: sender.clone(),
            events: self.event_sender.clone(),
        };
        self.transport.start_calling_back(command, reporter)?;
        let timeout = self.timeout * (names.len() as u32).div_ceil(HOSTS_PER_TIMEOUT);
        let result = match self.clock.receive(&results, self.clock.now() + timeout) {
            Some((_, Ok(mut link))) => {
                let id = link.id;
                link.identity.machine = NAME.to_owned();
                self.admit(link, NAME, None, self.timeout);
                self.hosts
                    .extend(names.iter().map(|&name| (name.to_owned(), Ok(id))));
                Ok(Some(id))
            }
            Some((_, Err(failure))) => Err(anyhow!(launch_failure(&failure))),
            None => Err(anyhow!("they did not all start in time")),
        };
        self.transport.finish_attempt(attempt, result.is_ok());
        result
    }
}
