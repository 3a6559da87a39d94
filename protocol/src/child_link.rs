//! Requests and replies between an agent and a child of its own, in which foreign code runs.

use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde::Serialize;
use serde::de::DeserializeOwned;
use whyhang_model::gap::OwnFault;

use crate::wire::{self, WireError};

/// For the child's greeting, and for each write to it.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub enum ChildFailure {
    NotStarted(io::Error),
    TimedOut,
    Died(Option<ExitStatus>),
    OwnFault(OwnFault),
}

impl ChildFailure {
    /// The signal that ended the child, unless we sent it.
    pub fn signal(&self) -> Option<Signal> {
        let Self::Died(status) = self else {
            return None;
        };
        let signal = Signal::try_from((*status)?.signal()?).ok();
        signal.filter(|&signal| signal != Signal::SIGKILL)
    }
}

pub struct ChildLink {
    /// First, so that the child is ended before its socket closes.
    end_child: Box<dyn FnMut() -> Result<Option<ExitStatus>, OwnFault> + Send>,
    sender: wire::Sender<UnixStream>,
    receiver: wire::Receiver<BufReader<DeadlineReader>>,
    deadline: Arc<Mutex<Instant>>,
}

/// A stream whose reads share one deadline, so that a trickle of bytes cannot outlast it.
struct DeadlineReader(UnixStream, Arc<Mutex<Instant>>);

impl Read for DeadlineReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let deadline = *self.1.lock().unwrap_or_else(PoisonError::into_inner);
        let remaining = deadline.checked_duration_since(Instant::now());
        (self.0).set_read_timeout(Some(remaining.ok_or(ErrorKind::WouldBlock)?))?;
        self.0.read(buffer)
    }
}

impl ChildLink {
    /// `end_child` kills the child and says how it ended. Dropping it must end the child too.
    pub fn new(
        socket: UnixStream,
        end_child: impl FnMut() -> Result<Option<ExitStatus>, OwnFault> + Send + 'static,
    ) -> Result<Self, ChildFailure> {
        let greet = || {
            socket.set_write_timeout(Some(RESPONSE_TIMEOUT))?;
            let deadline = Arc::new(Mutex::new(Instant::now() + RESPONSE_TIMEOUT));
            let reader = DeadlineReader(socket.try_clone()?, Arc::clone(&deadline));
            Ok(Self {
                receiver: wire::Receiver::new(BufReader::new(reader)).map_err(io::Error::other)?,
                sender: wire::Sender::new(socket).map_err(io::Error::other)?,
                deadline,
                end_child: Box::new(end_child),
            })
        };
        greet().map_err(ChildFailure::NotStarted)
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<(), ChildFailure> {
        (self.sender.send(message)).map_err(|error| self.failure(&error))
    }

    pub fn receive<M: DeserializeOwned>(&mut self, timeout: Duration) -> Result<M, ChildFailure> {
        *self.deadline.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now() + timeout;
        (self.receiver.receive()).map_err(|error| self.failure(&error))
    }

    fn failure(&mut self, error: &WireError) -> ChildFailure {
        match error {
            WireError::Io(error) if error.kind() == ErrorKind::WouldBlock => ChildFailure::TimedOut,
            _ => (self.end_child)().map_or_else(ChildFailure::OwnFault, ChildFailure::Died),
        }
    }
}
