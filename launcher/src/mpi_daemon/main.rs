//! `whyhang-mpi`: one daemon on each host, which merges its agent's results with the others'.
//!
//! To the launcher, the daemons together look like one agent. Each request is broadcast, put to
//! every host's agent, and answered by a reduction.

mod team;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Parser;
use crossbeam_channel::{Receiver, Sender, unbounded};
use whyhang_agent::uplink::{self, Route, Uplink};
use whyhang_analysis::wording;
use whyhang_model::Snapshot;
use whyhang_protocol::secure::KEY_VARIABLE;
use whyhang_protocol::wire::WireError;
use whyhang_protocol::{EncodedSnapshot, Event, ParallelMerge, Request, Survey, link};
use whyhang_target::panics;

use self::team::Team;

/// How long a daemon works before it asks whether all are done.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// An agent speaks every second.
const MAX_SILENT_POLLS: u32 = 750;

/// whyhang starts this by itself, for `whyhang attach --transport mpi`.
#[derive(Parser)]
#[command(name = "whyhang-mpi", version)]
struct Options {
    /// Print the process management interface that this MPI library needs
    #[arg(long, exclusive = true)]
    pmi: bool,
    /// The words that start whyhang on this host
    #[arg(long, required = true, allow_hyphen_values = true)]
    agent: Vec<OsString>,
    /// How many daemons there must be
    #[arg(long, default_value_t = 1)]
    hosts: u32,
    /// Where the launcher listens
    #[arg(long, value_delimiter = ',')]
    call: Vec<SocketAddr>,
}

struct Agent {
    requests: Sender<Request>,
    events: Receiver<Result<Event, WireError>>,
}

fn main() -> ExitCode {
    panics::report_to(|panic| eprintln!("whyhang-mpi: {}", wording::panic::explain(&panic)));
    let options = Options::parse();
    if options.pmi {
        println!("{}", team::pmi());
        return ExitCode::SUCCESS;
    }
    match serve(options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("whyhang-mpi: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn serve(options: Options) -> Result<()> {
    let key = uplink::inherited_key().context("it is for whyhang to start")?;
    // Some networks do not survive a fork after MPI_Init.
    let agent = Agent::start(&options.agent)?;
    let mut team = Team::join(key, options.hosts)?;
    // Only the team's first daemon has a link. If it goes, the others miss it and go too.
    let route = Route::CallBack(options.call);
    let uplink = team.is_first().then(|| Uplink::open(route, || ()));
    let uplink = uplink.transpose().context("cannot reach the launcher")?;
    let send = |event| drop(uplink.as_ref().map(|uplink| uplink.events.send(event)));
    loop {
        let next = uplink.as_ref().map(|uplink| uplink.requests.recv().ok());
        let Some(request) = team.broadcast(next)? else {
            team.leave();
            return Ok(());
        };
        match request {
            Request::Alive => drop(team.all(true)?),
            Request::Log(_) => drop(agent.requests.send(request)),
            Request::Survey(_) => {
                let own = agent
                    .ask(request, &mut team, send)?
                    .into_iter()
                    .filter_map(|event| match event {
                        Event::Surveyed(survey) => Some(survey),
                        _ => None,
                    });
                send(Event::Surveyed(team.reduce(own, Survey::merge)?));
            }
            Request::Sample(..) => {
                let mut own = ParallelMerge::new(Snapshot::default());
                for event in agent.ask(request, &mut team, send)? {
                    if let Event::Part(part) = event {
                        own.add(part);
                    }
                }
                let all = team.reduce([own.finish()?], Snapshot::merge)?;
                send(Event::Part(EncodedSnapshot::from(&all)));
                send(Event::Done);
            }
            _ => bail!("it serves only `attach`"),
        }
    }
}

impl Agent {
    fn start(words: &[OsString]) -> Result<Self> {
        let (program, arguments) = words.split_first().context("no agent was named")?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .arg("agent")
            .env_remove(KEY_VARIABLE);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let (input, output) = (child.stdout.take().zip(child.stdin.take())).context("no pipes")?;
        let (sender, events) = unbounded();
        link::start_receiving(Box::new(input), move |event| sender.send(event).is_ok())?;
        let requests = link::start_sending(Box::new(output))?;
        Ok(Self { requests, events })
    }

    /// Returns when the agents of all hosts have answered. `send` gets their logs and panics.
    fn ask(&self, request: Request, team: &mut Team, send: impl Fn(Event)) -> Result<Vec<Event>> {
        let _ = self.requests.send(request);
        let (mut answers, mut diagnostics, mut silent_polls) = (Vec::new(), Vec::new(), 0);
        let is_last = |event: &Event| !matches!(event, Event::Part(_));
        while !team.all(answers.last().is_some_and(is_last))? {
            silent_polls += 1;
            let first = self.events.recv_timeout(POLL_INTERVAL);
            for event in first.into_iter().chain(self.events.try_iter()) {
                silent_polls = 0;
                match event.context("a host's agent was lost")? {
                    Event::Alive => {}
                    event @ (Event::Log(_) | Event::Began(_)) => diagnostics.push(event),
                    // The agent may be about to end, and this daemon with it.
                    Event::Panicked(panic) => {
                        panics::report(panic.clone());
                        diagnostics.push(Event::Panicked(panic));
                    }
                    event => answers.push(event),
                }
            }
            if silent_polls > MAX_SILENT_POLLS {
                bail!("a host's agent stopped answering");
            }
        }
        let all: Vec<Event> = team.reduce([diagnostics], Vec::extend)?;
        all.into_iter().for_each(send);
        Ok(answers)
    }
}
