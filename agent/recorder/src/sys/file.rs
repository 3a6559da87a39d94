//! A file of the recorder's own, which raises no signal and touches none of the program's.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_long};
use core::sync::atomic::{AtomicU32, AtomicU64};

use whyhang_recorder_arch::syscall;

pub const AT_FDCWD: usize = -100isize as usize;
/// `O_RDWR`, `O_CREAT`, `O_EXCL` and `O_CLOEXEC`.
const CREATE_NEW: usize = 0o2_000_302;
/// The program gets the same low descriptors as without the recorder.
const LOWEST_DESCRIPTOR: usize = 512;
const RLIMIT_FSIZE: usize = 1;
const READ_AND_WRITE: usize = 3;
const MAP_SHARED: usize = 1;
/// tmpfs, ext4, XFS, and the overlays of containers, which lie on one of those.
const WRITING_IN_PLACE: [u64; 4] = [0x0102_1994, 0xef53, 0x5846_5342, 0x794c_7630];

#[derive(Clone, Copy, PartialEq)]
pub struct Errno(isize);

impl Errno {
    pub const NOT_FOUND: Self = Self(2);
    const INTERRUPTED: Self = Self(4);
    const BAD_DESCRIPTOR: Self = Self(9);
    pub const TOO_LARGE: Self = Self(27);
    pub const NO_SPACE: Self = Self(28);
    pub const OVER_QUOTA: Self = Self(122);
}

fn call<const N: usize>(number: c_long, arguments: [usize; N]) -> Result<usize, Errno> {
    loop {
        // SAFETY: every use in this file passes numbers, or pointers to live values of the right
        // size. Only `Mapping` unmaps, and only its own pages.
        match unsafe { syscall::invoke(number, arguments) } {
            result @ 0.. => return Ok(result as usize),
            error if Errno(-error) != Errno::INTERRUPTED => return Err(Errno(-error)),
            _ => {}
        }
    }
}

/// It stays open until the process ends.
pub struct File {
    descriptor: usize,
    /// Its device and its inode.
    identity: [u64; 2],
}

/// A copy that closes on exec, under the first free number from `lowest` on.
pub fn duplicate(descriptor: usize, lowest: usize) -> Option<usize> {
    const F_DUPFD_CLOEXEC: usize = 1030;
    call(syscall::FCNTL, [descriptor, F_DUPFD_CLOEXEC, lowest]).ok()
}

fn identity(descriptor: usize) -> Result<[u64; 2], Errno> {
    let mut status = [0u64; 18];
    call(syscall::FSTAT, [descriptor, status.as_mut_ptr() as usize])?;
    Ok([status[0], status[1]])
}

impl File {
    pub fn create(path: &CStr) -> Result<Self, Errno> {
        let words = [AT_FDCWD, path.as_ptr() as usize, CREATE_NEW, 0o600];
        let mut descriptor = call(syscall::OPENAT, words)?;
        if let Some(higher) = duplicate(descriptor, LOWEST_DESCRIPTOR) {
            let _ = call(
                syscall::CLOSE,
                [core::mem::replace(&mut descriptor, higher)],
            );
        }
        Ok(Self {
            descriptor,
            identity: identity(descriptor)?,
        })
    }

    /// The descriptor, for writing up to `end`. The program may have closed it and opened a file of
    /// its own there, or have set a limit beyond which a write raises SIGXFSZ.
    fn for_writing(&self, end: u64) -> Result<usize, Errno> {
        let mut limits = [0u64; 2];
        let words = [0, RLIMIT_FSIZE, 0, limits.as_mut_ptr() as usize];
        call(syscall::PRLIMIT, words)?;
        match identity(self.descriptor)? == self.identity {
            false => Err(Errno::BAD_DESCRIPTOR),
            true if end > limits[0] => Err(Errno::TOO_LARGE),
            true => Ok(self.descriptor),
        }
    }

    pub fn write_at(&self, mut bytes: &[u8], mut offset: u64) -> Result<(), Errno> {
        let descriptor = self.for_writing(offset + bytes.len() as u64)?;
        while !bytes.is_empty() {
            let address = bytes.as_ptr() as usize;
            let words = [descriptor, address, bytes.len(), offset as usize];
            let written = call(syscall::PWRITE, words)?;
            let rest = bytes.get(written..).filter(|_| written > 0);
            (bytes, offset) = (rest.ok_or(Errno::NO_SPACE)?, offset + written as u64);
        }
        Ok(())
    }

    /// Elsewhere, a store to a mapped page may need new blocks, and gets SIGBUS if there are none.
    pub fn is_safe_to_map(&self) -> bool {
        let mut status = [0u64; 15];
        let words = [self.descriptor, status.as_mut_ptr() as usize];
        call(syscall::FSTATFS, words).is_ok() && WRITING_IN_PLACE.contains(&status[0])
    }

    /// Reserves the blocks first. `offset` is that of a page.
    pub fn map(&self, offset: u64, length: usize) -> Result<Mapping, Errno> {
        let (descriptor, offset) = (self.for_writing(offset + length as u64)?, offset as usize);
        call(syscall::FALLOCATE, [descriptor, 0, offset, length])?;
        let words = [0, length, READ_AND_WRITE, MAP_SHARED, descriptor, offset];
        call(syscall::MMAP, words).map(|address| Mapping { address, length })
    }
}

/// What is stored here is in the file at once, and stays there if the process is killed.
pub struct Mapping {
    address: usize,
    length: usize,
}

impl Mapping {
    #[inline(always)]
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the pages are ours, and other processes only read them.
        unsafe { core::slice::from_raw_parts_mut(self.address as *mut u8, self.length) }
    }

    #[inline(always)]
    pub fn word_at(&mut self, offset: usize) -> Option<&AtomicU64> {
        // SAFETY: as above; any bytes are a valid value.
        unsafe { self.bytes().get_mut(offset..)?.align_to_mut().1.first() }
    }

    pub fn half_word_at(&mut self, offset: usize) -> Option<&AtomicU32> {
        // SAFETY: as above.
        unsafe { self.bytes().get_mut(offset..)?.align_to_mut().1.first() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let _ = call(syscall::MUNMAP, [self.address, self.length]);
    }
}

/// Where a symbolic link leads. Empty if that cannot be read, or does not fit.
pub fn read_link<'a>(path: &CStr, buffer: &'a mut [u8]) -> &'a [u8] {
    let (path, to) = (path.as_ptr() as usize, buffer.as_mut_ptr() as usize);
    let length = call(syscall::READLINKAT, [AT_FDCWD, path, to, buffer.len()]);
    let length = length.ok().filter(|&length| length < buffer.len());
    buffer.get(..length.unwrap_or(0)).unwrap_or_default()
}
