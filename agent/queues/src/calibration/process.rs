//! The process in which a recipe is learned, and the agent's side of it.
//!
//! It runs as the rank's owner, and leads a process group that is killed at the deadline.

use std::fs::File;
use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::sys::prctl;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal;
use whyhang_model::Pid;
use whyhang_model::gap::CalibrationProblem;
use whyhang_protocol::child_link::{ChildFailure, ChildLink};
use whyhang_protocol::wire::{self, WireError};
use whyhang_target::process::child::ChildProcess;
use whyhang_target::process::owner::Owner;

use super::Recipe;
use super::job::TIMEOUT;
use super::setup::JobSetup;

/// A recipe as JSON, or why there is none.
pub type Outcome = Result<String, CalibrationProblem>;

/// One kind of recipe that the process can learn.
pub struct Learner {
    name: &'static str,
    learn: fn(&JobSetup) -> Outcome,
}

impl Learner {
    pub fn of<R: Recipe>() -> Self {
        let learn = |setup: &JobSetup| {
            let text = serde_json::to_string(&R::learn(setup)?);
            text.map_err(|error| CalibrationProblem::NotStarted(error.to_string()))
        };
        Self {
            name: R::NAME,
            learn,
        }
    }
}

/// Has a new process learn the recipe called `name`.
pub fn run(
    name: &str,
    setup: &JobSetup,
    owner: &Owner,
    rank: Pid,
) -> Result<Outcome, ChildFailure> {
    let started = ChildProcess::spawn("calibrate", owner, rank);
    let (mut process, socket) = started.map_err(ChildFailure::NotStarted)?;
    let mut link = ChildLink::new(socket, move || process.end())?;
    link.send(&(name, setup))?;
    link.receive(TIMEOUT)
}

/// Runs this process as that one. Its standard input is a socket to the agent.
pub fn serve(learners: &[Learner]) -> ! {
    let _ = prctl::set_pdeathsig(Signal::SIGKILL);
    let _ = prctl::set_name(c"whyhang-helper");
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    let _ = answer(learners);
    std::process::exit(0)
}

fn answer(learners: &[Learner]) -> Result<(), WireError> {
    whyhang_target::panics::report_to_parent()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    nix::unistd::dup2_stdin(File::open("/dev/null")?).map_err(io::Error::from)?;
    let mut sender = wire::Sender::new(socket.try_clone()?)?;
    let (name, setup): (String, JobSetup) =
        wire::Receiver::new(BufReader::new(socket))?.receive()?;
    match learners.iter().find(|learner| learner.name == name) {
        Some(learner) => sender.send(&(learner.learn)(&setup)),
        None => Ok(()),
    }
}
