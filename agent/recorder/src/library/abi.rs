//! Where Open MPI's and MPICH's binary interfaces differ, and the queries that the recorder makes.

use whyhang_recorder_abi::layout::ANY;

use super::lookup::{AbiFamily, MpiLibrary};
use crate::containers::Array;
use crate::sys::{self, Function, Pointer};

/// Of either family. A smaller one comes from stubs whose call the loader gave to the library.
const LOWEST_HANDLE: u64 = 1 << 16;
const MPICH_MAX_LIBRARY_VERSION_STRING: usize = 8192;

#[derive(Clone, Copy)]
pub struct MpiAbi {
    /// Open MPI's handles are pointers; MPICH's are `int`s.
    handle_bytes: usize,
    /// The bits from 30 on of MPICH's built-in handles. For Open MPI, a value that no handle has.
    built_in_kind: u64,
    any_source: i32,
    pub lock_exclusive: i32,
    pub lock_unchecked: i32,
    pub in_place: usize,
    pub status_ignore: usize,
    pub status_bytes: usize,
    status_source: usize,
    pub world: u64,
    /// `MPI_COMM_SELF`.
    pub own: u64,
    pub null_communicator: u64,
    null_datatype: u64,
    /// Where an Open MPI datatype has its size, which saves a call. Zero if that is not known.
    size_field: usize,
    pub packed: u64,
    pub null_process: i32,
    pub null_request: u64,
    empty_request: u64,
    /// Whether `MPI_Cancel` takes back a message that has reached another rank.
    pub cancels_sends: bool,
    /// Open MPI's number for this job, if its groups can be read.
    pub job: Option<u32>,
    queries: [Function; QUERIES.len()],
}

/// The MPI functions that the recorder itself calls, in the order of `QUERIES`.
#[derive(Clone, Copy)]
pub enum Query {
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
    PackSize,
    Pack,
    ContiguousType,
    CommitType,
    FreeType,
    CreateKey,
    SetAttribute,
    FreeKey,
    Topology,
    Dimensions,
    Shift,
    GraphDegree,
    GraphNeighbours,
    DistributedDegrees,
    DistributedNeighbours,
}

const QUERIES: [&str; 27] = [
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
    "Pack_size",
    "Pack",
    "Type_contiguous",
    "Type_commit",
    "Type_free",
    "Comm_create_keyval",
    "Comm_set_attr",
    "Comm_free_keyval",
    "Topo_test",
    "Cartdim_get",
    "Cart_shift",
    "Graph_neighbors_count",
    "Graph_neighbors",
    "Dist_graph_neighbors_count",
    "Dist_graph_neighbors",
];

impl MpiAbi {
    /// None unless the library shows its family's handles. It is given none before that.
    pub fn detect(library: MpiLibrary) -> Option<Self> {
        // Whatever lies behind that library, the program's calls may not all reach it.
        if sys::find_module(|module, _| module.is(&["libmpi_abi."])).is_some() {
            return None;
        }
        let mut queries = [Function::at(0); QUERIES.len()];
        for (query, name) in queries.iter_mut().zip(QUERIES) {
            *query = library.function(name)?;
        }
        match library.family()? {
            AbiFamily::OpenMpi => Self::of_open_mpi(library, queries),
            AbiFamily::Mpich => Self::of_mpich(library, queries),
        }
    }

    fn of_open_mpi(library: MpiLibrary, queries: [Function; QUERIES.len()]) -> Option<Self> {
        let world = library.variable("ompi_mpi_comm_world")?;
        // Fortran's `MPI_COMM_WORLD` is 0.
        (library.function("Comm_f2c")?.call_for_word([0]) as u64 == world).then_some(())?;
        let size_of_type = |name| {
            Some(
                Pointer(library.variable(name)? as usize)
                    .add(24)
                    .read::<u64>(),
            )
        };
        let has_size_field =
            size_of_type("ompi_mpi_double")? == 8 && size_of_type("ompi_mpi_int16_t")? == 2;
        let abi = Self {
            handle_bytes: 8,
            built_in_kind: u64::MAX,
            any_source: -1,
            lock_exclusive: 1,
            lock_unchecked: 1,
            in_place: 1,
            status_ignore: 0,
            status_bytes: 24,
            status_source: 0,
            world,
            own: library.variable("ompi_mpi_comm_self")?,
            null_communicator: library.variable("ompi_mpi_comm_null")?,
            null_datatype: library.variable("ompi_mpi_datatype_null")?,
            size_field: if has_size_field { 24 } else { 0 },
            packed: library.variable("ompi_mpi_packed")?,
            null_process: -2,
            null_request: library.variable("ompi_request_null")?,
            empty_request: library.variable("ompi_request_empty")?,
            cancels_sends: false,
            job: None,
            queries,
        };
        let job = abi.open_mpi_job(library.function("Group_c2f")?);
        Some(Self { job, ..abi })
    }

    fn of_mpich(library: MpiLibrary, queries: [Function; QUERIES.len()]) -> Option<Self> {
        // Null or not, a communicator is an `int` with these bits for its kind.
        let mut parent = [u32::MAX; 2];
        library
            .function("Comm_get_parent")?
            .call([parent.as_mut_ptr() as usize]);
        (parent[0] & 0x3c00_0000 == 0x0400_0000 && parent[1] == u32::MAX).then_some(())?;
        let mut version = Array::<u8>::zeros(MPICH_MAX_LIBRARY_VERSION_STRING)?;
        let words = [version.as_mut_ptr() as usize, &mut 0i32 as *mut _ as usize];
        library.function("Get_library_version")?.call(words);
        Some(Self {
            handle_bytes: 4,
            built_in_kind: 1,
            any_source: -2,
            lock_exclusive: 234,
            lock_unchecked: 1024,
            in_place: usize::MAX,
            status_ignore: 1,
            status_bytes: 20,
            status_source: 8,
            world: 0x4400_0000,
            own: 0x4400_0001,
            null_communicator: 0x0400_0000,
            null_datatype: 0x0c00_0000,
            size_field: 0,
            packed: 0x4c00_010f,
            null_process: -1,
            null_request: 0x2c00_0000,
            empty_request: 0,
            cancels_sends: version.windows(4).any(|word| word == b"ch3:"),
            job: None,
            queries,
        })
    }

    #[inline(always)]
    pub fn function(&self, which: Query) -> Function {
        self.queries[which as usize]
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

    pub fn place_of_handle(&self, array: Pointer, index: usize) -> Pointer {
        array.add(self.handle_bytes * index)
    }

    pub fn set_handle_at(&self, array: Pointer, index: usize, handle: u64) {
        match self.handle_bytes {
            4 => self.place_of_handle(array, index).write(handle as u32),
            _ => self.place_of_handle(array, index).write(handle),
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
        handle == self.empty_request || handle >> 30 == self.built_in_kind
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

    #[inline(always)]
    pub fn has_pointer_handles(&self) -> bool {
        self.handle_bytes == size_of::<usize>()
    }

    /// An address inside the library.
    pub fn library_address(&self) -> usize {
        self.function(Query::FreeGroup).address()
    }

    /// A datatype that is plainly wrong is left for the call itself to complain of.
    #[inline(always)]
    pub fn bytes(&self, count: i64, datatype: usize) -> u64 {
        let datatype = self.handle(datatype);
        let size = match (self.handle_bytes, datatype) {
            _ if count <= 0 || datatype < LOWEST_HANDLE || datatype == self.null_datatype => 0,
            (4, other) if other & 0x3c00_0000 != 0x0c00_0000 || other >> 30 == 0 => 0,
            (4, built_in) if built_in >> 30 == 1 => built_in >> 8 & 0xff,
            _ if self.size_field != 0 => Pointer(datatype as usize).add(self.size_field).read(),
            _ => self.ask(Query::TypeSize, datatype).unwrap_or(0),
        };
        size.saturating_mul(count as u64)
    }

    /// Calls `visit` with a group of `object`, and frees it.
    pub fn with_group<T>(
        &self,
        which: Query,
        object: u64,
        visit: impl FnOnce(u64) -> Option<T>,
    ) -> Option<T> {
        let mut group: u64 = self.ask(which, object)?;
        let result = visit(group);
        self.function(Query::FreeGroup)
            .call([&raw mut group as usize]);
        result
    }
}
