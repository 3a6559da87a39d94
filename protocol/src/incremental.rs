//! Links that never wait: bytes are pushed in as they come, and whole messages are taken out. One
//! thread can serve any number of them.

use std::io::Write;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::secure::{self, Encrypting, HANDSHAKE_BYTES, Key};
use crate::wire::{self, GREETING, MAX_FRAME_BYTES, WireError};

/// Bytes that have come and have not been used. It grows with those, not with a claimed length.
#[derive(Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    used: usize,
}

impl Inbox {
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.used));
        self.bytes.extend_from_slice(bytes);
    }

    fn peek<const N: usize>(&mut self) -> Option<[u8; N]> {
        // Thousands of idle links must not each keep the room of their largest message.
        if self.used == self.bytes.len() {
            *self = Self::default();
        }
        self.bytes[self.used..].first_chunk().copied()
    }

    fn take(&mut self, length: usize) -> Option<&[u8]> {
        let taken = self.bytes[self.used..].get(..length)?;
        self.used += length;
        Some(taken)
    }

    /// Whether the greeting has come.
    fn take_greeting(&mut self) -> Result<bool, WireError> {
        match self.take(GREETING.len()) {
            Some(greeting) if greeting != GREETING.as_bytes() => Err(WireError::Stranger),
            greeting => Ok(greeting.is_some()),
        }
    }

    /// The next [`wire::frame`], once all of it is there.
    pub fn take_frame<M: DeserializeOwned>(&mut self) -> Result<Option<M>, WireError> {
        match self.peek().map(u32::from_le_bytes) {
            Some(length) if length > MAX_FRAME_BYTES => Err(WireError::Oversized),
            Some(length) => {
                let frame = self.take(4 + length as usize);
                Ok(frame.map(|it| postcard::from_bytes(&it[4..])).transpose()?)
            }
            None => Ok(None),
        }
    }
}

/// The launcher's end of a link whose agent uses [`Key::secure`].
pub struct LauncherEnd {
    stage: Stage,
    input: Inbox,
    /// What is to be sent before the first record.
    output: Vec<u8>,
}

enum Stage {
    Greeting(Key),
    Handshake(Key),
    Secure {
        records: u64,
        plain: Inbox,
        is_greeted: bool,
        output: Encrypting<Vec<u8>>,
    },
}

impl LauncherEnd {
    pub fn new(key: Key) -> Self {
        Self {
            stage: Stage::Greeting(key),
            input: Inbox::default(),
            output: GREETING.into(),
        }
    }

    /// Whether the other end has shown that it has the key.
    pub fn is_secure(&self) -> bool {
        matches!(self.stage, Stage::Secure { .. })
    }

    /// Call [`Self::receive`] afterwards, until it has no more.
    pub fn push(&mut self, bytes: &[u8]) {
        self.input.push(bytes);
    }

    pub fn receive<M: DeserializeOwned>(&mut self) -> Result<Option<M>, WireError> {
        loop {
            match &mut self.stage {
                Stage::Greeting(key) => match self.input.take_greeting()? {
                    true => self.stage = Stage::Handshake(key.clone()),
                    false => return Ok(None),
                },
                Stage::Handshake(key) => {
                    let Some(message) = self.input.take(HANDSHAKE_BYTES) else {
                        return Ok(None);
                    };
                    let (reply, cipher) = key.answer(message)?;
                    self.output.extend(reply);
                    let mut output = Encrypting {
                        stream: Vec::new(),
                        cipher: Arc::new(cipher),
                        records: 0,
                    };
                    wire::Sender::new(&mut output)?;
                    self.stage = Stage::Secure {
                        records: 0,
                        plain: Inbox::default(),
                        is_greeted: false,
                        output,
                    };
                }
                Stage::Secure {
                    records,
                    plain,
                    is_greeted,
                    output,
                } => {
                    *is_greeted = *is_greeted || plain.take_greeting()?;
                    if *is_greeted && let Some(message) = plain.take_frame()? {
                        return Ok(Some(message));
                    }
                    let length = self.input.peek().map(u16::from_le_bytes);
                    let Some(record) = length.and_then(|it| self.input.take(2 + usize::from(it)))
                    else {
                        return Ok(None);
                    };
                    plain.push(&secure::decrypt(&output.cipher, *records, &record[2..])?);
                    *records += 1;
                }
            }
        }
    }

    /// Does nothing until the link is secure.
    pub fn send(&mut self, message: &impl Serialize) -> Result<(), WireError> {
        if let Stage::Secure { output, .. } = &mut self.stage {
            output.write_all(&wire::frame(message)?)?;
        }
        Ok(())
    }

    /// The bytes that are due to the other end.
    pub fn take_output(&mut self) -> Vec<u8> {
        let mut bytes = std::mem::take(&mut self.output);
        if let Stage::Secure { output, .. } = &mut self.stage {
            bytes.extend(std::mem::take(&mut output.stream));
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::net::UnixStream;
    use std::thread;

    use super::*;
    use crate::secure::Role;

    /// What the launcher hears of an agent that sends `words` and then repeats its answer.
    fn hear(key: Key, agents: Key, words: String, piece: usize) -> Result<Vec<String>, WireError> {
        let (mut own, other) = UnixStream::pair().unwrap();
        thread::spawn(move || -> Result<(), WireError> {
            let (input, output) = agents.secure(Role::Agent, &other, &other)?;
            let mut sender = wire::Sender::new(output)?;
            sender.send(&words)?;
            sender.send(&wire::Receiver::new(input)?.receive::<String>()?)
        });
        let (mut end, mut heard, mut bytes) = (LauncherEnd::new(key), Vec::new(), vec![0; piece]);
        while heard.len() < 2 {
            own.write_all(&end.take_output())?;
            let count = own.read(&mut bytes)?;
            assert!(count > 0);
            end.push(&bytes[..count]);
            while let Some(message) = end.receive()? {
                heard.push(message);
                end.send(&"answer")?;
            }
        }
        Ok(heard)
    }

    #[test]
    fn messages_arrive_whole_however_the_bytes_are_cut() {
        let key = Key::random().unwrap();
        for (length, piece) in [(0, 1), (300, 1), (200_000, 777), (200_000, 1 << 20)] {
            let words = "x".repeat(length);
            let heard = hear(key.clone(), key.clone(), words.clone(), piece);
            assert_eq!(heard.unwrap(), [&words, "answer"]);
        }
    }

    #[test]
    fn strangers_other_keys_and_oversized_frames_are_refused() {
        let [key, other] = [(); 2].map(|()| Key::random().unwrap());
        let heard = hear(key.clone(), other, String::new(), 99);
        assert!(matches!(heard, Err(WireError::Forged)));
        let mut end = LauncherEnd::new(key);
        end.push(b"GET / HTTP/1.1\r\nHost: example\r\n\r\n");
        assert!(matches!(end.receive::<()>(), Err(WireError::Stranger)));
        let mut inbox = Inbox::default();
        inbox.push(&[0xff; 4]);
        assert!(matches!(
            inbox.take_frame::<()>(),
            Err(WireError::Oversized)
        ));
    }
}
