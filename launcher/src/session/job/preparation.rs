//! All that comes before a job's start: its hosts' agents, the recorder, and its variables.

use std::ffi::{CStr, OsString};

use anyhow::{Context, Result};
use whyhang_analysis::wording::match_order;
use whyhang_model::check::ForcedMatch;
use whyhang_trace::{FOLDER_VARIABLE, LIMIT_VARIABLE, MATCH_ORDER_VARIABLE};

use super::JobOptions;
use super::command_line::CommandLine;
use super::process::{FileLimit, JobProcess};
use super::recorder::Recorder;
use super::signals::Signals;
use super::streams::Streams;
use crate::session::Sink;
use crate::session::collect::Collector;
use crate::session::traces::folder::TraceFolder;
use whyhang_cluster::process::variables::{self, Variable};
use whyhang_cluster::schedulers::SCHEDULERS;

pub struct PreparedJob {
    /// The run's name, if it has the recorder.
    pub run: Option<String>,
    pub trace_folder: Option<TraceFolder>,
    words: Vec<OsString>,
    variables: Vec<Variable>,
    file_limit: FileLimit,
}

impl PreparedJob {
    /// The `extra` variables are for the recorder, so with any the job does not start without it.
    pub fn new(
        collector: &mut Collector,
        options: &JobOptions,
        extra: &[(&'static str, &str)],
    ) -> Result<Self> {
        let command = CommandLine::new(&options.command);
        command.check()?;
        let file_limit = FileLimit::inherited();
        let recorder = options
            .uses_recorder
            .then(|| Recorder::install(collector, &command, options.strict));
        let needs_recorder = options.strict
            || options.trace.is_some()
            || !(extra.is_empty() && options.match_order.is_empty());
        let recorder = match recorder.transpose() {
            Err(why) if !needs_recorder => {
                collector.sink.say(&format!(
                    "the job runs without the recorder, so no deadlock is proven and no crash \
                     caught: {why:#}"
                ));
                None
            }
            installed => installed.context("cannot set up the recorder")?,
        };
        let (mut words, mut variables) = (options.command.clone(), Vec::new());
        if options.gpu {
            let is_named = |name: &str| command.mentions(name);
            variables.extend(
                [
                    whyhang_gpu::amd::variables(is_named),
                    whyhang_gpu::nvidia::variables(is_named),
                ]
                .concat(),
            );
        }
        variables.extend(extra.iter().map(|&(name, value)| (name, value.into())));
        let trace_folder = (options.trace.as_ref().zip(recorder.as_ref()))
            .map(|(trace, it)| TraceFolder::choose(&mut collector.pool, &it.run, trace.limit))
            .transpose()?;
        variables.extend(check_variables(trace_folder.as_ref(), &options.match_order));
        match &recorder {
            Some(recorder) => {
                variables.extend(recorder.variables(options.strict));
                variables.extend(flight_recorder(&command));
            }
            None => point_out_unforwarded(collector, &command, &variables),
        }
        if !variables.is_empty() {
            let forwarding = recorder.as_ref().map(|_| variables::forwarding(&variables));
            let exported =
                SCHEDULERS.map(|it| it.steps()?.export_variables(&mut words, &variables));
            variables.extend(forwarding.into_iter().chain(exported.into_iter().flatten()));
        }
        let variables = Vec::from_iter(variables.into_iter().map(variables::after_users_value));
        Ok(Self {
            run: recorder.map(|recorder| recorder.run),
            trace_folder,
            words,
            variables,
            file_limit,
        })
    }

    pub fn start(self, signals: &Signals, streams: Streams, sink: &dyn Sink) -> Result<JobProcess> {
        JobProcess::start(
            &self.words,
            signals,
            self.file_limit,
            self.variables,
            streams,
            sink,
        )
    }
}

fn check_variables(folder: Option<&TraceFolder>, order: &[ForcedMatch]) -> Vec<Variable> {
    let name = |name: &'static CStr| name.to_str().expect("the names are ASCII");
    let mut variables = Vec::new();
    if let Some(TraceFolder { path, limit }) = folder {
        variables.push((name(FOLDER_VARIABLE), path.into()));
        variables.push((name(LIMIT_VARIABLE), limit.to_string().into()));
    }
    if !order.is_empty() {
        variables.push((name(MATCH_ORDER_VARIABLE), match_order::text(order).into()));
    }
    variables
}

/// Turns on PyTorch's flight recorder, with the size that later releases give it by themselves.
fn flight_recorder(command: &CommandLine) -> Option<Variable> {
    const SIZES: [&str; 2] = ["TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"];
    let is_set = |name: &&str| std::env::var_os(name).is_some() || command.mentions(name);
    (!SIZES.iter().any(is_set)).then(|| (SIZES[0], "2000".into()))
}

/// It is the recorder that has Open MPI pass variables on.
fn point_out_unforwarded(collector: &Collector, command: &CommandLine, variables: &[Variable]) {
    let Some(mpirun) = command.mpirun.as_ref().filter(|_| !variables.is_empty()) else {
        return;
    };
    let hosts = mpirun.hosts();
    if !mpirun.is_hydra() && hosts.iter().any(|host| !collector.pool.is_here(host)) {
        let names = Vec::from_iter(variables.iter().map(|(name, _)| *name));
        collector.sink.say(&format!(
            "without the recorder, the variables of --gpu may not reach other hosts. \
             Add their names to OMPI_MCA_mca_base_env_list: {}",
            names.join(";")
        ));
    }
}
