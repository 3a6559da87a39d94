//! Reading and writing many pipes and sockets of this process, without waiting for any one.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::socket::{Shutdown, shutdown};
use serde::{Deserialize, Serialize};

use crate::connections::program::Program;

/// The most that one descriptor reads or writes before the others have their turn.
pub const TURN_BYTES: usize = 64 << 10;
const READY_PER_TURN: usize = 64;

/// Names a descriptor, whichever process holds it.
pub type Token = u64;

/// What a descriptor has given. No bytes are its end.
#[derive(Serialize, Deserialize)]
pub struct Input(pub Token, #[serde(with = "serde_bytes")] pub Vec<u8>);

#[derive(Serialize, Deserialize)]
pub enum Output {
    Bytes(#[serde(with = "serde_bytes")] Vec<u8>),
    /// This program's file, which is read as it is sent, since many hosts may want it at once.
    OwnProgram,
}

struct Descriptor {
    file: File,
    unwritten: VecDeque<Output>,
    /// Of the first of those.
    written: usize,
}

pub struct Poller {
    descriptors: HashMap<Token, Descriptor>,
    readers: Epoll,
    /// Those that have something unwritten.
    writers: Epoll,
    program: Option<File>,
    buffer: Vec<u8>,
    /// How often a descriptor has had room for more of this program.
    pub copy_progress: u64,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            descriptors: HashMap::new(),
            readers: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            writers: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            program: None,
            buffer: vec![0; TURN_BYTES],
            copy_progress: 0,
        })
    }

    pub fn descriptors(&self) -> usize {
        self.descriptors.len()
    }

    pub fn add(&mut self, token: Token, descriptor: OwnedFd, is_read: bool) -> io::Result<()> {
        fcntl(&descriptor, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        if is_read {
            (self.readers).add(&descriptor, EpollEvent::new(EpollFlags::EPOLLIN, token))?;
        }
        let descriptor = Descriptor {
            file: descriptor.into(),
            unwritten: VecDeque::new(),
            written: 0,
        };
        self.descriptors.insert(token, descriptor);
        Ok(())
    }

    pub fn write(&mut self, token: Token, output: Output) {
        let Some(descriptor) = self.descriptors.get_mut(&token) else {
            return;
        };
        descriptor.unwritten.push_back(output);
        if descriptor.unwritten.len() == 1 {
            descriptor.write_some(&mut self.program, &mut self.buffer);
            if !descriptor.unwritten.is_empty() {
                let event = EpollEvent::new(EpollFlags::EPOLLOUT, token);
                let _ = self.writers.add(&descriptor.file, event);
            }
        }
    }

    /// How many outputs wait for the descriptor.
    pub fn unwritten(&self, token: Token) -> usize {
        (self.descriptors.get(&token)).map_or(0, |it| it.unwritten.len())
    }

    /// What the other end has had no room for is dropped.
    pub fn close(&mut self, token: Token) {
        if let Some(Descriptor { file, .. }) = self.descriptors.remove(&token) {
            // Closing alone would do none of this while a child that is being started has a copy.
            let _ = (self.readers.delete(&file), self.writers.delete(&file));
            let _ = shutdown(file.as_raw_fd(), Shutdown::Both);
        }
    }

    /// Writes what it can, and gives what has come, if it `may_read`. It returns early if one of
    /// `others` is readable, and says for each whether it is.
    pub fn turn(
        &mut self,
        others: &[BorrowedFd],
        may_read: bool,
        timeout: Option<Duration>,
    ) -> (Vec<Input>, Vec<bool>) {
        let readers = may_read.then(|| self.readers.0.as_fd());
        let all = (others.iter().copied().chain([self.writers.0.as_fd()])).chain(readers);
        let mut all = Vec::from_iter(all.map(|it| PollFd::new(it, PollFlags::POLLIN)));
        // Rounded up, so that the wait does not end just before its time.
        let timeout = timeout.and_then(|it| PollTimeout::try_from(it.as_millis() + 1).ok());
        let _ = poll(&mut all, timeout.unwrap_or(PollTimeout::NONE));
        let mut ready = Vec::from_iter(all.iter().map(|it| it.any() == Some(true)));
        let own = ready.split_off(others.len());
        if own[0] {
            self.write_ready();
        }
        match own.get(1) {
            Some(true) => (self.read_ready(), ready),
            _ => (Vec::new(), ready),
        }
    }

    fn write_ready(&mut self) {
        for token in ready_in(&self.writers) {
            if let Some(descriptor) = self.descriptors.get_mut(&token) {
                let is_copy = matches!(descriptor.unwritten.front(), Some(Output::OwnProgram));
                self.copy_progress += u64::from(is_copy);
                descriptor.write_some(&mut self.program, &mut self.buffer);
                if descriptor.unwritten.is_empty() {
                    let _ = self.writers.delete(&descriptor.file);
                }
            }
        }
    }

    fn read_ready(&mut self) -> Vec<Input> {
        let read = |token| {
            let mut file = &self.descriptors.get(&token)?.file;
            let count = match file.read(&mut self.buffer) {
                Err(error) if is_transient(&error) => return None,
                count => count.unwrap_or(0),
            };
            if count == 0 {
                let _ = self.readers.delete(file);
            }
            Some(Input(token, self.buffer[..count].to_vec()))
        };
        ready_in(&self.readers).filter_map(read).collect()
    }
}

impl Descriptor {
    /// A failure shows as the end of the link's input.
    fn write_some(&mut self, program: &mut Option<File>, buffer: &mut [u8]) {
        let mut write = || {
            let rest = match self.unwritten.front() {
                Some(Output::Bytes(bytes)) => &bytes[self.written..],
                Some(Output::OwnProgram) => {
                    let file = program.take().map_or_else(Program::own_content, Ok)?;
                    let count = program.insert(file).read_at(buffer, self.written as u64)?;
                    &buffer[..count]
                }
                None => &[],
            };
            self.written += self.file.write(rest)?;
            let is_over = match self.unwritten.front() {
                Some(Output::Bytes(bytes)) => self.written == bytes.len(),
                _ => rest.is_empty(),
            };
            io::Result::Ok(is_over)
        };
        match write() {
            Ok(false) => return,
            Ok(true) => drop(self.unwritten.pop_front()),
            Err(error) if is_transient(&error) => return,
            Err(_) => self.unwritten.clear(),
        }
        self.written = 0;
    }
}

fn ready_in(epoll: &Epoll) -> impl Iterator<Item = Token> + use<> {
    let mut events = [EpollEvent::empty(); READY_PER_TURN];
    let count = epoll.wait(&mut events, PollTimeout::ZERO).unwrap_or(0);
    events.into_iter().take(count).map(|event| event.data())
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
