//! Confirming a running library's ABI, and the constants of each.

use whyhang_recorder_abi::standard;
use whyhang_recorder_containers::Array;

use super::abi::MpiAbi;
use super::lookup::{AbiFamily, Implementation, MpiLibrary};
use super::queries::{self, QueryTable};
use crate::sys::{self, Pointer};

/// `MPI_MAX_LIBRARY_VERSION_STRING` of MPICH and of the standard ABI.
const MAX_VERSION_BYTES: usize = 8192;
/// MPICH's own numbers for the requests that are complete from the start. It has one for each kind
/// of operation.
const MPICH_FINISHED_REQUESTS: core::ops::RangeInclusive<i32> = 0x6c00_0001..=0x6c00_0010;

impl MpiAbi {
    /// None unless the library shows its family's handles. It is given none before that. Only a
    /// session may have started it, so this does not use `MPI_COMM_WORLD`.
    pub fn detect(library: MpiLibrary) -> Option<Self> {
        let (family, queries) = (library.family()?, queries::look_up(library)?);
        // With such a file in front of it, the program's calls may not all reach a classic library.
        let is_hidden = || sys::find_module(|module, _| module.is(&["libmpi_abi."])).is_some();
        let mut abi = match family {
            AbiFamily::Standard => Self::of_standard(library, queries),
            _ if is_hidden() => None,
            AbiFamily::OpenMpi => Self::of_open_mpi(library, queries),
            AbiFamily::Mpich => Self::of_mpich(library, queries),
        }?;
        abi.group_from_pset = library.function("Group_from_session_pset");
        if abi.is_open_mpi() {
            abi.groups = abi.open_mpi_groups(library.function("Group_c2f"));
        }
        Some(abi)
    }

    fn of_open_mpi(library: MpiLibrary, queries: QueryTable) -> Option<Self> {
        let null_communicator = library.variable("ompi_mpi_comm_null")?;
        // Fortran's `MPI_COMM_NULL` is 2.
        let converted = library.function("Comm_f2c")?.call_for_word([2]);
        (converted as u64 == null_communicator).then_some(())?;
        let size_of_type = |name| {
            Some(
                Pointer(library.variable(name)? as usize)
                    .add(24)
                    .read::<u64>(),
            )
        };
        let has_size_field = size_of_type("ompi_mpi_double")? == 8
            && size_of_type("ompi_mpi_int16_t")? == 2
            && size_of_type("ompi_mpi_datatype_null")? == 0;
        Some(Self {
            family: AbiFamily::OpenMpi,
            implementation: Implementation::OpenMpi,
            handle_mask: u64::MAX,
            any_source: -1,
            lock_exclusive: 1,
            lock_unchecked: 1,
            in_place: 1,
            status_ignore: 0,
            status_bytes: 24,
            status_source: 0,
            world: library.variable("ompi_mpi_comm_world")?,
            own: library.variable("ompi_mpi_comm_self")?,
            null_communicator,
            null_datatype: library.variable("ompi_mpi_datatype_null")?,
            null_group: library.variable("ompi_mpi_group_null")?,
            size_field: if has_size_field { 24 } else { 0 },
            packed: library.variable("ompi_mpi_packed")?,
            null_process: -2,
            null_request: library.variable("ompi_request_null")?,
            finished_requests: (library.variable("ompi_request_empty")?, 1),
            cancels_sends: false,
            groups: None,
            queries,
            group_from_pset: None,
        })
    }

    fn of_mpich(library: MpiLibrary, queries: QueryTable) -> Option<Self> {
        // Null or not, a communicator is an `int` with these bits for its kind.
        let mut parent = [u32::MAX; 2];
        library
            .function("Comm_get_parent")?
            .call([parent.as_mut_ptr() as usize]);
        (parent[0] & 0x3c00_0000 == 0x0400_0000 && parent[1] == u32::MAX).then_some(())?;
        Some(Self {
            family: AbiFamily::Mpich,
            implementation: Implementation::Mpich,
            handle_mask: u32::MAX.into(),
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
            null_group: 0x0800_0000,
            size_field: 0,
            packed: 0x4c00_010f,
            null_process: -1,
            null_request: 0x2c00_0000,
            // All built-in handles.
            finished_requests: (1 << 30, 1 << 30),
            cancels_sends: is_ch3(&version(library)?),
            groups: None,
            queries,
            group_from_pset: None,
        })
    }

    fn of_standard(library: MpiLibrary, queries: QueryTable) -> Option<Self> {
        // A library of another ABI has this function too, and gives -1.
        let mut numbers = [0i32; 2];
        let major = numbers.as_mut_ptr() as usize;
        (library.function("Abi_get_version")?).call([major, major + 4]);
        (numbers[0] == standard::VERSION).then_some(())?;
        let world = (library.function("Comm_fromint")?).call_for_word([standard::WORLD as usize]);
        (world as u64 == standard::WORLD).then_some(())?;
        let (implementation, version) = (library.implementation()?, version(library)?);
        let finished_requests = match implementation {
            Implementation::OpenMpi => (library.variable("ompi_request_empty")?, 1),
            // Closed descendants are given only handles that they have given out.
            _ if version.starts_with(b"MPICH") || version.starts_with(b"MVAPICH") => {
                mpich_finished_requests(library).unwrap_or_default()
            }
            _ => (0, 0),
        };
        Some(Self {
            family: AbiFamily::Standard,
            implementation,
            handle_mask: u64::MAX,
            any_source: standard::ANY_SOURCE,
            lock_exclusive: standard::LOCK_EXCLUSIVE,
            lock_unchecked: standard::MODE_NOCHECK,
            in_place: standard::IN_PLACE as usize,
            status_ignore: standard::STATUS_IGNORE as usize,
            status_bytes: standard::STATUS_BYTES as usize,
            status_source: 0,
            world: standard::WORLD,
            own: standard::SELF,
            null_communicator: standard::COMM_NULL,
            null_datatype: standard::DATATYPE_NULL,
            null_group: standard::GROUP_NULL,
            size_field: 0,
            packed: standard::PACKED,
            null_process: standard::PROC_NULL,
            null_request: standard::REQUEST_NULL,
            finished_requests,
            cancels_sends: is_ch3(&version),
            groups: None,
            queries,
            group_from_pset: None,
        })
    }
}

fn version(library: MpiLibrary) -> Option<Array<u8>> {
    let mut version = Array::<u8>::zeros(MAX_VERSION_BYTES)?;
    let words = [version.as_mut_ptr() as usize, &mut 0i32 as *mut _ as usize];
    library.function("Get_library_version")?.call(words);
    Some(version)
}

fn is_ch3(version: &[u8]) -> bool {
    version.windows(4).any(|word| word == b"ch3:")
}

/// Under the standard ABI, their handles are the addresses of the entries of one array.
fn mpich_finished_requests(library: MpiLibrary) -> Option<(u64, u64)> {
    let (from_int, to_int) = (
        library.function("Request_fromint")?,
        library.function("Request_toint")?,
    );
    let mut handles = MPICH_FINISHED_REQUESTS.map_while(|number| {
        let handle = from_int.call_for_word([number as usize]);
        (handle != 0 && to_int.call([handle]) == number).then_some(handle as u64)
    });
    let first = handles.next()?;
    Some((
        first,
        handles.last().unwrap_or(first).checked_sub(first)? + 1,
    ))
}
