//! The queue host: the process in which queue libraries run.
//!
//! The vendors' libraries have faults and omissions, so `open_mpi` and `mpich` correct and complete
//! what theirs report. `generic` takes any other library at its word.

mod callbacks;
mod generic;
mod library;
mod locate;
mod mpich;
mod open_mpi;
mod target;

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
use whyhang_model::gap::QueueReason;
use whyhang_protocol::wire::WireError;

use self::library::MqsLibrary;
use self::target::{AgentLink, TargetRank};
use super::messages::{HostMessage, HostResult, Wanted};
use crate::rank_queues::RankQueues;

/// Two million requests of a kilobyte each, and room to spare.
const MEMORY_LIMIT: u64 = 6 << 30;

type Libraries = HashMap<PathBuf, Result<Rc<MqsLibrary>, QueueReason>>;

/// Runs this process as a queue host. Its standard input is a socket to the agent.
pub fn serve() -> ! {
    let _ = prctl::set_pdeathsig(Signal::SIGKILL);
    let _ = prctl::set_name(c"whyhang-queues");
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_DATA) {
        let _ = setrlimit(Resource::RLIMIT_DATA, soft.min(MEMORY_LIMIT), hard);
    }
    whyhang_debuginfo::cache::enable();
    let _ = answer_all();
    std::process::exit(0)
}

fn answer_all() -> Result<(), WireError> {
    whyhang_target::panics::report_to_parent()?;
    // A library may use the standard streams; the link must not be among them.
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    nix::unistd::dup2_stdin(File::open("/dev/null")?).map_err(io::Error::from)?;
    let (agent, mut libraries) = (AgentLink::new(socket)?, Libraries::new());
    loop {
        let target = TargetRank::new(&agent, agent.next_request()?);
        let result = match target.request.wanted {
            Wanted::Queues => load(&target, &mut libraries)
                .and_then(|library| read(&library, &target))
                .map(HostResult::Queues),
            Wanted::SentCount => Ok(HostResult::SentCount(open_mpi::sent_count(&target))),
            Wanted::CommunicatorLayout => {
                open_mpi::communicator_layout(&target).map(HostResult::CommunicatorLayout)
            }
        };
        // After its last answer, this process is killed.
        target.save_layouts();
        agent.tell(&HostMessage::Done(result))?;
    }
}

/// The first candidate that loads; else the error of the first one that exists.
fn load(target: &TargetRank, libraries: &mut Libraries) -> Result<Rc<MqsLibrary>, QueueReason> {
    let names = locate::names(target);
    let mut first_error = None;
    for path in names.iter().flat_map(|name| locate::places(target, name)) {
        let is_bare = path.components().count() == 1;
        if libraries.contains_key(&path) || is_bare || path.is_file() {
            let loaded = libraries
                .entry(path)
                .or_insert_with_key(|path| MqsLibrary::load(path).map(Rc::new));
            match loaded {
                Ok(library) => return Ok(Rc::clone(library)),
                Err(reason) => drop(first_error.get_or_insert_with(|| reason.clone())),
            }
        }
    }
    let not_found = |name: &PathBuf| QueueReason::LibraryNotFound {
        path: name.display().to_string(),
    };
    Err(first_error
        .or(names.last().map(not_found))
        .unwrap_or(QueueReason::LibraryNotNamed))
}

fn read(library: &MqsLibrary, target: &TargetRank) -> Result<RankQueues, QueueReason> {
    let read = match &library.version {
        version if version.starts_with("Open MPI") => open_mpi::read,
        version if version.contains("MPICH") => mpich::read,
        _ => generic::read,
    };
    let in_core = target.request.thread.is_none();
    (target.memory).until_unchanged(in_core, || read(library, target))
}
