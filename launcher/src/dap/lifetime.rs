//! How a job comes under the editor, and how it leaves.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;
use whyhang::session::collect::Collector;
use whyhang::session::debugger::command::Command;
use whyhang_model::debug::{Ending, Fact, Facts};

use super::adapter::{Adapter, Phase};
use super::configuration::Configuration;
use super::running::Run;
use super::streams;

#[derive(Deserialize)]
pub struct RestartArguments {
    arguments: Option<Configuration>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DisconnectArguments {
    terminate_debuggee: Option<bool>,
    restart: Option<bool>,
}

impl Adapter {
    pub fn launch(&mut self, configuration: Configuration) -> Result<()> {
        self.check_no_job()?;
        let (options, hosts) = (configuration.run_options()?, configuration.hosts()?);
        self.prepare_start(&configuration)?;
        (self.session).start_over(Collector::for_run(hosts, Arc::new(self.client.clone())));
        let started = self.session.launch(&options.job, false);
        self.take_job(started, configuration)
    }

    pub fn attach(&mut self, mut configuration: Configuration) -> Result<()> {
        self.check_no_job()?;
        let (job, hosts) = (configuration.job_to_join()?, configuration.hosts()?);
        (self.session).start_over(Collector::for_attach(hosts, Arc::new(self.client.clone())));
        configuration.stop_on_entry.get_or_insert(true);
        let joined = self.session.attach(&job);
        self.take_job(joined, configuration)
    }

    pub fn restart(&mut self, RestartArguments { arguments }: RestartArguments) -> Result<()> {
        ensure!(
            self.session.has_launched(),
            "whyhang has not started this job, so it cannot start it again."
        );
        let configuration = arguments.unwrap_or_else(|| self.configuration.clone());
        let options = configuration.run_options()?;
        self.prepare_start(&configuration)?;
        self.session.set_command(options.job);
        self.set_running(Run::of_none());
        let started = self.session.execute(&Command::Restart);
        self.take_job(started, configuration)
    }

    fn check_no_job(&self) -> Result<()> {
        let advice = "There is a job already. Start another debug session for a second one.";
        ensure!(matches!(self.phase, Phase::NoJob), advice);
        Ok(())
    }

    fn prepare_start(&mut self, configuration: &Configuration) -> Result<()> {
        let folder = (self.first_folder).join(configuration.cwd.clone().unwrap_or_default());
        std::env::set_current_dir(&folder)
            .with_context(|| format!(r#"Cannot go to {}; check "cwd""#, folder.display()))?;
        self.heard.borrow_mut().states = Facts::default();
        (self.output.start_keeper()).context("Cannot start a process; check `ulimit -u`")
    }

    fn take_job(&mut self, started: Result<()>, configuration: Configuration) -> Result<()> {
        self.output.flush();
        if started.is_err() {
            // Nobody would see it to its end. But an editor that leaves never costs a job.
            let is_leaving = self.inbox.is_leaving() || self.session.last_signal.is_some();
            self.session.release(false);
            if self.session.has_launched() && !is_leaving {
                self.session.execute(&Command::Kill)?;
            }
            return started;
        }
        self.session.report_changes();
        self.heard.borrow_mut().tell_news(&self.client);
        (self.configuration, self.phase) = (configuration, Phase::Entry);
        self.place_breakpoints();
        Ok(())
    }

    pub fn leave_entry(&mut self) {
        self.phase = Phase::Running(Run::of_none());
        if self.configuration.no_debug == Some(true) {
            self.session.release(false);
        } else if self.configuration.stop_on_entry != Some(true) {
            let _ = self.resume_all();
        }
    }

    pub fn terminate(&mut self) -> Result<()> {
        if self.has_job() {
            self.session.execute(&Command::Kill)?;
        } else if let Phase::NoJob = self.phase {
            self.phase = Phase::Running(Run::of_none());
        }
        Ok(())
    }

    pub fn disconnect(&mut self, arguments: DisconnectArguments) -> Result<()> {
        let is_replaced = arguments.restart == Some(true) && self.session.has_launched();
        if arguments.terminate_debuggee.unwrap_or(is_replaced) {
            self.session.execute(&Command::Kill)?;
        }
        self.session.release(false);
        if self.has_job() {
            self.say_last_words();
        }
        self.phase = Phase::Disconnected;
        Ok(())
    }

    /// A job that was started here has more to say after its ranks have ended.
    pub fn watch_for_end(&mut self) {
        let is_detach = |fact: &Fact| *fact == Fact::Ended(Ending::Detached);
        let was_let_go = self.heard.borrow().states.0.keys().any(is_detach)
            && self.configuration.no_debug != Some(true);
        let goes_on = !self.session.living().is_empty() || (self.session.job_runs() && !was_let_go);
        if !self.has_job() || goes_on {
            return;
        }
        self.say_last_words();
        if let Some(code) = self.exit_code() {
            self.client.event("exited", json!({"exitCode": code}));
        }
        self.client.event("terminated", json!({}));
        self.phase = Phase::Terminated;
    }

    fn say_last_words(&mut self) {
        self.output.flush();
        self.session.report_changes();
        self.heard.borrow_mut().tell_news(&self.client);
        if self.session.job_runs() {
            let file = streams::kept_file();
            let text = format!("The job's further output goes to {}.\n", file.display());
            self.client.output("console", &text);
        }
    }

    /// The job's, or else the highest of its ranks'.
    fn exit_code(&self) -> Option<i32> {
        let heard = self.heard.borrow();
        let of_ranks = heard.states.0.keys().filter_map(|fact| match fact {
            Fact::Ended(Ending::Exited(code)) => Some(*code),
            Fact::Ended(Ending::Killed(name)) => {
                Some(128 + name.parse::<nix::sys::signal::Signal>().ok()? as i32)
            }
            _ => None,
        });
        let own = self.session.job_status().map(|status| status.number());
        own.or(of_ranks.max())
    }
}
