//! The content of a section, decompressed if need be.

use std::ops::{Deref, Range};
use std::sync::Arc;

use object::read::elf::{CompressionHeader, SectionHeader};
use object::{LittleEndian as Le, elf};

use super::Elf;

/// 32-bit DWARF cannot address more.
const MAX_SECTION_BYTES: u64 = 4 << 30;
/// Debug information shrinks about fourfold; zlib cannot pass 1,032.
const MAX_RATIO: u64 = 1032;

#[derive(Clone)]
pub enum SectionData {
    InFile(Arc<Elf>, Range<usize>),
    Unpacked(Arc<Vec<u8>>),
}

impl Default for SectionData {
    fn default() -> Self {
        Self::Unpacked(Arc::default())
    }
}

impl Deref for SectionData {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::InFile(elf, range) => &elf.bytes()[range.clone()],
            Self::Unpacked(bytes) => bytes,
        }
    }
}

/// A section as its file has it.
pub struct StoredSection<'a> {
    pub name: &'static str,
    pub is_compressed: bool,
    pub bytes: &'a [u8],
}

impl<'a> StoredSection<'a> {
    /// What [`SectionData::load`] would read.
    pub fn find(elf: &'a Elf, name: &'static str) -> Option<Self> {
        let (is_compressed, bytes) = match elf.section(name) {
            Some(section) => (
                section.compression(Le, elf.bytes()).ok()?.is_some(),
                &elf.bytes()[elf.file_range(section)?],
            ),
            None => (true, in_gnu_form(elf, name)?),
        };
        Some(Self {
            name,
            is_compressed,
            bytes,
        })
    }
}

/// The form of compression that came before SHF_COMPRESSED.
fn in_gnu_form<'a>(elf: &'a Elf, name: &str) -> Option<&'a [u8]> {
    elf.section_bytes(&format!(".z{}", name.strip_prefix('.')?))
}

impl SectionData {
    pub fn load(elf: &Arc<Elf>, name: &str) -> Option<Self> {
        let Some(section) = elf.section(name) else {
            let packed = in_gnu_form(elf, name)?;
            let (size, packed) = packed.strip_prefix(b"ZLIB")?.split_first_chunk()?;
            return unpack(elf::ELFCOMPRESS_ZLIB, packed, u64::from_be_bytes(*size));
        };
        let range = elf.file_range(section)?;
        match section.compression(Le, elf.bytes()).ok()? {
            None => Some(Self::InFile(Arc::clone(elf), range)),
            Some((header, start, _)) => {
                let packed = elf.bytes().get(start as usize..range.end)?;
                unpack(header.ch_type(Le), packed, header.ch_size(Le))
            }
        }
    }
}

fn unpack(method: elf::CompressionType, packed: &[u8], size: u64) -> Option<SectionData> {
    if size > MAX_SECTION_BYTES.min(MAX_RATIO * packed.len() as u64) {
        return None;
    }
    let mut bytes = vec![0; size as usize];
    let length = match method {
        elf::ELFCOMPRESS_ZLIB => (libdeflater::Decompressor::new())
            .zlib_decompress(packed, &mut bytes)
            .ok()?,
        elf::ELFCOMPRESS_ZSTD => (ruzstd::decoding::FrameDecoder::new())
            .decode_all(packed, &mut bytes)
            .ok()?,
        _ => return None,
    };
    (length == bytes.len()).then(|| SectionData::Unpacked(Arc::new(bytes)))
}
