//! Where MPI's binary interfaces differ, and the queries that the recorder makes.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use whyhang_recorder_abi::layout::ANY;
use whyhang_recorder_abi::standard;

use super::groups::OpenMpiGroups;
use super::lookup::{AbiFamily, Implementation};
use super::queries::{Query, QueryTable};
use crate::sys::{Function, Pointer};

/// Of the classic families, where a smaller one comes from stubs whose call the loader gave to the
/// library. In the standard ABI, only constants are smaller.
pub(super) const LOWEST_HANDLE: u64 = 1 << 16;

#[derive(Clone, Copy)]
pub struct MpiAbi {
    pub family: AbiFamily,
    pub implementation: Implementation,
    /// MPICH's classic handles are `int`s, and all others are pointers.
    pub(super) handle_mask: u64,
    pub(super) any_source: i32,
    pub lock_exclusive: i32,
    pub lock_unchecked: i32,
    pub in_place: usize,
    pub status_ignore: usize,
    pub status_bytes: usize,
    pub(super) status_source: usize,
    pub world: u64,
    /// `MPI_COMM_SELF`.
    pub own: u64,
    pub null_communicator: u64,
    pub(super) null_datatype: u64,
    pub(super) null_group: u64,
    /// Where an Open MPI datatype has its size, which saves a call. Zero if that is not known.
    pub(super) size_field: usize,
    pub packed: u64,
    pub null_process: i32,
    pub null_request: u64,
    /// The first of the handles that operations share if they are complete at once, and the length
    /// of their range.
    pub(super) finished_requests: (u64, u64),
    /// Whether `MPI_Cancel` takes back a message that has reached another rank.
    pub cancels_sends: bool,
    /// None unless Open MPI's groups can be read.
    pub(super) groups: Option<OpenMpiGroups>,
    pub(super) queries: QueryTable,
    /// `MPI_Group_from_session_pset`, which is new in MPI 4.
    pub(super) group_from_pset: Option<Function>,
}

impl MpiAbi {
    #[inline(always)]
    pub fn function(&self, which: Query) -> Function {
        self.queries[which as usize]
    }

    #[inline(always)]
    pub fn handle(&self, word: usize) -> u64 {
        word as u64 & self.handle_mask
    }

    #[inline(always)]
    fn handle_bytes(&self) -> usize {
        if self.handle_mask == u64::MAX { 8 } else { 4 }
    }

    #[inline(always)]
    pub fn handle_at(&self, array: Pointer, index: usize) -> u64 {
        match self.handle_bytes() {
            4 => array.item::<u32>(index).into(),
            _ => array.item(index),
        }
    }

    /// Fills `copies` with what `convert` makes of the array's handles.
    #[inline(always)]
    pub fn copy_handles(&self, array: Pointer, copies: &mut [u64], convert: impl Fn(u64) -> u64) {
        let copies = copies.iter_mut().enumerate();
        match self.handle_bytes() {
            4 => copies.for_each(|(at, to)| *to = convert(array.item::<u32>(at).into())),
            _ => copies.for_each(|(at, to)| *to = convert(array.item(at))),
        }
    }

    pub fn place_of_handle(&self, array: Pointer, index: usize) -> Pointer {
        array.add(self.handle_bytes() * index)
    }

    pub fn set_handle_at(&self, array: Pointer, index: usize, handle: u64) {
        match self.handle_bytes() {
            4 => self.place_of_handle(array, index).write(handle as u32),
            _ => self.place_of_handle(array, index).write(handle),
        }
    }

    pub fn is_null_request(&self, handle: u64) -> bool {
        handle == self.null_request
    }

    pub fn is_open_mpi(&self) -> bool {
        self.implementation == Implementation::OpenMpi
    }

    /// Given statuses, Open MPI's `MPI_Waitall` and `MPI_Testall` swallow a persistent request's error.
    pub fn statuses_hide_persistent_errors(&self) -> bool {
        self.implementation != Implementation::Mpich
    }

    /// `MPI_THREAD_MULTIPLE`.
    pub fn thread_multiple(&self) -> i32 {
        match self.family {
            AbiFamily::Standard => standard::THREAD_MULTIPLE,
            _ => 3,
        }
    }

    /// `MPI_ERR_OTHER`.
    pub fn other_error(&self) -> i32 {
        match self.family {
            AbiFamily::Mpich => 15,
            _ => 16,
        }
    }

    /// A group that is plainly wrong is left for the call itself to complain of.
    pub fn may_have_members(&self, group: u64) -> bool {
        group >= LOWEST_HANDLE && group != self.null_group
    }

    #[inline(always)]
    pub fn is_finished_request(&self, handle: u64) -> bool {
        handle.wrapping_sub(self.finished_requests.0) < self.finished_requests.1
    }

    #[inline(always)]
    pub fn is_any_source(&self, rank: i32) -> bool {
        rank == self.any_source
    }

    /// That of a receive from `MPI_PROC_NULL`.
    pub fn set_null_status(&self, status: Pointer) {
        (0..self.status_bytes).for_each(|index| status.add(index).write(0u8));
        let envelope = [self.null_process, self.constants().any_tag];
        status.add(self.status_source).write(envelope);
    }

    /// None for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn source(&self, rank: i32) -> Option<i32> {
        if rank == self.any_source {
            Some(ANY)
        } else {
            Some(rank).filter(|&rank| rank >= 0)
        }
    }

    #[inline(always)]
    pub fn source_and_tag(&self, status: Pointer) -> [i32; 2] {
        status.add(self.status_source).read()
    }

    pub fn ask<T: Default>(&self, what: Query, about: u64) -> Option<T> {
        let mut answer = T::default();
        let out = &raw mut answer as usize;
        let (first, second) = match what {
            Query::ThreadLevel => (out, 0),
            _ => (about as usize, out),
        };
        (self.function(what).call([first, second]) == 0).then_some(answer)
    }

    /// An address inside the library.
    pub fn library_address(&self) -> usize {
        self.function(Query::GroupSize).address()
    }

    /// A datatype that is plainly wrong is left for the call itself to complain of.
    #[inline(always)]
    pub fn bytes(&self, count: i64, datatype: usize) -> u64 {
        let datatype = self.handle(datatype);
        let size = match (self.handle_bytes(), datatype) {
            _ if count <= 0 => return 0,
            // MPICH has the size of a built-in one in its handle.
            (4, 0x4c00_0000..0x5000_0000) => datatype >> 8 & 0xff,
            // Open MPI's null datatype is a whole one, of no bytes.
            (8, LOWEST_HANDLE..) if self.size_field != 0 => {
                Pointer(datatype as usize).add(self.size_field).read()
            }
            _ => self.size_of_other(datatype),
        };
        size.saturating_mul(count as u64)
    }

    #[inline(never)]
    fn size_of_other(&self, datatype: u64) -> u64 {
        match (self.handle_bytes(), datatype) {
            _ if datatype == self.null_datatype => 0,
            (_, ..LOWEST_HANDLE) => self.size_of_constant(datatype),
            (4, other) if other & 0x3c00_0000 != 0x0c00_0000 || other >> 30 == 0 => 0,
            _ => self.ask(Query::TypeSize, datatype).unwrap_or(0),
        }
    }

    /// The library is asked once for each of the standard ABI's datatypes.
    fn size_of_constant(&self, datatype: u64) -> u64 {
        static SIZES: [AtomicU8; standard::DATATYPES] = [const { AtomicU8::new(0) }; _];
        let known = SIZES.get(datatype.wrapping_sub(standard::DATATYPE_NULL) as usize);
        let Some(known) = known.filter(|_| self.family == AbiFamily::Standard) else {
            return 0;
        };
        if known.load(Relaxed) == 0 {
            // It is `MPI_UNDEFINED` for one that the library lacks.
            let size = self.ask::<i64>(Query::TypeSize, datatype);
            known.store(size.and_then(|it| it.try_into().ok()).unwrap_or(0), Relaxed);
        }
        known.load(Relaxed).into()
    }

    /// Calls `visit` with a group of `object`, and frees it.
    pub fn with_group<T>(
        &self,
        which: Query,
        object: u64,
        visit: impl FnOnce(u64) -> Option<T>,
    ) -> Option<T> {
        self.with_own_group(self.ask(which, object)?, visit)
    }

    pub(super) fn with_own_group<T>(
        &self,
        mut group: u64,
        visit: impl FnOnce(u64) -> Option<T>,
    ) -> Option<T> {
        let result = visit(group);
        self.function(Query::FreeGroup)
            .call([&raw mut group as usize]);
        result
    }
}
