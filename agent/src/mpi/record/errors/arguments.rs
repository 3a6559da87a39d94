//! Which of a failed call's arguments are wrong.
//!
//! MPI ignores some arguments on some ranks, so only those are judged that the error's class is about.

use std::ops::Range;

use whyhang_debuginfo::address_space::SymbolScope;
use whyhang_debuginfo::binary::mpi_library::Abi;
use whyhang_model::{ArgumentValue, InvalidArgument};
use whyhang_recorder_abi::standard;
use whyhang_target::memory::Memory;

use super::{FailedCall, parameters};

/// A type of handle: the name of its null value, Open MPI's symbol for that, MPICH's value, and the
/// standard ABI's constants, of which the null value is the first.
struct HandleType(&'static str, &'static str, u32, Range<u64>);

const COMMUNICATOR: HandleType = HandleType(
    "MPI_COMM_NULL",
    "ompi_mpi_comm_null",
    0x0400_0000,
    standard::COMM_NULL..standard::GROUP_NULL,
);
const GROUP: HandleType = HandleType(
    "MPI_GROUP_NULL",
    "ompi_mpi_group_null",
    0x0800_0000,
    standard::GROUP_NULL..standard::WIN_NULL,
);
const DATATYPE: HandleType = HandleType(
    "MPI_DATATYPE_NULL",
    "ompi_mpi_datatype_null",
    0x0c00_0000,
    standard::DATATYPE_NULL..standard::FIRST_OBJECT,
);
const OPERATION: HandleType = HandleType(
    "MPI_OP_NULL",
    "ompi_mpi_op_null",
    0x1800_0000,
    standard::OP_NULL..standard::COMM_NULL,
);
const WINDOW: HandleType = HandleType(
    "MPI_WIN_NULL",
    "ompi_mpi_win_null",
    0x2000_0000,
    standard::WIN_NULL..standard::WIN_NULL + 1,
);
const REQUEST: HandleType = HandleType(
    "MPI_REQUEST_NULL",
    "ompi_request_null",
    0x2c00_0000,
    standard::REQUEST_NULL..standard::REQUEST_NULL + 1,
);

/// The bits of MPICH's handles that give their type.
const MPICH_TYPE_BITS: u32 = 0x3c00_0000;
/// Where Open MPI's datatypes have their reference count and their flags, and the flag for a commit.
const REFERENCES_FIELD: u64 = 8;
const FLAGS_FIELD: u64 = 16;
const COMMITTED: u16 = 4;
/// Every library accepts the tags up to this.
const LEAST_TAG_BOUND: i32 = 32767;
/// Of both classic ABIs.
const ANY_TAG: i32 = -1;
const POINTERS: &str = "request array_of_requests flag index outcount array_of_indices message \
    newcomm new_win baseptr dims periods sendcounts recvcounts displs sdispls rdispls";

pub fn invalid(call: &FailedCall, class: &str) -> Vec<InvalidArgument> {
    let judge = Judge {
        call,
        class: class.trim_start_matches("MPI_ERR_"),
        library: (call.space).scope(|file| {
            ["libmpi", "libopen_mpi"]
                .iter()
                .any(|it| file.name().starts_with(it))
        }),
    };
    let all = parameters::of(&call.name)
        .zip(call.arguments)
        .zip(call.objects);
    let judged = all.filter_map(|((name, word), object)| {
        let value = judge.fault(name, word, object)?;
        let name = name.trim_start_matches("new_").to_owned();
        Some(InvalidArgument { name, value })
    });
    judged.collect()
}

struct Judge<'a> {
    call: &'a FailedCall<'a>,
    class: &'a str,
    library: SymbolScope,
}

impl Judge<'_> {
    fn fault(&self, name: &str, word: u64, object: u64) -> Option<ArgumentValue> {
        let int = word as i32;
        let number = |is_wrong: bool| is_wrong.then_some(ArgumentValue::Number(int.into()));
        let address = || Some(ArgumentValue::Number(word as i64));
        let is_buffer = name.ends_with("buf") || name.ends_with("_addr") || name == "buffer";
        match (self.class, name) {
            (_, "comm") if object == 0 => self.object(word, COMMUNICATOR, "COMM"),
            (_, "win") if object == 0 => self.object(word, WINDOW, "WIN"),
            ("ARG" | "REQUEST" | "COUNT" | "BUFFER" | "WIN", _)
                if word == 0 && POINTERS.split_whitespace().any(|it| it == name) =>
            {
                Some(ArgumentValue::NullPointer)
            }
            ("REQUEST", "request") => self.handle(self.pointed_at(word)?, REQUEST),
            ("GROUP", "group") => self.handle(word, GROUP),
            ("OP", "op") => self.handle(word, OPERATION),
            ("TYPE", _) if name.ends_with("type") => {
                (self.handle(word, DATATYPE)).or_else(|| self.uncommitted(word))
            }
            ("COUNT" | "ARG", _) if name.ends_with("count") && name != "outcount" => {
                number(int < 0)
            }
            ("TAG", _) if name.ends_with("tag") => {
                let receives = name == "recvtag" || self.call.position("dest").is_none();
                let any_tag = match self.call.abi {
                    Abi::Standard => standard::ANY_TAG,
                    _ => ANY_TAG,
                };
                number(!((0..=LEAST_TAG_BOUND).contains(&int) || (receives && int == any_tag)))
            }
            ("RANK" | "ROOT", "dest" | "source" | "root" | "rank" | "target_rank") => {
                self.rank(name, int)
            }
            ("BUFFER" | "ARG", _) if is_buffer => self.buffer(name, word),
            ("BASE" | "BUFFER" | "ARG", "base") => {
                (word == 0).then_some(ArgumentValue::NullPointer)
            }
            ("SIZE" | "ARG", "size") | ("DISP" | "ARG", "target_disp") if (word as i64) < 0 => {
                address()
            }
            ("RMA_RANGE", "target_disp") => address(),
            ("DISP" | "ARG", "disp_unit") => number(int <= 0),
            ("DIMS" | "ARG", "ndims") | ("ARG", "color") => number(int < 0),
            ("RMA_RANGE", "target_count") | ("LOCKTYPE", "lock_type") | ("ASSERT", "assert") => {
                number(true)
            }
            _ => None,
        }
    }

    fn pointed_at(&self, address: u64) -> Option<u64> {
        let memory = &self.call.space.memory;
        match self.call.abi {
            Abi::Mpich => Some(u32::from_le_bytes(memory.array(address)?).into()),
            _ => memory.word(address),
        }
    }

    /// One that the recorder does not know may still be valid, unless the class says otherwise.
    fn object(&self, word: u64, kind: HandleType, class: &str) -> Option<ArgumentValue> {
        (self.handle(word, kind)).or((self.class == class).then_some(ArgumentValue::DeadHandle))
    }

    fn handle(
        &self,
        word: u64,
        HandleType(null, symbol, bits, constants): HandleType,
    ) -> Option<ArgumentValue> {
        let (is_null, is_wrong) = match self.call.abi {
            Abi::Standard if word < standard::FIRST_OBJECT => {
                (word == constants.start, !constants.contains(&word))
            }
            // The standard does not say what the others point to.
            Abi::Standard => (false, false),
            Abi::OpenMpi => (
                self.library.symbol(symbol) == Some(word),
                self.call.space.memory.word(word).is_none(),
            ),
            // Of a valid handle, one of the two highest bits is set.
            Abi::Mpich => (
                word as u32 == bits,
                word as u32 & MPICH_TYPE_BITS != bits || word as u32 >> 30 == 0,
            ),
        };
        match is_null {
            true => Some(ArgumentValue::Constant(null.to_owned())),
            false => is_wrong.then_some(ArgumentValue::DeadHandle),
        }
    }

    /// MPICH's own message says so.
    fn uncommitted(&self, datatype: u64) -> Option<ArgumentValue> {
        let memory = &self.call.space.memory;
        self.call.is_open_mpi.then_some(())?;
        let references = i32::from_le_bytes(memory.array(datatype.checked_add(REFERENCES_FIELD)?)?);
        let flags = u16::from_le_bytes(memory.array(datatype.checked_add(FLAGS_FIELD)?)?);
        // What has been freed has no reference, or holds the allocator's large numbers.
        ((1..1 << 16).contains(&references) && flags & COMMITTED == 0)
            .then_some(ArgumentValue::Uncommitted)
    }

    fn rank(&self, name: &str, rank: i32) -> Option<ArgumentValue> {
        let (any_source, null_process) = match self.call.abi {
            Abi::OpenMpi => (-1, -2),
            Abi::Mpich => (-2, -1),
            Abi::Standard => (standard::ANY_SOURCE, standard::PROC_NULL),
        };
        let object = &self.call.record.communicators.get(&self.call.object()?)?;
        let size = match &object.remote_group {
            Some(remote) => remote.len() as u32,
            None => object.size,
        };
        let is_special = match name {
            "root" => false,
            "source" => rank == any_source || rank == null_process,
            _ => rank == null_process,
        };
        let is_member = u32::try_from(rank).is_ok_and(|rank| rank < size);
        (!is_member && !is_special).then_some(ArgumentValue::Rank { rank, size })
    }

    fn buffer(&self, name: &str, address: u64) -> Option<ArgumentValue> {
        let in_place = match self.call.abi {
            Abi::OpenMpi => 1,
            Abi::Mpich => u64::MAX,
            Abi::Standard => standard::IN_PLACE,
        };
        match address {
            0 => (self.class == "BUFFER").then_some(ArgumentValue::NullPointer),
            _ if address == in_place => Some(ArgumentValue::Constant("MPI_IN_PLACE".to_owned())),
            _ => (name == "recvbuf" && self.call.argument("sendbuf") == Some(address))
                .then(|| ArgumentValue::SameAs("sendbuf".to_owned())),
        }
    }
}
