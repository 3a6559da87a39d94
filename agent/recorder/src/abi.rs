//! Where Open MPI's and MPICH's binary interfaces differ, and the queries that the recorder makes.
#![allow(unsafe_code)]

use core::ffi::c_int;

use crate::arguments::Pointer;
use crate::layout::ANY;
use crate::store::Array;
use crate::sys;

type Query = extern "C" fn(usize, usize, usize, usize, usize) -> c_int;

#[derive(Clone, Copy)]
pub struct Abi {
    /// Open MPI's handles are pointers; MPICH's are `int`s.
    handle_bytes: usize,
    any_source: i32,
    pub lock_exclusive: i32,
    pub lock_unchecked: i32,
    pub status_ignore: usize,
    pub status_bytes: usize,
    status_source: usize,
    pub world: u64,
    pub own: u64,
    pub null_communicator: u64,
    null_datatype: u64,
    /// Where an Open MPI datatype has its size, which saves a call. Zero if that is not known.
    size_field: usize,
    null_request: u64,
    empty_request: u64,
    queries: [Query; QUERIES.len()],
}

#[derive(Clone, Copy)]
pub enum Ask {
    Rank,
    Size,
    ThreadLevel,
    IsInter,
    Group,
    RemoteGroup,
    WindowGroup,
    GroupSize,
    Translate,
    FreeGroup,
    TypeSize,
    WasCancelled,
}

const QUERIES: [&str; 12] = [
    "Comm_rank",
    "Comm_size",
    "Query_thread",
    "Comm_test_inter",
    "Comm_group",
    "Comm_remote_group",
    "Win_get_group",
    "Group_size",
    "Group_translate_ranks",
    "Group_free",
    "Type_size_x",
    "Test_cancelled",
];

impl Abi {
    /// None for a library of neither family, whose calls then pass through unrecorded.
    pub fn detect() -> Option<Self> {
        extern "C" fn missing(_: usize, _: usize, _: usize, _: usize, _: usize) -> c_int {
            1
        }
        let mut queries = [missing as Query; QUERIES.len()];
        for (query, name) in queries.iter_mut().zip(QUERIES) {
            let address = sys::next_symbol(&["PMPI_", name])?;
            // SAFETY: each takes at most five integers or pointers, and returns an `int`.
            *query = unsafe { core::mem::transmute::<usize, Query>(address) };
        }
        let global = |name| sys::global_symbol(name).map(|address| address as u64);
        let size_of_type = |name| Some(Pointer(sys::global_symbol(name)?).add(24).read::<u64>());
        if let Some(world) = global("ompi_mpi_comm_world") {
            return Some(Self {
                handle_bytes: 8,
                any_source: -1,
                lock_exclusive: 1,
                lock_unchecked: 1,
                status_ignore: 0,
                status_bytes: 24,
                status_source: 0,
                world,
                own: global("ompi_mpi_comm_self")?,
                null_communicator: global("ompi_mpi_comm_null")?,
                null_datatype: global("ompi_mpi_datatype_null")?,
                size_field: if size_of_type("ompi_mpi_double")? == 8
                    && size_of_type("ompi_mpi_int16_t")? == 2
                {
                    24
                } else {
                    0
                },
                null_request: global("ompi_request_null")?,
                empty_request: global("ompi_request_empty")?,
                queries,
            });
        }
        global("MPIR_Dup_fn").map(|_| Self {
            handle_bytes: 4,
            any_source: -2,
            lock_exclusive: 234,
            lock_unchecked: 1024,
            status_ignore: 1,
            status_bytes: 20,
            status_source: 8,
            world: 0x4400_0000,
            own: 0x4400_0001,
            null_communicator: 0x0400_0000,
            null_datatype: 0x0c00_0000,
            size_field: 0,
            null_request: 0x2c00_0000,
            empty_request: 0,
            queries,
        })
    }

    #[inline(always)]
    pub fn handle(&self, word: usize) -> u64 {
        if self.handle_bytes == 4 {
            (word as u32).into()
        } else {
            word as u64
        }
    }

    #[inline(always)]
    pub fn handle_at(&self, array: Pointer, index: usize) -> u64 {
        match self.handle_bytes {
            4 => array.add(4 * index).read::<u32>().into(),
            _ => array.add(8 * index).read(),
        }
    }

    pub fn is_null_request(&self, handle: u64) -> bool {
        handle == self.null_request
    }

    pub fn is_open_mpi(&self) -> bool {
        self.handle_bytes == 8
    }

    /// Both libraries give one shared handle for all operations that were complete at once.
    #[inline(always)]
    pub fn is_finished_request(&self, handle: u64) -> bool {
        handle == self.empty_request || (self.handle_bytes == 4 && handle >> 30 == 1)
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

    pub fn ask<T: Default>(&self, what: Ask, about: u64) -> Option<T> {
        let mut answer = T::default();
        let out = &raw mut answer as usize;
        let (first, second) = match what {
            Ask::ThreadLevel => (out, 0),
            _ => (about as usize, out),
        };
        (self.queries[what as usize](first, second, 0, 0, 0) == 0).then_some(answer)
    }

    /// A datatype that is plainly wrong is left for the call itself to complain of.
    #[inline(always)]
    pub fn bytes(&self, count: i64, datatype: usize) -> u64 {
        let datatype = self.handle(datatype);
        let size = match (self.handle_bytes, datatype) {
            _ if count <= 0 || datatype == 0 || datatype == self.null_datatype => 0,
            (4, built_in) if built_in >> 30 == 1 => built_in >> 8 & 0xff,
            _ if self.size_field != 0 => Pointer(datatype as usize).add(self.size_field).read(),
            _ => self.ask(Ask::TypeSize, datatype).unwrap_or(0),
        };
        size.saturating_mul(count as u64)
    }

    /// Calls `visit` with a group of `object`, and frees it.
    pub fn with_group<T>(
        &self,
        which: Ask,
        object: u64,
        visit: impl FnOnce(u64) -> Option<T>,
    ) -> Option<T> {
        let mut group: u64 = self.ask(which, object)?;
        let result = visit(group);
        self.queries[Ask::FreeGroup as usize](&raw mut group as usize, 0, 0, 0, 0);
        result
    }

    /// The ranks that the members of `group` have in `target`. None if one is not in it.
    pub fn translate(&self, group: u64, target: u64) -> Option<Array<i32>> {
        let size = usize::try_from(self.ask::<i32>(Ask::GroupSize, group)?).ok()?;
        let (mut own, mut translated) = (Array::<i32>::zeros(size)?, Array::<i32>::zeros(size)?);
        own.iter_mut()
            .zip(0..)
            .for_each(|(rank, index)| *rank = index);
        let (from, to) = (own.as_ptr() as usize, translated.as_mut_ptr() as usize);
        let code =
            self.queries[Ask::Translate as usize](group as usize, size, from, target as usize, to);
        (code == 0 && translated.iter().all(|&rank| rank >= 0)).then_some(translated)
    }

    pub fn world_ranks(&self, group: u64) -> Option<Array<i32>> {
        self.with_group(Ask::Group, self.world, |world| self.translate(group, world))
    }
}
