//! A single link in both directions. Each has a thread, so that its loss is noticed during any work.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender, unbounded};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::wire::{self, WireError};

pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// The `MPI_Init` of daemons takes its time on a large machine. Both ends wait longer for each so many.
pub const HOSTS_PER_TIMEOUT: u32 = 1024;
const STACK_BYTES: usize = 256 << 10;

pub type Input = Box<dyn Read + Send>;
pub type Output = Box<dyn Write + Send>;

/// The default message is the heartbeat. Dropping the result closes `output`.
pub fn start_sending<M>(output: Output) -> io::Result<Sender<M>>
where
    M: Serialize + Default + Send + 'static,
{
    let (sender, messages) = unbounded();
    spawn(move || -> Result<(), WireError> {
        let mut link = wire::Sender::new(output)?;
        loop {
            match messages.recv_timeout(HEARTBEAT) {
                Ok(message) => link.send(&message)?,
                Err(RecvTimeoutError::Timeout) => link.send(&M::default())?,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        }
    })?;
    Ok(sender)
}

/// Hands over each message for as long as `take` says yes, and at last why there are no more.
pub fn start_receiving<M: DeserializeOwned>(
    input: Input,
    mut take: impl FnMut(Result<M, WireError>) -> bool + Send + 'static,
) -> io::Result<()> {
    spawn(move || {
        let receive = || {
            let mut link = wire::Receiver::new(io::BufReader::new(input))?;
            while take(Ok(link.receive()?)) {}
            Ok(())
        };
        receive().map_err(|error| take(Err(error)))
    })
}

fn spawn<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> io::Result<()> {
    let builder = thread::Builder::new().stack_size(STACK_BYTES);
    builder.spawn(work).map(drop)
}

/// One direction of a connection. Dropping either closes both.
pub struct Half(Arc<TcpStream>);

pub fn halves(stream: &Arc<TcpStream>) -> (Half, Half) {
    let _ = stream.set_nodelay(true);
    (Half(Arc::clone(stream)), Half(Arc::clone(stream)))
}

impl Read for Half {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

impl Write for Half {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Half {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}
