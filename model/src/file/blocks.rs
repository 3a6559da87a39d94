//! The compression of format 2's content, block by block.
//!
//! Field names repeat, and shrink well. Sets of ranks and pids are packed already, and compressing
//! them would double the time to save a large job, so such blocks are stored as they are.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

const BLOCK_BYTES: usize = 128 << 10;
const MAX_BLOCK_BYTES: usize = 1 << 20;
/// The encoder writes names and numbers one by one, so a write this long is a packed list.
const LONG_WRITE_BYTES: usize = 256;
/// So that a small file cannot ask for much memory, the content up to the end of any block is at
/// most this many times as long as the body up to there, plus `FREE_BYTES`.
const MAX_RATIO: usize = 8;
const FREE_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Block<'a> {
    /// Of its content. The block is compressed with LZ4 unless `bytes` is as long.
    length: usize,
    #[serde(with = "serde_bytes")]
    bytes: &'a [u8],
}

fn is_within_ratio(content: usize, body: usize) -> bool {
    content <= body * MAX_RATIO + FREE_BYTES
}

/// Takes content, and gives the body.
#[derive(Default)]
pub(super) struct BlockWriter {
    pending: Vec<u8>,
    /// How many of those bytes are packed lists.
    pending_packed: usize,
    content_bytes: usize,
    body: Vec<u8>,
}

impl BlockWriter {
    pub(super) fn finish(mut self) -> io::Result<Vec<u8>> {
        self.flush()?;
        Ok(self.body)
    }
}

impl Write for BlockWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.pending.extend_from_slice(bytes);
        if bytes.len() >= LONG_WRITE_BYTES {
            self.pending_packed += bytes.len();
        }
        if self.pending.len() >= BLOCK_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let is_mostly_packed = 4 * self.pending_packed > 3 * self.pending.len();
        for content in self.pending.chunks(MAX_BLOCK_BYTES) {
            let length = content.len();
            self.content_bytes += length;
            let compressed = (!is_mostly_packed).then(|| lz4_flex::block::compress(content));
            let compressed = compressed.filter(|bytes| {
                bytes.len() < length
                    && is_within_ratio(self.content_bytes, self.body.len() + bytes.len())
            });
            let bytes = compressed.as_deref().unwrap_or(content);
            postcard::to_io(&Block { length, bytes }, &mut self.body).map_err(io::Error::other)?;
        }
        self.pending.clear();
        self.pending_packed = 0;
        Ok(())
    }
}

/// The body that holds `content`.
pub fn compress(content: &[u8]) -> io::Result<Vec<u8>> {
    let mut writer = BlockWriter::default();
    for piece in content.chunks(LONG_WRITE_BYTES / 2) {
        writer.write_all(piece)?;
    }
    writer.finish()
}

/// The content of `body`, unless that is damaged.
pub fn decompress(body: &[u8]) -> Option<Vec<u8>> {
    let (mut content, mut rest) = (Vec::with_capacity(body.len()), body);
    while !rest.is_empty() {
        let (Block { length, bytes }, after) = postcard::take_from_bytes(rest).ok()?;
        rest = after;
        let start = content.len();
        if length > MAX_BLOCK_BYTES || !is_within_ratio(start + length, body.len() - rest.len()) {
            return None;
        }
        if bytes.len() == length {
            content.extend_from_slice(bytes);
        } else {
            content.resize(start + length, 0);
            if lz4_flex::block::decompress_into(bytes, &mut content[start..]).ok()? != length {
                return None;
            }
        }
    }
    Some(content)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn content_of_any_kind_and_length_comes_back() {
        let noise = |at: usize| (at.wrapping_mul(at).wrapping_mul(0x9e37_79b9) >> 24) as u8;
        for length in [0, 1, BLOCK_BYTES, 2 * BLOCK_BYTES + 1] {
            for content in [vec![7; length], (0..length).map(noise).collect()] {
                assert!(decompress(&compress(&content).unwrap()) == Some(content));
            }
        }
    }

    #[test]
    fn a_packed_list_is_stored_however_long_it_is() {
        let (mut writer, list) = (BlockWriter::default(), vec![7; 2 * MAX_BLOCK_BYTES + 1]);
        writer.write_all(&list).unwrap();
        let body = writer.finish().unwrap();
        assert!(body.len() > list.len() && decompress(&body) == Some(list));
    }

    #[test]
    fn the_writer_keeps_to_the_ratio_that_the_reader_demands() {
        let content = vec![0; 4 * FREE_BYTES];
        let body = compress(&content).unwrap();
        assert!(body.len() < content.len() / (MAX_RATIO / 2));
        assert!(decompress(&body) == Some(content));

        let block = compress(&[0; BLOCK_BYTES]).unwrap();
        let opens = |blocks| decompress(&block.repeat(blocks)).is_some();
        let free = FREE_BYTES / BLOCK_BYTES;
        assert_eq!((opens(free), opens(free + 1)), (true, false));
    }

    #[test]
    fn a_block_must_have_the_length_that_it_claims() {
        let bytes = &lz4_flex::block::compress(&[0; 100]);
        let opens = |length| decompress(&postcard::to_stdvec(&Block { length, bytes }).unwrap());
        assert_eq!(
            [99, 100, 101, usize::MAX].map(|length| opens(length).is_some()),
            [false, true, false, false]
        );
    }
}
