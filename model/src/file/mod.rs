//! The snapshot file. `docs/formats.md` gives its layout.

mod blocks;
mod v1;
mod v2;

use std::io::{self, Read};

use serde::{Deserialize, Serialize};

use self::blocks::BlockWriter;
pub use self::blocks::{compress, decompress};
use crate::Snapshot;

/// The line ends show a transfer in text mode, as in PNG's signature.
const MAGIC: &[u8] = b"\x89whyhang\r\n\x1a\n";
const HEADER_BYTES: usize = 16;
/// Where the body begins in a file.
pub const BODY_OFFSET: usize = MAGIC.len() + HEADER_BYTES;

/// Adding to a [`Snapshot`] needs no new version. Removing, renaming or retyping a part of it does.
pub const VERSION: u32 = 2;
pub const MAX_BODY_BYTES: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
struct Header {
    #[serde(with = "postcard::fixint::le")]
    version: u32,
    #[serde(with = "postcard::fixint::le")]
    length: u64,
    #[serde(with = "postcard::fixint::le")]
    checksum: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(
        "it is not a whyhang snapshot, nor a core file; \
         make a snapshot with `whyhang attach --save FILE`"
    )]
    Foreign,
    #[error("it is cut off; copy it again from where it was saved")]
    CutOff,
    #[error("it is damaged; copy it again, in binary mode, from where it was saved")]
    Damaged,
    #[error(
        "it is in format version {0}, newer than version {VERSION} which this whyhang reads; \
         upgrade whyhang"
    )]
    Newer(u32),
    #[error("it holds `{0}`, which this whyhang does not know; upgrade whyhang")]
    Unknown(String),
    #[error("it is larger than the limit of 1 GiB; save fewer processes with --pids")]
    Oversized,
    #[error("{0}; check the path")]
    Io(io::Error),
}

/// As a source, the error would be printed a second time.
impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

pub fn begins_as_snapshot(mut input: impl Read) -> bool {
    let mut magic = [0; MAGIC.len()];
    input.read_exact(&mut magic).is_ok() && magic == MAGIC
}

pub fn encode(snapshot: &Snapshot) -> Result<Vec<u8>, FileError> {
    let mut blocks = BlockWriter::default();
    v2::write(snapshot, &mut blocks)?;
    with_header(VERSION, &blocks.finish()?)
}

/// The file that holds `body`, whatever that is. It lets tests and fuzzers pass the checksum.
pub fn with_header(version: u32, body: &[u8]) -> Result<Vec<u8>, FileError> {
    let header = Header {
        version,
        length: body.len() as u64,
        checksum: crc32fast::hash(body),
    };
    if header.length > MAX_BODY_BYTES {
        return Err(FileError::Oversized);
    }
    let header = postcard::to_stdvec(&header).map_err(io::Error::other)?;
    Ok([MAGIC, &header, body].concat())
}

pub fn decode(mut input: impl Read) -> Result<Snapshot, FileError> {
    let mut read_up_to = |length: u64| {
        let mut bytes = Vec::new();
        (&mut input).take(length).read_to_end(&mut bytes)?;
        io::Result::Ok(bytes)
    };
    match read_up_to(MAGIC.len() as u64)? {
        magic if magic == MAGIC => {}
        magic if !magic.is_empty() && MAGIC.starts_with(&magic) => return Err(FileError::CutOff),
        magic if magic.starts_with(&MAGIC[..8]) => return Err(FileError::Damaged),
        _ => return Err(FileError::Foreign),
    }
    let header = read_up_to(HEADER_BYTES as u64)?;
    let header: Header = postcard::from_bytes(&header).map_err(|_| FileError::CutOff)?;
    match header.version {
        0 => return Err(FileError::Damaged),
        1..=VERSION => {}
        newer => return Err(FileError::Newer(newer)),
    }
    if header.length > MAX_BODY_BYTES {
        return Err(FileError::Oversized);
    }
    let content = read_content(&header, input)?;
    let snapshot = match header.version {
        1 => v1::read(&content).ok_or(FileError::Damaged)?,
        _ => v2::read(&content)?,
    };
    match snapshot.is_consistent() {
        true => Ok(snapshot),
        false => Err(FileError::Damaged),
    }
}

/// Format 2's blocks are unpacked as they come, which saves a copy of the whole body.
fn read_content(header: &Header, input: impl Read) -> Result<Vec<u8>, FileError> {
    let mut body = Checksummed {
        input: input.take(header.length),
        hasher: crc32fast::Hasher::new(),
    };
    let content = match header.version {
        1 => {
            let mut content = Vec::new();
            body.read_to_end(&mut content)?;
            Some(content)
        }
        _ => decompress(&mut body)?,
    };
    io::copy(&mut body, &mut io::sink())?;
    if body.input.limit() > 0 {
        return Err(FileError::CutOff);
    }
    let is_intact = body.hasher.finalize() == header.checksum;
    content.filter(|_| is_intact).ok_or(FileError::Damaged)
}

struct Checksummed<R> {
    input: R,
    hasher: crc32fast::Hasher,
}

impl<R: Read> Read for Checksummed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}
