//! All that comes before a job's start: its hosts' agents, the recorder, and its variables.

use std::ffi::OsString;

use anyhow::{Context, Result};
use whyhang_agent::gpu;

use super::forwarding::{Forwarding, Variable};
use super::job::{Job, Limits};
use super::recorder::Recorder;
use super::signals::Signals;
use super::{command, exports};
use crate::cli;
use crate::collect::Collector;

pub struct Preparation {
    /// The run's name, if it has the recorder.
    pub run: Option<String>,
    words: Vec<OsString>,
    variables: Vec<Variable>,
    limits: Limits,
}

impl Preparation {
    /// The `extra` variables reach the ranks too.
    pub fn new(
        collector: &mut Collector,
        options: &cli::Run,
        extra: &[(&'static str, &str)],
    ) -> Result<Self> {
        command::check(&options.command)?;
        let limits = Limits::inherited();
        let forwarding = Forwarding::for_command(&options.command);
        let recorder = (!options.no_recorder)
            .then(|| Recorder::install(collector, options, forwarding.is_some()));
        let recorder = (recorder.transpose())
            .context("cannot set up the recorder (--no-recorder runs without it)")?;
        let (mut words, mut variables) = (options.command.clone(), Vec::new());
        if options.look.gpu {
            let is_named = |name: &str| command::mentions(&words, name);
            variables.extend(
                [
                    gpu::amd::variables(is_named),
                    gpu::nvidia::variables(is_named),
                ]
                .concat(),
            );
        }
        if let Some(recorder) = &recorder {
            recorder.add_variables(options.strict, &words, &mut variables);
        }
        variables.extend(extra.iter().map(|&(name, value)| (name, value.into())));
        if !variables.is_empty() {
            let names = Vec::from_iter(variables.iter().map(|(name, _)| *name));
            exports::pass_on(&mut words, &mut variables);
            variables.extend(forwarding.iter().flat_map(|lists| lists.of(&names)));
        }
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
