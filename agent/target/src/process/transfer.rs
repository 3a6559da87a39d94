//! Calls that move all of their data unless a signal comes, and what is left of one that was cut
//! short: blocking writes to pipes, sockets and terminals, receives with `MSG_WAITALL`, and reads of
//! zeros or random bytes.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use nix::libc;
use procfs::process::Process;

use super::LiveMemory;
use super::task::Task;
use crate::arch::{RawRegisters, stopped_thread};
use crate::memory::Memory;

/// The kernel moves no more in one call.
const MAX_BYTES: u64 = 0x7fff_f000;
/// With any other, such as `MSG_DONTWAIT` or `MSG_PEEK`, a call does not go on where it ended.
const PLAIN_FLAGS: i32 = libc::MSG_NOSIGNAL | libc::MSG_MORE | libc::MSG_WAITALL;
/// Those of `struct msghdr`.
const MESSAGE_WORDS: usize = 7;

pub struct Transfer {
    number: i64,
    /// For the rest, but for the address of `pieces`.
    arguments: [u64; 6],
    /// The addresses and lengths that are left of a vector.
    pieces: Option<Vec<[u64; 2]>>,
    /// How many words [`Self::rest`] may need, however much is done.
    pub room: usize,
}

#[derive(PartialEq)]
enum DescriptorKind {
    Socket {
        inode: u64,
    },
    PipeOrTerminal,
    /// `/dev/zero` or `/dev/urandom`.
    EndlessDevice,
}

impl Transfer {
    /// For a thread on its way out of a call. None if a short count is that call's own answer.
    pub fn cut_short(task: Task, all: &RawRegisters) -> Option<Self> {
        let (number, [a, b, c, d, e, f]) = stopped_thread::current_call(all)?;
        let (done, memory) = (stopped_thread::result(all)? as u64, LiveMemory(task.tid));
        let left = |count: u64| count.min(MAX_BYTES).checked_sub(done).filter(|&it| it > 0);
        let (mut descriptor, mut flags, mut vector) = (a, 0, None);
        let arguments = match number {
            libc::SYS_write | libc::SYS_read => [a, b.checked_add(done)?, left(c)?, 0, 0, 0],
            libc::SYS_pread64 => [a, b.checked_add(done)?, left(c)?, d, 0, 0],
            // Before Linux 5.6, `GRND_RANDOM` gives only as much as there is.
            libc::SYS_getrandom if c as u32 & libc::GRND_RANDOM == 0 => {
                return Some(Self {
                    number,
                    arguments: [a.checked_add(done)?, left(b)?, c, 0, 0, 0],
                    pieces: None,
                    room: 0,
                });
            }
            libc::SYS_sendto | libc::SYS_recvfrom => {
                flags = d as i32;
                [a, b.checked_add(done)?, left(c)?, d, 0, 0]
            }
            libc::SYS_writev | libc::SYS_readv => {
                vector = Some((b, c));
                [a, 0, 0, 0, 0, 0]
            }
            libc::SYS_sendmsg | libc::SYS_recvmsg => {
                let field = |index: u64| memory.word(b.checked_add(8 * index)?);
                // What is sent goes with the first byte, but may be received with any.
                if number == libc::SYS_recvmsg && field(4)? != 0 {
                    return None;
                }
                (flags, vector) = (c as i32, Some((field(2)?, field(3)?)));
                [a, 0, c, 0, 0, 0]
            }
            // The kernel has moved the offsets on.
            libc::SYS_sendfile => [a, b, c, left(d)?, 0, 0],
            libc::SYS_splice => {
                descriptor = c;
                // Having moved something, the call would not wait for its pipe to fill again.
                [a, b, c, d, left(e)?, f | u64::from(libc::SPLICE_F_NONBLOCK)]
            }
            _ => return None,
        };
        let receives = matches!(number, libc::SYS_recvfrom | libc::SYS_recvmsg);
        if flags & !PLAIN_FLAGS != 0 || (receives && flags & libc::MSG_WAITALL == 0) {
            return None;
        }
        let pieces = match vector {
            Some((address, count)) => Some(pieces_after(done, &memory, address, count)?),
            None => None,
        };
        let reads = matches!(number, libc::SYS_read | libc::SYS_readv | libc::SYS_pread64);
        let goes_on = match blocking_descriptor(task, descriptor as i32)? {
            DescriptorKind::EndlessDevice => reads,
            _ if reads => false,
            DescriptorKind::Socket { inode } => !receives || is_stream(task, inode),
            DescriptorKind::PipeOrTerminal => matches!(number, libc::SYS_write | libc::SYS_writev),
        };
        goes_on.then(|| Self {
            number,
            arguments,
            pieces,
            room: vector.map_or(0, |(_, count)| MESSAGE_WORDS + 2 * count as usize),
        })
    }

    /// The arguments of the same call for the rest, and the words that they need at `address`.
    pub fn rest(&self, address: u64) -> ([u64; 6], Vec<u64>) {
        let (mut arguments, mut words) = (self.arguments, Vec::new());
        if let Some(pieces) = &self.pieces {
            let count = pieces.len() as u64;
            arguments[1] = address;
            if matches!(self.number, libc::SYS_writev | libc::SYS_readv) {
                arguments[2] = count;
            } else {
                words.extend([0, 0, address + 8 * MESSAGE_WORDS as u64, count, 0, 0, 0]);
            }
            words.extend(pieces.as_flattened());
        }
        (arguments, words)
    }
}

/// None if nothing is left.
fn pieces_after(
    done: u64,
    memory: &impl Memory,
    address: u64,
    count: u64,
) -> Option<Vec<[u64; 2]>> {
    let length = (count <= libc::UIO_MAXIOV as u64).then(|| 16 * count as usize)?;
    let bytes = Some(memory.bytes(address, length)).filter(|it| it.len() == length)?;
    let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)));
    let (mut before, mut pieces) = (0, Vec::new());
    for &[start, length] in words.as_chunks().0 {
        let length = length.min(MAX_BYTES - before);
        let skipped = done.saturating_sub(before);
        if skipped < length {
            pieces.push([start.checked_add(skipped)?, length - skipped]);
        }
        before += length;
    }
    Some(pieces).filter(|pieces| !pieces.is_empty())
}

fn blocking_descriptor(task: Task, descriptor: i32) -> Option<DescriptorKind> {
    let about = fs::read_to_string(task.path(&format!("fdinfo/{descriptor}"))).ok()?;
    let flags = about.lines().find_map(|line| line.strip_prefix("flags:"))?;
    if i32::from_str_radix(flags.trim(), 8).ok()? & libc::O_NONBLOCK != 0 {
        return None;
    }
    let file = fs::metadata(task.path(&format!("fd/{descriptor}"))).ok()?;
    let kind = file.file_type();
    let is_terminal =
        kind.is_char_device() && matches!(libc::major(file.rdev()), 4 | 5 | 136..=143);
    let device = (libc::major(file.rdev()), libc::minor(file.rdev()));
    match kind.is_socket() {
        _ if kind.is_char_device() && matches!(device, (1, 5 | 9)) => {
            Some(DescriptorKind::EndlessDevice)
        }
        true => Some(DescriptorKind::Socket { inode: file.ino() }),
        false => (kind.is_fifo() || is_terminal).then_some(DescriptorKind::PipeOrTerminal),
    }
}

/// A short datagram is whole, and the next one is no part of it.
fn is_stream(task: Task, inode: u64) -> bool {
    let Ok(process) = Process::new(task.tid.0) else {
        return false;
    };
    match (process.unix().into_iter().flatten()).find(|it| it.inode == inode) {
        Some(local) => i32::from(local.socket_type) == libc::SOCK_STREAM,
        None => ([Process::tcp, Process::tcp6].iter())
            .flat_map(|table| table(&process).unwrap_or_default())
            .any(|it| it.inode == inode),
    }
}

#[cfg(test)]
mod tests {
    use super::{MAX_BYTES, pieces_after};
    use crate::memory::Copies;

    #[test]
    fn what_is_left_of_a_vector_begins_at_the_first_byte_that_was_not_moved() {
        let after = |done, pieces: &[[u64; 2]]| {
            let mut memory = Copies::default();
            let words = pieces.as_flattened().iter();
            memory.insert(64, words.flat_map(|it| it.to_le_bytes()).collect());
            pieces_after(done, &memory, 64, pieces.len() as u64)
        };
        let pieces = [[100, 10], [0, 0], [200, 20], [300, 5]];
        assert_eq!(after(13, &pieces), Some(vec![[203, 17], [300, 5]]));
        assert_eq!(after(30, &pieces), Some(vec![[300, 5]]));
        assert_eq!(after(35, &pieces), None);
        let huge = [[0, u64::MAX], [8, u64::MAX]];
        assert_eq!(after(4, &huge), Some(vec![[4, MAX_BYTES - 4]]));
        assert_eq!(after(MAX_BYTES, &huge), None);
    }
}
