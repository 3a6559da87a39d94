//! The adapter's state, its loop, and which request goes where.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use crossbeam_channel::TryRecvError;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use whyhang::session::collect::Collector;
use whyhang::session::debugger::DebugSession;
use whyhang::session::debugger::command::Command;
use whyhang::session::job::signals::Signals;
use whyhang_model::RankSet;
use whyhang_model::debug::{Facts, ResumeKind};

use super::breakpoint_requests::exception_filters;
use super::breakpoints::Breakpoints;
use super::configuration::Configuration;
use super::console::Console;
use super::editor::Editor;
use super::inbox::Inbox;
use super::notices::{self, Audience, Heard};
use super::running::Run;
use super::streams::JobOutput;
use super::threads::Threads;
use super::variables::Variables;
use super::wire::{Client, NotStopped, Request};
use crate::commands::run::RunArgs;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Breakpoints are asked for once the job is there to verify them. But an editor may also wait to
/// be asked before it starts the job.
const LAUNCH_WAIT: Duration = Duration::from_millis(500);

pub struct Adapter {
    pub client: Client,
    pub inbox: Inbox,
    pub output: JobOutput,
    pub editor: Editor,
    pub session: DebugSession,
    pub heard: Rc<RefCell<Heard>>,
    pub phase: Phase,
    /// When `initialized` is to be sent.
    invitation: Option<Instant>,
    is_configured: bool,
    pub configuration: Configuration,
    /// A relative `cwd` begins here.
    pub first_folder: PathBuf,
    pub breakpoints: Breakpoints,
    pub threads: Threads,
    pub variables: Variables,
    pub console: Console,
}

pub enum Phase {
    Uninitialized,
    NoJob,
    /// The ranks are held until the editor has set its breakpoints.
    Entry,
    Running(Box<Run>),
    Stopped,
    Terminated,
    Disconnected,
}

impl Adapter {
    pub fn new(inbox: Inbox, client: Client, output: JobOutput, signals: Signals) -> Result<Self> {
        let (heard, configuration) = (Rc::default(), Configuration::default());
        let collector = Collector::for_attach(configuration.hosts()?, Arc::new(client.clone()));
        let plan = RunArgs::with_defaults(&[]).options().plan;
        let listener = notices::listener(&heard, &client);
        Ok(Self {
            session: DebugSession::new(collector, signals, plan, listener),
            client,
            inbox,
            output,
            editor: Editor::default(),
            heard,
            phase: Phase::Uninitialized,
            invitation: None,
            is_configured: false,
            configuration,
            first_folder: std::env::current_dir().unwrap_or_default(),
            breakpoints: Breakpoints::default(),
            threads: Threads::default(),
            variables: Variables::default(),
            console: Console::default(),
        })
    }

    /// Until the editor leaves, or the signal that is returned comes. The job then runs on.
    pub fn serve(mut self) -> Result<Option<Signal>> {
        while !matches!(self.phase, Phase::Disconnected) && self.session.last_signal.is_none() {
            match self.inbox.requests.try_recv() {
                Ok(request) => {
                    let was_uninitialized = matches!(self.phase, Phase::Uninitialized);
                    let result = self.handle(&request);
                    self.client.respond(&request, result);
                    if was_uninitialized && matches!(self.phase, Phase::NoJob) {
                        self.output.start_relay()?;
                    }
                    self.advance();
                }
                Err(TryRecvError::Empty) => {
                    self.session.idle(Instant::now() + POLL_INTERVAL);
                    if self.inbox.requests.is_empty() {
                        self.advance();
                    }
                }
                Err(TryRecvError::Disconnected) => break,
            }
        }
        self.session.release(false);
        Ok(self.session.last_signal)
    }

    /// Does what is due, and sends the events for it. They never come before a request's response.
    fn advance(&mut self) {
        let has_job = !matches!(self.phase, Phase::NoJob);
        if (self
            .invitation
            .take_if(|due| has_job || Instant::now() > *due))
        .is_some()
        {
            self.client.event("initialized", json!({}));
        }
        self.session.poll();
        if matches!(self.phase, Phase::Entry) && self.is_configured {
            self.leave_entry();
        }
        self.watch_run();
        self.watch_for_end();
    }

    fn handle(&mut self, request: &Request) -> Result<Value> {
        let command = request.command.as_str();
        (self.inbox).set_starting(["launch", "attach", "restart"].contains(&command));
        // An interrupt that is still there was meant for an earlier request.
        for number in Vec::from_iter(self.session.signals.arrivals.try_iter()) {
            self.session.receive_signal(number);
        }
        if let Some(fault) = &request.fault {
            bail!("{fault}");
        }
        ensure!(
            !matches!(self.phase, Phase::Uninitialized)
                || ["initialize", "disconnect"].contains(&command),
            "Send `initialize` first."
        );
        let done = |()| Value::Null;
        match command {
            "initialize" => self.initialize(request),
            "launch" => self.launch(request.arguments()?).map(done),
            "attach" => self.attach(request.arguments()?).map(done),
            "restart" => self.restart(request.arguments()?).map(done),
            "terminate" => self.terminate().map(done),
            "disconnect" => self.disconnect(request.arguments()?).map(done),
            "configurationDone" => {
                self.is_configured = true;
                Ok(Value::Null)
            }
            "setBreakpoints" => self.set_line_breakpoints(request.arguments()?),
            "setFunctionBreakpoints" => Ok(self.set_function_breakpoints(request.arguments()?)),
            "setExceptionBreakpoints" => Ok(self.set_catchpoints(request.arguments()?)),
            "dataBreakpointInfo" => self.describe_watchpoint(request.arguments()?),
            "setDataBreakpoints" => Ok(self.set_watchpoints(request.arguments()?)),
            "continue" => self.go_on(request.arguments()?),
            "next" => self.step(ResumeKind::Next, request.arguments()?).map(done),
            "stepIn" => self.step(ResumeKind::Step, request.arguments()?).map(done),
            "stepOut" => self
                .step(ResumeKind::Finish, request.arguments()?)
                .map(done),
            "pause" => self.pause().map(done),
            "threads" => Ok(self.list_threads()),
            "stackTrace" => self.stack_trace(request.arguments()?),
            "exceptionInfo" => self.exception_info(request.arguments()?),
            "scopes" => self.scopes(request.arguments()?),
            "variables" => self.list_variables(request.arguments()?),
            "setVariable" => self.set_variable(request.arguments()?),
            "setExpression" => self.set_expression(request.arguments()?),
            "evaluate" => self.evaluate(request.arguments()?),
            "source" => bail!("This source file is not on the machine where whyhang runs."),
            _ => bail!("whyhang does not support the request `{command}`."),
        }
    }

    fn initialize(&mut self, request: &Request) -> Result<Value> {
        ensure!(
            matches!(self.phase, Phase::Uninitialized),
            "Send `initialize` only once."
        );
        self.editor = request.arguments()?;
        (self.phase, self.invitation) = (Phase::NoJob, Some(Instant::now() + LAUNCH_WAIT));
        Ok(json!({
            "supportsConfigurationDoneRequest": true,
            "supportsFunctionBreakpoints": true,
            "supportsConditionalBreakpoints": true,
            "supportsHitConditionalBreakpoints": true,
            "supportsLogPoints": true,
            "supportsDataBreakpoints": true,
            "exceptionBreakpointFilters": exception_filters(),
            "supportsExceptionInfoRequest": true,
            "supportsEvaluateForHovers": true,
            "supportsClipboardContext": true,
            "supportsSetVariable": true,
            "supportsSetExpression": true,
            "supportsDelayedStackTraceLoading": true,
            "supportsSingleThreadExecutionRequests": true,
            "supportsSteppingGranularity": true,
            "supportsRestartRequest": true,
            "supportsTerminateRequest": true,
            "supportTerminateDebuggee": true,
        }))
    }

    pub fn has_job(&self) -> bool {
        matches!(
            self.phase,
            Phase::Entry | Phase::Running(_) | Phase::Stopped
        )
    }

    pub fn check_job(&self) -> Result<()> {
        (self.has_job().then_some(())).context("There is no job. Launch one, or attach to one.")
    }

    pub fn check_stopped(&self) -> Result<()> {
        ensure!(!matches!(self.phase, Phase::Running(_)), NotStopped);
        self.check_job()
    }

    /// Carries out a command of the adapter's own on these ranks, and gives their answer.
    pub fn command(&mut self, ranks: &RankSet, command: &Command) -> Result<Facts> {
        self.session.report_changes();
        let focus = self.session.focus.replace(ranks.clone());
        self.heard.borrow_mut().audience = Audience::Adapter;
        let (result, _) = self
            .session
            .without_waiting(|session| session.execute(command));
        self.session.focus = focus;
        let mut heard = self.heard.borrow_mut();
        heard.audience = Audience::Console;
        let answer = std::mem::take(&mut heard.answer);
        match notices::first_refusal(&answer) {
            Some(why) if result.is_err() => bail!(why),
            _ => result.map(|()| answer),
        }
    }
}
