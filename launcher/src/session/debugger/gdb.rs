//! Handing one rank to a real gdb, and taking it back.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use whyhang_analysis::wording::refusals;
use whyhang_model::debug::{Action, Fact};
use whyhang_model::{Pid, Rank, RankSet};

use super::DebugSession;
use super::waiting::SignalRequest;
use whyhang_cluster::process::tool::interactive_tool;

impl DebugSession {
    pub(super) fn lend_to_gdb(&mut self, rank: Rank, arguments: &[String]) -> Result<()> {
        let own = RankSet::from(rank);
        ensure!(
            self.living().contains(rank),
            "Rank {rank} is not under the debugger. `info inferiors` lists those that are."
        );
        let mut facts = self.ask(&own, &Action::Lend).0.into_keys();
        let pid = match facts.next() {
            Some(Fact::Process { pid, .. }) => pid,
            Some(Fact::Refused(why)) => bail!(refusals::refusal(&why)),
            _ => bail!("Rank {rank} has gone. Choose another."),
        };
        self.say(&format!("gdb has rank {rank}; its `quit` leads back here."));
        if let Some(Fact::Note(note)) = facts.next() {
            self.say(&refusals::note(&note));
        }
        let result = self.run_gdb(&own, pid, arguments);
        self.ask(&own, &Action::Reclaim);
        self.wait_for(&own).and(result)
    }

    fn run_gdb(&mut self, rank: &RankSet, pid: Pid, arguments: &[String]) -> Result<()> {
        // The signal that keeps the rank stopped while nobody traces it is not the user's concern.
        let quiet = "handle SIGSTOP nostop noprint nopass";
        let start = ["gdb", "-q", "-iex", quiet, "-p", &pid.to_string()].map(String::from);
        let words = Vec::from_iter(start.iter().chain(arguments).map(String::as_str));
        let (pool, agent) = (&self.collector.pool, self.agents_of(rank)[0]);
        let mut command = match pool.launch_method(agent) {
            Some(method) => (method.for_user(pool.name(agent), &words, io::stdin().is_terminal()))
                .with_context(|| {
                    let host = pool.name(agent);
                    format!("No terminal can be had on {host}. Start whyhang with --rsh.")
                })?,
            None => interactive_tool(&words),
        };
        let name = command.get_program().display().to_string();
        let mut gdb = (command.spawn())
            .with_context(|| format!("Cannot start {name}. Install it, or add it to your PATH"))?;
        loop {
            if let Some(status) = gdb.try_wait()? {
                ensure!(
                    status.success(),
                    "{name} has failed ({status}). See its words above."
                );
                return Ok(());
            }
            // Ctrl-C is gdb's. On SIGTERM it detaches and ends.
            if self.idle(Instant::now() + Duration::from_secs(1)) == Some(SignalRequest::End) {
                let _ = kill(nix::unistd::Pid::from_raw(gdb.id() as i32), Signal::SIGTERM);
            }
        }
    }
}
