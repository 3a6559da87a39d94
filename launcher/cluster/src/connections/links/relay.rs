//! A process that holds descriptors for the launcher, since the limit on them is one process's.
//!
//! It only copies bytes. Its standard input is a socket that brings orders and descriptors, and its
//! standard output carries what those have given.

use std::io::{self, IoSlice, IoSliceMut, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::{Deserialize, Serialize};
use whyhang_agent::TOOL_VARIABLE;
use whyhang_protocol::incremental::Inbox;
use whyhang_protocol::wire::{self, WireError};

use super::poller::{Input, Output, Poller, TURN_BYTES, Token};

/// A relay takes orders whatever else it waits for, so one that does not has failed.
const ORDER_TIMEOUT: Duration = Duration::from_secs(10);
/// With this many turns' inputs that the launcher has not taken, a relay reads no more.
const MAX_UNTAKEN: usize = 2;
const TO_LAUNCHER: Token = Token::MAX;

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// A descriptor comes with it.
    Add {
        token: Token,
        is_read: bool,
    },
    Write(Token, Output),
    Close(Token),
}

/// The launcher's end. The relay exits when this is dropped.
pub struct Relay {
    orders: UnixStream,
    process: Child,
    pub inputs: Inbox,
    pub descriptors: usize,
}

impl Relay {
    /// Also gives the pipe whose bytes belong into `inputs`.
    pub fn start() -> io::Result<(Self, OwnedFd)> {
        let (orders, theirs) = UnixStream::pair()?;
        orders.set_write_timeout(Some(ORDER_TIMEOUT))?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("whyhang").arg("relay").env(TOOL_VARIABLE, "1");
        // Ctrl-C is for the launcher, which may go on after it.
        command.process_group(0).stdin(OwnedFd::from(theirs));
        let mut process = command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let pipe = process.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let relay = Self {
            orders,
            process,
            inputs: Inbox::default(),
            descriptors: 0,
        };
        Ok((relay, pipe.into()))
    }

    /// A relay that fails is killed, which ends its pipe.
    pub fn order(&mut self, order: &Order, descriptor: Option<OwnedFd>) {
        let send = || -> Result<(), WireError> {
            let (frame, mut sent) = (wire::frame(order)?, 0);
            while let (Some(descriptor), 0) = (&descriptor, sent) {
                let (socket, rights) = (self.orders.as_raw_fd(), [descriptor.as_raw_fd()]);
                let (bytes, rights) =
                    ([IoSlice::new(&frame)], [ControlMessage::ScmRights(&rights)]);
                sent = match sendmsg::<()>(socket, &bytes, &rights, MsgFlags::empty(), None) {
                    Err(Errno::EINTR) => 0,
                    sent => sent.map_err(io::Error::from)?,
                };
            }
            Ok((&self.orders).write_all(&frame[sent..])?)
        };
        if let Err(error) = send() {
            tracing::debug!(%error, "a relay has failed");
            let _ = self.orders.shutdown(std::net::Shutdown::Both);
            let _ = self.process.kill();
        }
    }
}

/// Runs this process as a relay, until its launcher is gone.
pub fn serve() -> Result<(), WireError> {
    let (socket, mut poller) = (io::stdin(), Poller::new()?);
    poller.add(
        TO_LAUNCHER,
        io::stdout().as_fd().try_clone_to_owned()?,
        false,
    )?;
    let (mut orders, mut bytes) = (Inbox::default(), vec![0; TURN_BYTES]);
    let mut arrived = std::collections::VecDeque::new();
    loop {
        let may_read = poller.unwritten(TO_LAUNCHER) < MAX_UNTAKEN;
        let (mut inputs, ready) = poller.turn(&[socket.as_fd()], may_read, None);
        if ready[0] {
            match receive(socket.as_raw_fd(), &mut bytes, &mut arrived) {
                Ok(0) => return Ok(()),
                Ok(count) => orders.push(&bytes[..count]),
                Err(Errno::EINTR) => {}
                Err(error) => return Err(io::Error::from(error).into()),
            }
        }
        while let Some(order) = orders.take_frame()? {
            match order {
                Order::Add { token, is_read } => {
                    let descriptor = arrived.pop_front().ok_or(WireError::Stranger)?;
                    if poller.add(token, descriptor, is_read).is_err() {
                        inputs.push(Input(token, Vec::new()));
                    }
                }
                Order::Write(token, output) => poller.write(token, output),
                Order::Close(token) => poller.close(token),
            }
        }
        if !inputs.is_empty() {
            poller.write(TO_LAUNCHER, Output::Bytes(wire::frame(&inputs)?));
        }
    }
}

/// Linux ends a read at each message that has descriptors, so one comes at a time.
fn receive(
    socket: RawFd,
    bytes: &mut [u8],
    descriptors: &mut impl Extend<OwnedFd>,
) -> nix::Result<usize> {
    let (mut bytes, mut control) = ([IoSliceMut::new(bytes)], nix::cmsg_space!(RawFd));
    let message = recvmsg::<()>(socket, &mut bytes, Some(&mut control), MsgFlags::empty())?;
    for control in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(numbers) = control {
            #[allow(unsafe_code)]
            // SAFETY: the kernel has just opened these for us, and nothing else knows them.
            descriptors.extend((numbers.into_iter()).map(|it| unsafe { OwnedFd::from_raw_fd(it) }));
        }
    }
    Ok(message.bytes)
}
