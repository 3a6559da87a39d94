//! One link for many hosts, whose `whyhang-mpi` daemons merge over MPI.

use anyhow::{Context, Result, bail};
use crossbeam_channel::unbounded;
use whyhang_protocol::link::HOSTS_PER_TIMEOUT;

use super::connect::News;
use super::program::Program;
use super::{AgentId, Fleet};
use crate::connections::launch_method::{Way, tool};
use crate::hosts;
use crate::session::job::command;

const NAME: &str = "whyhang-mpi";

/// The daemons' program: beside this one, or on the `PATH`.
pub fn program() -> Result<Program> {
    let beside = Program::own()?.path.with_file_name(NAME);
    let found = Some(beside).filter(|path| path.is_file());
    let found = found.or_else(|| command::program(&NAME.into())).context(
        "--transport mpi needs whyhang-mpi; install whyhang with `--features mpi`, \
         with the job's mpicc on the PATH",
    )?;
    let found = std::path::absolute(found)?;
    Ok(Program::at(found.clone(), &found)?)
}

impl Fleet {
    pub fn check_daemons() -> Result<()> {
        program().map(drop)
    }

    pub fn reach_over_mpi<'a>(
        &mut self,
        hosts: impl IntoIterator<Item = &'a String>,
        ways: &[Way],
    ) -> Result<Option<AgentId>> {
        let others = hosts
            .into_iter()
            .filter(|host| !self.is_here(host) && hosts::is_name(host));
        let names = Vec::from_iter(others.map(String::as_str));
        if names.is_empty() {
            return Ok(None);
        }
        let (daemon, agent) = (program()?, Program::own()?);
        let plugin = tool(&daemon.path).arg("--slurm-plugin").output()?;
        if !plugin.status.success() {
            bail!("{}", String::from_utf8_lossy(&plugin.stderr).trim());
        }
        let plugin = String::from_utf8_lossy(&plugin.stdout);
        let command = ways
            .iter()
            .find_map(|way| way.for_all(&names, plugin.trim()));
        let mut command = command.context("neither srun nor the job's mpirun can be used")?;
        command.args(daemon.if_same());
        command.args(agent.if_same().map(|word| {
            let mut option = std::ffi::OsString::from("--agent=");
            option.push(word);
            option
        }));
        command.arg(format!("--hosts={}", names.len()));

        let (sender, news) = unbounded();
        let (mut child, _port) = self.start_callers(command, (0, sender))?;
        let limit = self.patience * (names.len() as u32).div_ceil(HOSTS_PER_TIMEOUT);
        let result = match news.recv_timeout(limit) {
            Ok((_, News::Arrived(mut arrival))) => {
                let id = arrival.id;
                arrival.identity.machine = NAME.to_owned();
                self.admit(arrival, NAME, self.patience);
                self.hosts
                    .extend(names.iter().map(|&name| (name.to_owned(), Ok(id))));
                Ok(Some(id))
            }
            Ok((_, News::Failed(why))) => Err(anyhow::anyhow!(why)),
            Err(_) => Err(anyhow::anyhow!("they did not all start in time")),
        };
        if result.is_err() {
            child.stop();
        }
        self.children.push(child);
        result
    }
}
