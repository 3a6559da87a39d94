//! `whyhang-mpi`: one daemon on each host, which merges its agent's results with the others'.
//!
//! To the launcher, the daemons together look like one agent. Each request is broadcast, put to
//! every host's agent, and answered by a reduction. So are the statuses of a job that is watched.

mod agent;
mod team;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Parser;
use crossbeam_channel::{Receiver, RecvTimeoutError};
use nix::sys::signal::{SigSet, Signal};
use whyhang_agent::uplink::{self, Route, Uplink};
use whyhang_analysis::wording;
use whyhang_model::Snapshot;
use whyhang_protocol::{EncodedSnapshot, Event, ParallelMerge, Request, Status, Survey};
use whyhang_target::panics;

use self::agent::Agent;
use self::team::Team;

/// How often the hosts' statuses are gathered.
const ROUND_INTERVAL: Duration = Duration::from_millis(250);
/// After this many rounds without a heartbeat, the launcher counts as lost.
const MAX_SILENT_ROUNDS: u32 = 40;

/// whyhang starts this by itself, for `--transport mpi`.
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
    /// How many seconds they may take to start
    #[arg(long, default_value_t = 0)]
    timeout: u32,
    /// Where the launcher listens
    #[arg(long, value_delimiter = ',')]
    call: Vec<SocketAddr>,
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
    let mut agent = Agent::start(&options.agent)?;
    // A scheduler sends a job's checkpoint signals to all of its steps, and so to us.
    let _ = SigSet::from_iter([Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGHUP]).thread_block();
    let mut team = Team::join(key, options.hosts, options.timeout)?;
    // Only the team's first daemon has a link. If it goes, the others miss it and go too.
    let route = Route::CallBack(options.call);
    let uplink = team.is_first().then(|| Uplink::open(route, || ()));
    let uplink = uplink.transpose().context("cannot reach the launcher")?;
    let send = |event| drop(uplink.as_ref().map(|uplink| uplink.events.send(event)));
    let (mut silent_rounds, mut told) = (0, Status::default());
    loop {
        let next = (uplink.as_ref()).map(|it| next_request(&it.requests, &mut silent_rounds));
        let Some(request) = team.broadcast(next)? else {
            team.leave();
            return Ok(());
        };
        match request {
            Request::Alive => {
                agent.catch_up(ROUND_INTERVAL)?;
                let all = team.reduce([agent.status], Status::merge)?;
                if all != std::mem::replace(&mut told, all) {
                    send(Event::Status(all));
                }
            }
            Request::Log(_) | Request::Release => agent.tell(request),
            request => (answer(request, &mut agent, &mut team)?.into_iter()).for_each(send),
        }
        let diagnostics = team.reduce([agent.take_diagnostics()], Vec::extend)?;
        diagnostics.into_iter().for_each(send);
    }
}

/// A heartbeat if nothing is asked for a while. None once the launcher is lost.
fn next_request(requests: &Receiver<Request>, silent_rounds: &mut u32) -> Option<Request> {
    loop {
        match requests.recv_timeout(ROUND_INTERVAL) {
            // Those that pile up during a long request must not each cost a round.
            Ok(Request::Alive) => *silent_rounds = 0,
            Ok(request) => return Some(request),
            Err(RecvTimeoutError::Timeout) => {
                *silent_rounds += 1;
                return (*silent_rounds < MAX_SILENT_ROUNDS).then_some(Request::Alive);
            }
            Err(RecvTimeoutError::Disconnected) => return None,
        }
    }
}

/// What one agent with the ranks of all hosts would answer. Only the first daemon gets all of it.
fn answer(request: Request, agent: &mut Agent, team: &mut Team) -> Result<Vec<Event>> {
    if matches!(request, Request::Find(_) | Request::Debug(_)) {
        bail!("it serves only `attach` and `run`");
    }
    let own = agent.ask(request.clone(), team)?.into_iter();
    let mut answers = team.reduce([agent.take_diagnostics()], Vec::extend)?;
    match request {
        Request::Survey(_) => {
            let own = own.filter_map(|event| match event {
                Event::Surveyed(survey) => Some(survey),
                _ => None,
            });
            answers.push(Event::Surveyed(team.reduce(own, Survey::merge)?));
        }
        Request::Sample(..) => {
            let mut merge = ParallelMerge::new(Snapshot::default());
            for event in own {
                if let Event::Part(part) = event {
                    merge.add(part);
                }
            }
            let all = team.reduce([merge.finish()?], Snapshot::merge)?;
            answers.extend(
                team.is_first()
                    .then(|| Event::Part(EncodedSnapshot::from(&all))),
            );
            answers.push(Event::Done);
        }
        Request::Ends => {
            let own = own.filter_map(|event| match event {
                Event::Ends(ends) => Some(ends),
                _ => None,
            });
            answers.push(Event::Ends(team.reduce(own, Vec::extend)?));
        }
        // An installation or a watch has failed if it has on any host.
        _ => {
            let all: Vec<_> = team.reduce([Vec::from_iter(own)], Vec::extend)?;
            let (preloads, results): (Vec<_>, Vec<_>) =
                (all.into_iter()).partition(|it| matches!(it, Event::Preloads(_)));
            let has_failed =
                |it: &Event| matches!(it, Event::Installed(Err(_)) | Event::Watching(Err(_)));
            answers.extend(preloads);
            answers.extend(results.into_iter().max_by_key(has_failed));
        }
    }
    Ok(answers)
}
