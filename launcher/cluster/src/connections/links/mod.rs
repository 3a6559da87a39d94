//! The one thread that serves the links to all other hosts, and the commands that start them.

mod connection;
mod event_loop;
mod poller;
mod relay;
mod streams;

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{io, thread};

use crossbeam_channel::{Sender, unbounded};
use nix::sys::eventfd::{EfdFlags, EventFd};
use whyhang_protocol::Request;
use whyhang_protocol::secure::Key;

use self::event_loop::EventLoop;
use self::poller::Token;
pub use self::relay::serve as serve_relay;
use super::child::ErrorOutput;
use super::transport::{AttemptReporter, RequestSender};

const STACK_BYTES: usize = 512 << 10;

pub enum Instruction {
    Follow(Box<StartedCommand>),
    /// Takes the callers that have the key, for the reporter's attempt.
    Listen(TcpListener, Key, AttemptReporter),
    StopListening(usize),
    Send(Token, Box<Request>),
    Close(Token),
    Stop,
}

pub struct StartedCommand {
    pub stderr: OwnedFd,
    pub errors: ErrorOutput,
    /// It hears of the command's end.
    pub reporter: Option<AttemptReporter>,
    pub shell: Option<RemoteShell>,
}

/// The pipes of a command that leads to one agent.
pub struct RemoteShell {
    pub input: OwnedFd,
    pub output: OwnedFd,
    pub first_line: Vec<u8>,
    pub key: Key,
}

/// Dropping it closes all links.
pub struct Links(Arc<Mailbox>);

struct Mailbox {
    instructions: Sender<Instruction>,
    wake: EventFd,
    copy_progress: AtomicU64,
}

struct LinkHandle(Token, Arc<Mailbox>);

impl Links {
    pub fn start() -> io::Result<Self> {
        let (instructions, inbox) = unbounded();
        let wake = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let mailbox = Arc::new(Mailbox {
            instructions,
            wake,
            copy_progress: AtomicU64::new(0),
        });
        let event_loop = EventLoop::new(Arc::clone(&mailbox))?;
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        builder.spawn(move || event_loop.run(&inbox))?;
        Ok(Self(mailbox))
    }

    pub fn instruct(&self, instruction: Instruction) {
        self.0.post(instruction);
    }

    pub fn copy_progress(&self) -> u64 {
        self.0.copy_progress.load(Relaxed)
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.instruct(Instruction::Stop);
    }
}

impl Mailbox {
    fn post(&self, instruction: Instruction) {
        let _ = self.instructions.send(instruction);
        let _ = self.wake.write(1);
    }
}

impl RequestSender for LinkHandle {
    fn send(&self, request: Request) {
        self.1.post(Instruction::Send(self.0, Box::new(request)));
    }
}

impl Drop for LinkHandle {
    fn drop(&mut self) {
        self.1.post(Instruction::Close(self.0));
    }
}
