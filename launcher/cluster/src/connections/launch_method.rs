//! The commands that start a program on other hosts.

use std::process::Command;

use whyhang_agent::TOOL_VARIABLE;
use whyhang_protocol::secure::KEY_VARIABLE;

use super::mpirun::Mpirun;
use crate::process::tool::tool;
use crate::schedulers::{Allocation, StepKind, Steps};

#[derive(Clone)]
pub enum LaunchMethod {
    /// One step for all hosts, in the scheduler's job with this id.
    SharedStep(&'static dyn Steps, String),
    /// A step for each host, so that one that is down holds up no other.
    StepPerHost(&'static dyn Steps, String),
    /// ssh, or what stands in for it.
    RemoteShell(Vec<String>),
    Mpirun(Box<Mpirun>),
}

impl LaunchMethod {
    /// In the order in which they are to be tried. `lasting` agents stay while the job starts
    /// further steps.
    pub fn choose(
        rsh: Option<&[String]>,
        allocation: Option<&Allocation>,
        mpirun: Option<Mpirun>,
        lasting: bool,
    ) -> Vec<Self> {
        if let Some(rsh) = rsh {
            return vec![Self::RemoteShell(rsh.to_vec())];
        }
        let mut methods = Vec::new();
        let steps = allocation.and_then(|it| Some((it.scheduler.steps()?, &it.ids)));
        if let Some((scheduler, ids)) = steps
            && scheduler.can_start_steps(lasting)
        {
            if let [id] = &ids[..] {
                methods.push(Self::SharedStep(scheduler, id.clone()));
            }
            methods.extend(
                ids.iter()
                    .map(|id| Self::StepPerHost(scheduler, id.clone())),
            );
        }
        let ssh = || Vec::from(["ssh", "-xT", "-oBatchMode=yes"].map(String::from));
        let shell = mpirun.as_ref().and_then(Mpirun::shell).unwrap_or_else(ssh);
        methods.push(Self::RemoteShell(shell));
        let mpirun = mpirun.filter(|_| steps.is_none());
        methods.extend(mpirun.map(Box::new).map(Self::Mpirun));
        methods
    }

    /// The start of a command for a task on each of `hosts`, if this method has one.
    pub fn for_all(&self, hosts: &[&str], kind: StepKind) -> Option<Command> {
        match self {
            Self::SharedStep(scheduler, job) => Some(scheduler.step_command(job, hosts, kind)),
            Self::Mpirun(mpirun) => {
                Some(mpirun.for_each_host(hosts, &[KEY_VARIABLE, TOOL_VARIABLE]))
            }
            Self::StepPerHost(..) | Self::RemoteShell(_) => None,
        }
    }

    /// A command whose input and output are those of `script` on `host`, if this method has one.
    /// The script must have no single quote, and nothing that csh would read in quotes.
    pub fn for_one(&self, host: &str, script: &str) -> Option<Command> {
        let mut command;
        match self {
            Self::StepPerHost(scheduler, job) => {
                command = scheduler.step_command(job, &[host], StepKind::Piped);
                command.args(["/bin/sh", "-c", script]);
            }
            Self::RemoteShell(words) => {
                command = tool(words.first()?);
                command.args(&words[1..]).arg(host);
                command.arg(format!("exec /bin/sh -c '{script}'"));
            }
            Self::SharedStep(..) | Self::Mpirun(_) => return None,
        }
        Some(command)
    }

    /// A command that runs `words` on `host` for the user to talk to, if this method has one.
    pub fn for_user(&self, host: &str, words: &[&str], has_terminal: bool) -> Option<Command> {
        let mut command;
        match self {
            Self::SharedStep(scheduler, job) | Self::StepPerHost(scheduler, job) => {
                let kind = if has_terminal {
                    StepKind::Terminal
                } else {
                    StepKind::Piped
                };
                command = scheduler.step_command(job, &[host], kind);
                command.args(words);
            }
            Self::RemoteShell(shell) => {
                command = tool(shell.first()?);
                command.args(&shell[1..]);
                command.args((has_terminal && shell[0].ends_with("ssh")).then_some("-tt"));
                command
                    .arg(host)
                    .arg(shlex::try_join(words.iter().copied()).ok()?);
            }
            Self::Mpirun(_) => return None,
        }
        Some(command)
    }

    /// Whether one command starts the agents of all hosts.
    pub fn is_for_all(&self) -> bool {
        matches!(self, Self::SharedStep(..) | Self::Mpirun(_))
    }
}
