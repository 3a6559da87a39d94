//! Messages on a byte stream: a greeting, then frames of a 32-bit length and a postcard body.

use std::io::{self, ErrorKind, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Both ends must be the same release, since postcard bodies do not describe themselves.
pub(crate) const GREETING: &str = concat!("whyhang ", env!("CARGO_PKG_VERSION"), "\n");

pub const MAX_FRAME_BYTES: u32 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("the other side closed the link")]
    Closed,
    #[error("the other side is not this release of whyhang")]
    Stranger,
    #[error("the other side does not have the key, or its words were changed on the way")]
    Forged,
    #[error("a message is larger than the limit of {MAX_FRAME_BYTES} bytes")]
    Oversized,
    #[error("a message is malformed")]
    Malformed(#[from] postcard::Error),
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for WireError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {
                Self::Closed
            }
            _ => Self::Io(error),
        }
    }
}

pub fn frame(message: &impl Serialize) -> Result<Vec<u8>, WireError> {
    let mut frame = postcard::to_extend(message, vec![0; 4])?;
    let length = u32::try_from(frame.len() - 4).unwrap_or(u32::MAX);
    if length > MAX_FRAME_BYTES {
        return Err(WireError::Oversized);
    }
    frame[..4].copy_from_slice(&length.to_le_bytes());
    Ok(frame)
}

pub struct Sender<W>(W);

impl<W: Write> Sender<W> {
    pub fn new(mut stream: W) -> Result<Self, WireError> {
        stream.write_all(GREETING.as_bytes())?;
        stream.flush()?;
        Ok(Self(stream))
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<(), WireError> {
        self.0.write_all(&frame(message)?)?;
        Ok(self.0.flush()?)
    }
}

pub struct Receiver<R>(R);

impl<R: Read> Receiver<R> {
    pub fn new(mut stream: R) -> Result<Self, WireError> {
        let mut greeting = [0; GREETING.len()];
        stream.read_exact(&mut greeting)?;
        if greeting != GREETING.as_bytes() {
            return Err(WireError::Stranger);
        }
        Ok(Self(stream))
    }

    pub fn receive<M: DeserializeOwned>(&mut self) -> Result<M, WireError> {
        let mut length = [0; 4];
        self.0.read_exact(&mut length)?;
        let length = u32::from_le_bytes(length);
        if length > MAX_FRAME_BYTES {
            return Err(WireError::Oversized);
        }
        // The buffer grows with the bytes that arrive, not with the length that was claimed.
        let mut body = Vec::new();
        if (&mut self.0).take(length.into()).read_to_end(&mut body)? < length as usize {
            return Err(WireError::Closed);
        }
        Ok(postcard::from_bytes(&body)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn receive(bytes: &[u8]) -> Result<String, WireError> {
        Receiver::new(bytes)?.receive()
    }

    #[test]
    fn a_message_arrives_whole_or_not_at_all() {
        let mut bytes = Vec::new();
        Sender::new(&mut bytes).unwrap().send(&"hello").unwrap();
        assert_eq!(receive(&bytes).unwrap(), "hello");
        for length in 0..bytes.len() {
            assert!(matches!(receive(&bytes[..length]), Err(WireError::Closed)));
        }
    }

    #[test]
    fn strangers_and_oversized_frames_are_refused() {
        let stranger = receive(b"GET / HTTP/1.1\r\nHost: example\r\n\r\n");
        assert!(matches!(stranger, Err(WireError::Stranger)));
        let oversized = receive(&[GREETING.as_bytes(), &[0xff; 4]].concat());
        assert!(matches!(oversized, Err(WireError::Oversized)));
    }
}
