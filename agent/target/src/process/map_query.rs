//! Asking for mappings one by one, with the `PROCMAP_QUERY` call of Linux 6.11 and later.
//!
//! Most of the cost of `/proc/PID/maps` is in spelling out a path for each mapping. Here the
//! caller asks for one only where it needs it.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::libc;

/// `_IOWR('f', 17, struct procmap_query)`
const PROCMAP_QUERY: libc::Ioctl = 0xc068_6611_u32 as _;
const READABLE: u64 = 0x01;
const EXECUTABLE: u64 = 0x04;
const SHARED: u64 = 0x08;
const COVERING_OR_NEXT: u64 = 0x10;

/// `struct procmap_query`
#[repr(C)]
#[derive(Default)]
struct Query {
    size: u64,
    query_flags: u64,
    query_address: u64,
    start: u64,
    end: u64,
    flags: u64,
    page_size: u64,
    offset: u64,
    inode: u64,
    major: u32,
    minor: u32,
    name_size: u32,
    build_id_size: u32,
    name_address: u64,
    build_id_address: u64,
}

/// What the kernel says of one mapping, in either way.
pub(super) struct Region<'a> {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub device: u64,
    pub inode: u64,
    pub readable: bool,
    pub executable: bool,
    pub shared: bool,
    pub name: &'a [u8],
}

/// The first mapping that ends above `address`; `ENOENT` if there is none. Its name is asked for
/// unless `name` is empty.
pub(super) fn at_or_above<'a>(
    maps: &File,
    address: u64,
    name: &'a mut [u8],
) -> nix::Result<Region<'a>> {
    let mut query = Query {
        size: size_of::<Query>() as u64,
        query_flags: COVERING_OR_NEXT,
        query_address: address,
        ..Query::default()
    };
    if !name.is_empty() {
        (query.name_address, query.name_size) = (name.as_mut_ptr() as u64, name.len() as u32);
    }
    // SAFETY: the kernel writes to `query`, and at most `name_size` bytes to `name`.
    Errno::result(unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY, &raw mut query) })?;
    // The size includes a final zero.
    let name = name.get(..query.name_size.saturating_sub(1) as usize);
    Ok(Region {
        start: query.start,
        end: query.end,
        offset: query.offset,
        device: nix::sys::stat::makedev(query.major.into(), query.minor.into()),
        inode: query.inode,
        readable: query.flags & READABLE != 0,
        executable: query.flags & EXECUTABLE != 0,
        shared: query.flags & SHARED != 0,
        name: name.unwrap_or_default(),
    })
}
