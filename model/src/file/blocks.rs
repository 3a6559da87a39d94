//! The compression of format 2's content, block by block.
//!
//! Field names repeat, and shrink well. Sets of ranks and pids are packed already, and compressing
//! them would double the time to save a large job, so such blocks are stored as they are.

use std::io::{self, Read, Write};

const BLOCK_BYTES: usize = 128 << 10;
const MAX_BLOCK_BYTES: usize = 1 << 20;
/// The encoder writes names and numbers one by one, so a write this long is a packed list.
const LONG_WRITE_BYTES: usize = 256;
/// So that a small file cannot ask for much memory, the content up to the end of any block is at
/// most this many times as long as the blocks' bytes up to there, plus `FREE_BYTES`.
const MAX_RATIO: usize = 8;
const FREE_BYTES: usize = 1 << 20;

/// A block begins with two lengths: of its content, and of its bytes. If they differ, the bytes
/// are compressed with LZ4.
fn write_block(body: &mut Vec<u8>, length: usize, bytes: &[u8]) {
    body.extend((length as u32).to_le_bytes());
    body.extend((bytes.len() as u32).to_le_bytes());
    body.extend_from_slice(bytes);
}

fn is_within_ratio(content: usize, stored: usize) -> bool {
    content <= stored * MAX_RATIO + FREE_BYTES
}

/// Takes content, and gives the body.
#[derive(Default)]
pub(super) struct BlockWriter {
    pending: Vec<u8>,
    /// How many of those bytes are packed lists.
    pending_packed: usize,
    content_bytes: usize,
    stored_bytes: usize,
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
                    && is_within_ratio(self.content_bytes, self.stored_bytes + bytes.len())
            });
            let bytes = compressed.as_deref().unwrap_or(content);
            self.stored_bytes += bytes.len();
            write_block(&mut self.body, length, bytes);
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

/// The content of `body`, or none if that is damaged.
pub fn decompress(mut body: impl Read) -> io::Result<Option<Vec<u8>>> {
    let (mut content, mut bytes, mut stored_bytes) = (Vec::new(), Vec::new(), 0);
    let mut append = |length: usize, to: &mut Vec<u8>| {
        let read = (&mut body).take(length as u64).read_to_end(to);
        read.map(|read| read == length)
    };
    loop {
        bytes.clear();
        append(8, &mut bytes)?;
        let [length, stored] = match bytes.as_chunks() {
            ([], []) => return Ok(Some(content)),
            (&[a, b], _) => [a, b].map(|word| u32::from_le_bytes(word) as usize),
            _ => return Ok(None),
        };
        let start = content.len();
        stored_bytes += stored;
        if length > MAX_BLOCK_BYTES
            || stored > length
            || !is_within_ratio(start + length, stored_bytes)
        {
            return Ok(None);
        }
        let is_whole = if stored == length {
            append(stored, &mut content)?
        } else {
            bytes.clear();
            content.resize(start + length, 0);
            append(stored, &mut bytes)?
                && lz4_flex::block::decompress_into(&bytes, &mut content[start..]).ok()
                    == Some(length)
        };
        if !is_whole {
            return Ok(None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decompress(body: &[u8]) -> Option<Vec<u8>> {
        super::decompress(body).unwrap()
    }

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
        let opens = |length| {
            let mut body = Vec::new();
            write_block(&mut body, length, bytes);
            assert_eq!(decompress(&body[..body.len() - 1]), None);
            decompress(&body)
        };
        assert_eq!(
            [99, 100, 101, usize::MAX].map(|length| opens(length).is_some()),
            [false, true, false, false]
        );
    }
}
