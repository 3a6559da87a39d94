//! The queue host: the process in which queue libraries run.

mod callbacks;
pub mod generic;
mod locate;
pub mod mqs;
mod steady;
pub mod target;

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::rc::Rc;

use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use whyhang_model::Gap;
use whyhang_protocol::wire::WireError;

use self::mqs::Library;
use self::target::{Agent, Target};
use super::link::{Question, Reading};
use super::{gap, mpich, open_mpi};

/// Two million requests of a kilobyte each, and room to spare.
const MEMORY_LIMIT: u64 = 6 << 30;
const ATTEMPTS: usize = 3;

type Libraries = HashMap<PathBuf, Result<Rc<Library>, Gap>>;

/// Runs this process as a queue host. Its standard input is a socket to the agent.
pub fn serve() -> ! {
    let _ = prctl::set_pdeathsig(Signal::SIGKILL);
    let _ = prctl::set_name(c"whyhang-queues");
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_DATA) {
        let _ = setrlimit(Resource::RLIMIT_DATA, soft.min(MEMORY_LIMIT), hard);
    }
    let _ = answer_all();
    std::process::exit(0)
}

fn answer_all() -> Result<(), WireError> {
    // A library may use the standard streams; the link must not be among them.
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    nix::unistd::dup2_stdin(File::open("/dev/null")?).map_err(io::Error::from)?;
    let (agent, mut libraries) = (Agent::new(socket)?, Libraries::new());
    loop {
        let target = Target::new(&agent, agent.next_subject()?);
        let reading = match target.subject.traffic_only {
            true => Ok(Reading {
                traffic: open_mpi::traffic(&target),
                ..Reading::default()
            }),
            false => load(&target, &mut libraries).and_then(|library| read(&library, &target)),
        };
        agent.tell(&Question::Done(reading))?;
    }
}

/// The first candidate that loads; else the complaint about the first one that exists.
fn load(target: &Target, libraries: &mut Libraries) -> Result<Rc<Library>, Gap> {
    let names = locate::names(target);
    let mut complaint = None;
    for path in names.iter().flat_map(|name| locate::places(target, name)) {
        let is_bare = path.components().count() == 1;
        if libraries.contains_key(&path) || is_bare || path.is_file() {
            let loaded = libraries
                .entry(path)
                .or_insert_with_key(|path| Library::load(path).map(Rc::new));
            match loaded {
                Ok(library) => return Ok(Rc::clone(library)),
                Err(gap) => drop(complaint.get_or_insert_with(|| gap.clone())),
            }
        }
    }
    let why = names.last().map_or(
        "the MPI library names no queue library".to_owned(),
        |name| format!("the queue library {} does not exist", name.display()),
    );
    Err(complaint.unwrap_or_else(|| gap(why, "Install it, or give its path with --queue-library.")))
}

/// The rank is not stopped, so a reading counts only if every byte that went into it is the same
/// afterwards.
fn read(library: &Library, target: &Target) -> Result<Reading, Gap> {
    let read = match &library.version {
        version if version.starts_with("Open MPI") => open_mpi::read,
        version if version.contains("MPICH") => mpich::read,
        _ => generic::read,
    };
    for _ in 0..ATTEMPTS {
        target.memory.forget();
        let reading = read(library, target);
        if target.subject.thread.is_none() || target.memory.is_unchanged() {
            return reading;
        }
    }
    Err(gap(
        "the queues changed each time while they were read",
        "The rank is at work; attach again if it hangs.",
    ))
}
