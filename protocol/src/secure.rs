//! Authentication and encryption with a key that is made for one use.
//!
//! A link begins with the greeting of [`wire`](crate::wire) in the clear, so that another release
//! can be told from a stranger. A Noise handshake follows, then records of a 16-bit length each.

use std::io::{self, Cursor, ErrorKind, Read, Write};
use std::sync::Arc;

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{ChaCha20Poly1305, KeyInit};
use snow::{Builder, HandshakeState, StatelessTransportState};

use crate::wire::{self, WireError};

/// Holds the key where one command starts many agents. Only a process's owner can read that.
pub const KEY_VARIABLE: &str = "WHYHANG_KEY";

const PATTERN: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
pub(crate) const HANDSHAKE_BYTES: usize = 48;
const TAG_BYTES: usize = 16;

/// One half is for links, and one for seals. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Key([[u8; 32]; 2]);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Agent,
    Launcher,
}

impl Key {
    pub const TEXT_BYTES: usize = 128;

    pub fn random() -> io::Result<Self> {
        let mut halves = [[0; 32]; 2];
        getrandom::fill(halves.as_flattened_mut()).map_err(io::Error::other)?;
        Ok(Self(halves))
    }

    pub fn to_text(&self) -> String {
        hex::encode(self.0.as_flattened())
    }

    pub fn from_text(text: &[u8]) -> Option<Self> {
        let mut halves = [[0; 32]; 2];
        hex::decode_to_slice(text, halves.as_flattened_mut()).ok()?;
        Some(Self(halves))
    }

    /// For a message that travels by other means. A sender must use each `round` once only.
    pub fn seal(&self, sender: u32, round: u64, message: &[u8]) -> Result<Vec<u8>, WireError> {
        let cipher = ChaCha20Poly1305::new(&self.0[1].into());
        (cipher.encrypt(&nonce(sender, round).into(), message)).map_err(|_| WireError::Oversized)
    }

    pub fn open(&self, sender: u32, round: u64, sealed: &[u8]) -> Result<Vec<u8>, WireError> {
        let cipher = ChaCha20Poly1305::new(&self.0[1].into());
        (cipher.decrypt(&nonce(sender, round).into(), sealed)).map_err(|_| WireError::Forged)
    }

    /// Proves to each other that both ends have this key.
    pub fn secure<R: Read, W: Write>(
        &self,
        role: Role,
        mut input: R,
        mut output: W,
    ) -> Result<(Decrypting<R>, Encrypting<W>), WireError> {
        wire::Sender::new(&mut output)?;
        wire::Receiver::new(&mut input)?;
        let mut state = self.handshake(role).map_err(io::Error::other)?;
        while !state.is_handshake_finished() {
            let mut message = [0; HANDSHAKE_BYTES];
            if state.is_my_turn() {
                (state.write_message(&[], &mut message)).map_err(io::Error::other)?;
                output.write_all(&message)?;
                output.flush()?;
            } else {
                input.read_exact(&mut message)?;
                (state.read_message(&message, &mut [])).map_err(|_| WireError::Forged)?;
            }
        }
        let cipher = state.into_stateless_transport_mode();
        let cipher = Arc::new(cipher.map_err(io::Error::other)?);
        let decrypting = Decrypting {
            stream: input,
            cipher: Arc::clone(&cipher),
            records: 0,
            plain: Cursor::default(),
        };
        let encrypting = Encrypting {
            stream: output,
            cipher,
            records: 0,
        };
        Ok((decrypting, encrypting))
    }

    /// The launcher's half of [`Self::secure`], once the agent's message is there. Gives the reply.
    pub(crate) fn answer(
        &self,
        message: &[u8],
    ) -> Result<([u8; HANDSHAKE_BYTES], StatelessTransportState), WireError> {
        let mut state = self.handshake(Role::Launcher).map_err(io::Error::other)?;
        (state.read_message(message, &mut [])).map_err(|_| WireError::Forged)?;
        let mut reply = [0; HANDSHAKE_BYTES];
        (state.write_message(&[], &mut reply)).map_err(io::Error::other)?;
        let cipher = state.into_stateless_transport_mode();
        Ok((reply, cipher.map_err(io::Error::other)?))
    }

    fn handshake(&self, role: Role) -> Result<HandshakeState, snow::Error> {
        let builder = Builder::new(PATTERN.parse()?).psk(0, &self.0[0])?;
        match role {
            Role::Agent => builder.build_initiator(),
            Role::Launcher => builder.build_responder(),
        }
    }
}

fn nonce(sender: u32, round: u64) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[..4].copy_from_slice(&sender.to_le_bytes());
    nonce[4..].copy_from_slice(&round.to_le_bytes());
    nonce
}

/// `record` is without its length, and `number` counts those before it.
pub(crate) fn decrypt(
    cipher: &StatelessTransportState,
    number: u64,
    record: &[u8],
) -> Result<Vec<u8>, WireError> {
    let mut plain = vec![0; record.len().saturating_sub(TAG_BYTES)];
    (cipher.read_message(number, record, &mut plain)).map_err(|_| WireError::Forged)?;
    Ok(plain)
}

pub struct Decrypting<R> {
    stream: R,
    cipher: Arc<StatelessTransportState>,
    records: u64,
    plain: Cursor<Vec<u8>>,
}

impl<R: Read> Read for Decrypting<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.plain.position() == self.plain.get_ref().len() as u64 {
            let mut length = [0; 2];
            self.stream.read_exact(&mut length)?;
            let mut record = vec![0; u16::from_le_bytes(length).into()];
            self.stream.read_exact(&mut record)?;
            let plain = decrypt(&self.cipher, self.records, &record)
                .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
            self.records += 1;
            self.plain = Cursor::new(plain);
        }
        self.plain.read(buffer)
    }
}

pub struct Encrypting<W> {
    pub(crate) stream: W,
    pub(crate) cipher: Arc<StatelessTransportState>,
    pub(crate) records: u64,
}

impl<W: Write> Write for Encrypting<W> {
    fn write(&mut self, plain: &[u8]) -> io::Result<usize> {
        let plain = &plain[..plain.len().min(usize::from(u16::MAX) - TAG_BYTES)];
        let length = plain.len() + TAG_BYTES;
        let mut record = vec![0; 2 + length];
        record[..2].copy_from_slice(&(length as u16).to_le_bytes());
        (self.cipher)
            .write_message(self.records, plain, &mut record[2..])
            .map_err(io::Error::other)?;
        self.records += 1;
        self.stream.write_all(&record)?;
        Ok(plain.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;
    use std::thread;

    use super::*;

    type End = Result<(Decrypting<UnixStream>, Encrypting<UnixStream>), WireError>;

    fn meet(agents: &Key, launchers: &Key) -> (End, End) {
        let end = |key: &Key, role, stream: UnixStream| {
            key.secure(role, stream.try_clone().unwrap(), stream)
        };
        let (one, other) = UnixStream::pair().unwrap();
        thread::scope(|scope| {
            let agent = scope.spawn(|| end(agents, Role::Agent, one));
            let launcher = end(launchers, Role::Launcher, other);
            (agent.join().unwrap(), launcher)
        })
    }

    #[test]
    fn only_the_same_key_makes_a_link() {
        let key = Key::random().unwrap();
        let (agent, launcher) = meet(&Key::random().unwrap(), &key);
        assert!(agent.is_err() && matches!(launcher, Err(WireError::Forged)));

        let copy = Key::from_text(key.to_text().as_bytes()).unwrap();
        let (agent, launcher) = meet(&copy, &key);
        let (long, mut output) = ("ab".repeat(100_000), agent.unwrap().1);
        thread::scope(|scope| {
            scope.spawn(|| wire::Sender::new(&mut output).unwrap().send(&long).unwrap());
            let mut link = wire::Receiver::new(launcher.unwrap().0).unwrap();
            assert_eq!(link.receive::<String>().unwrap(), long);
        });
    }

    #[test]
    fn a_record_is_unreadable_on_its_way_and_cannot_be_changed_or_repeated() {
        for changed in [false, true] {
            let key = Key::random().unwrap();
            let (agent, launcher) = meet(&key, &key);
            let (mut output, mut input) = (agent.unwrap().1, launcher.unwrap().0);
            output.write_all(b"secret").unwrap();
            let mut record = [0; 2 + 6 + TAG_BYTES];
            input.stream.read_exact(&mut record).unwrap();
            assert_ne!(&record[2..8], b"secret");
            record[2] ^= u8::from(changed);
            output.stream.write_all(&record.repeat(2)).unwrap();
            assert_eq!(input.read_exact(&mut [0; 6]).is_ok(), !changed);
            assert!(input.read_exact(&mut [0; 6]).is_err());
        }
    }

    #[test]
    fn a_seal_opens_only_for_its_key_sender_and_round() {
        let key = Key::random().unwrap();
        let sealed = key.seal(3, 7, b"secret").unwrap();
        assert_ne!(&sealed[..6], b"secret");
        assert_eq!(key.open(3, 7, &sealed).unwrap(), b"secret");
        assert!(key.open(4, 7, &sealed).is_err() && key.open(3, 8, &sealed).is_err());
        assert!(Key::random().unwrap().open(3, 7, &sealed).is_err());
    }
}
