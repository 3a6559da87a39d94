//! All that comes before a job's start: its hosts' agents, the recorder, and its variables.

use std::ffi::OsString;

use anyhow::{Context, Result};

use super::command;
use super::process::{Job, Limits};
use super::recorder::Recorder;
use super::signals::Signals;
use super::variables::{self, Variable};
use crate::commands::cli;
use crate::connections::mpirun::Mpirun;
use crate::say;
use crate::schedulers::slurm::exports;
use crate::session::collect::Collector;

pub struct Preparation {
    /// The run's name, if it has the recorder.
    pub run: Option<String>,
    words: Vec<OsString>,
    variables: Vec<Variable>,
    limits: Limits,
}

impl Preparation {
    /// The `extra` variables are for the recorder, so with any the job does not start without it.
    pub fn new(
        collector: &mut Collector,
        options: &cli::Run,
        extra: &[(&'static str, &str)],
    ) -> Result<Self> {
        command::check(&options.command)?;
        let limits = Limits::inherited();
        let recorder = (!options.no_recorder).then(|| Recorder::install(collector, options));
        let recorder = match recorder.transpose() {
            Err(why) if !options.strict && extra.is_empty() => {
                say(&format!(
                    "the job runs without the recorder, so no deadlock is proven and no crash \
                     caught: {why:#}"
                ));
                None
            }
            installed => installed.context("cannot set up the recorder")?,
        };
        let (mut words, mut variables) = (options.command.clone(), Vec::new());
        if options.look.gpu {
            let is_named = |name: &str| command::mentions(&words, name);
            variables.extend(
                [
                    whyhang_gpu::amd::variables(is_named),
                    whyhang_gpu::nvidia::variables(is_named),
                ]
                .concat(),
            );
        }
        variables.extend(extra.iter().map(|&(name, value)| (name, value.into())));
        match &recorder {
            Some(recorder) => variables.extend(recorder.variables(options.strict)),
            None => point_out_unforwarded(collector, &words, &variables),
        }
        if !variables.is_empty() {
            let forwarding = recorder.as_ref().map(|_| variables::forwarding(&variables));
            let default_list = exports::pass_on(&mut words, &variables);
            variables.extend(forwarding.into_iter().chain(default_list));
        }
        let variables = Vec::from_iter(variables.into_iter().map(variables::after_users_value));
        Ok(Self {
            run: recorder.map(|recorder| recorder.run),
            words,
            variables,
            limits,
        })
    }

    pub fn start(self, signals: &Signals, has_input: bool) -> Result<Job> {
        Job::start(&self.words, signals, self.limits, self.variables, has_input)
    }
}

/// It is the recorder that has Open MPI pass variables on.
fn point_out_unforwarded(collector: &Collector, words: &[OsString], variables: &[Variable]) {
    let Some(mpirun) = Mpirun::of_command(words).filter(|_| !variables.is_empty()) else {
        return;
    };
    let hosts = mpirun.hosts();
    if !mpirun.is_hydra() && hosts.iter().any(|host| !collector.fleet.is_here(host)) {
        let names = Vec::from_iter(variables.iter().map(|(name, _)| *name));
        say(&format!(
            "without the recorder, the variables of --gpu may not reach other hosts. \
             Add their names to OMPI_MCA_mca_base_env_list: {}",
            names.join(";")
        ));
    }
}
