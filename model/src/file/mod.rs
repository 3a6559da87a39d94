//! The snapshot file. `docs/formats.md` gives its layout.

mod v1;

use std::io::{self, Read};

use serde::{Deserialize, Serialize};

use crate::Snapshot;

/// The line ends show a transfer in text mode, as in PNG's signature.
const MAGIC: &[u8] = b"\x89whyhang\r\n\x1a\n";
const HEADER_BYTES: usize = 16;

/// Any change to a type inside [`Snapshot`] after a release needs a new version and a migration.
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
    let body = postcard::to_stdvec(snapshot).map_err(io::Error::other)?;
    let header = Header {
        version: VERSION,
        length: body.len() as u64,
        checksum: crc32fast::hash(&body),
    };
    if header.length > MAX_BODY_BYTES {
        return Err(FileError::Oversized);
    }
    let header = postcard::to_stdvec(&header).map_err(io::Error::other)?;
    Ok([MAGIC, &header, &body].concat())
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
    let body = read_up_to(header.length)?;
    if (body.len() as u64) < header.length {
        return Err(FileError::CutOff);
    }
    if crc32fast::hash(&body) != header.checksum {
        return Err(FileError::Damaged);
    }
    let snapshot = match header.version {
        1 => postcard::from_bytes::<v1::Snapshot>(&body).map(Snapshot::from),
        _ => postcard::from_bytes(&body),
    };
    (snapshot.ok())
        .filter(Snapshot::is_consistent)
        .ok_or(FileError::Damaged)
}
