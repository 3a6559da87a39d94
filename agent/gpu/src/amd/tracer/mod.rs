//! The tracer: the process in which amd-dbgapi runs, for one rank or one core.

mod session;

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::{io, thread};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::{prctl, ptrace};
use nix::unistd::alarm;
use whyhang_model::gap::AmdError;
use whyhang_protocol::wire::{self, WireError};
use whyhang_target::core_file::CoreFile;

use super::library::{CodeSource, Debuggee, dbgapi, load};
use super::link::{CodeLookup, RawWaves, TracerInput, TracerMessage, TracerRequest};

/// The longest that a rank is traced. The kernel enforces it, whatever has become of the agent.
const TRACE_SECONDS: u32 = 10;
/// The library believes the counts in a core. A full GPU takes it a few megabytes.
const MEMORY_LIMIT: u64 = 4 << 30;
const STACK_BYTES: usize = 16 << 20;

struct AgentLink(wire::Sender<UnixStream>, wire::Receiver<UnixStream>);

impl AgentLink {
    fn send(&mut self, message: &TracerMessage) {
        // Without the agent, the session still has to be wound up.
        let _ = self.0.send(message);
    }
}

impl CodeSource for AgentLink {
    fn learn(&mut self, uris: BTreeMap<u64, String>) {
        self.send(&TracerMessage::Objects(uris));
    }

    fn look_up(&mut self, address: u64, code: Vec<u8>) -> CodeLookup {
        self.send(&TracerMessage::Lookup(address, code));
        self.1.receive().unwrap_or(CodeLookup::Unknown)
    }
}

/// Runs this process as a tracer. Its standard input is a socket to the agent.
pub fn serve() -> ! {
    let _ = prctl::set_pdeathsig(Signal::SIGKILL);
    let _ = prctl::set_name(c"whyhang-gpu");
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_DATA) {
        let _ = setrlimit(Resource::RLIMIT_DATA, soft.min(MEMORY_LIMIT), hard);
    }
    let _ = answer_request();
    dbgapi::exit()
}

fn answer_request() -> Result<(), WireError> {
    // The library may use the standard streams; the link must not be among them.
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    nix::unistd::dup2_stdin(File::open("/dev/null")?).map_err(io::Error::from)?;
    let mut agent = AgentLink(
        wire::Sender::new(socket.try_clone()?)?,
        wire::Receiver::new(socket)?,
    );
    let request: TracerRequest = agent.1.receive()?;
    // A thread can be detached only while it is stopped. The end of its tracer frees it as it runs.
    let result = thread::scope(|scope| {
        let tracer = thread::Builder::new().stack_size(STACK_BYTES);
        let tracer = tracer.spawn_scoped(scope, || read(request, &mut agent))?;
        io::Result::Ok(tracer.join().unwrap_or(Err(AmdError::Crashed(None))))
    })?;
    alarm::cancel();
    agent.0.send(&TracerMessage::Done(result))
}

fn read(request: TracerRequest, agent: &mut AgentLink) -> Result<RawWaves, AmdError> {
    let library = load(&request.libraries)?;
    let debuggee = match request.input {
        TracerInput::Core(path) => Debuggee::Core(Box::new(
            CoreFile::open(path.as_ref()).map_err(|_| AmdError::CutOff)?,
        )),
        TracerInput::Process(pid) => {
            dbgapi::die_of_alarm();
            let _ = SigSet::from(Signal::SIGALRM).thread_unblock();
            alarm::set(TRACE_SECONDS);
            // The driver asks only that its caller traces the main thread, so nothing is stopped.
            let main_thread = nix::unistd::Pid::from_raw(pid.0);
            ptrace::seize(main_thread, ptrace::Options::empty())
                .map_err(|_| AmdError::Untraceable)?;
            Debuggee::Process(pid, Default::default())
        }
    };
    session::read(&library, debuggee, agent)
}
