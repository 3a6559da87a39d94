//! The bytes of a core from its start, however it is compressed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// `xz -9` needs 65 MiB, and ruzstd's own limit is 128 MiB.
const MAX_XZ_KIBIBYTES: u32 = 128 << 10;
const BUFFER_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    Plain,
    Zstd,
    Lz4,
    Xz,
}

impl Compression {
    pub fn of(file: &File) -> Self {
        let mut magic = [0; 4];
        match file.read_exact_at(&mut magic, 0).map(|()| magic) {
            // pzstd begins with a frame that is to be skipped.
            Ok([0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18]) => Self::Zstd,
            Ok([0x04, 0x22, 0x4d, 0x18]) => Self::Lz4,
            Ok([0xfd, b'7', b'z', b'X']) => Self::Xz,
            _ => Self::Plain,
        }
    }

    pub fn stream(self, file: &File) -> Box<dyn Read + '_> {
        let input = || BufReader::with_capacity(BUFFER_BYTES, file);
        match self {
            Self::Plain => Box::new(BufReader::new(file)),
            Self::Zstd => Box::new(Zstd {
                input: input(),
                decoder: FrameDecoder::new(),
                is_broken: false,
            }),
            Self::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(input())),
            Self::Xz => {
                let decoder = lzma_rust2::XzReader::new_mem_limit(input(), true, MAX_XZ_KIBIBYTES);
                Box::new(decoder)
            }
        }
    }
}

/// ruzstd's own reader stops after one frame, and checks no checksum.
struct Zstd<R> {
    input: R,
    decoder: FrameDecoder,
    is_broken: bool,
}

/// An empty last block, and room for a checksum.
const ZSTD_END: [u8; 7] = [1, 0, 0, 0, 0, 0, 0];

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        const ONE: BlockDecodingStrategy = BlockDecodingStrategy::UptoBlocks(1);
        let Self {
            input,
            decoder,
            is_broken,
        } = self;
        while decoder.can_collect() == 0 {
            if *is_broken {
                return Err(io::ErrorKind::InvalidData.into());
            }
            if !decoder.is_finished() {
                *is_broken = decoder.decode_blocks(&mut *input, ONE).is_err();
                // The decoder keeps a window of megabytes back until its frame ends.
                if *is_broken {
                    (decoder.decode_blocks(&ZSTD_END[..], ONE)).map_err(io::Error::other)?;
                }
                continue;
            }
            let stored = decoder.get_checksum_from_data();
            if stored.is_some() && stored != decoder.get_calculated_checksum() {
                return Err(io::ErrorKind::InvalidData.into());
            }
            if input.fill_buf()?.is_empty() {
                return Ok(0);
            }
            match decoder.reset(&mut *input) {
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                    length,
                    ..
                })) => drop(io::copy(&mut input.take(length.into()), &mut io::sink())?),
                other => other.map_err(io::Error::other)?,
            }
        }
        decoder.read(buffer)
    }
}
