//! The MPI calls that calibrations make most, for any ABI. All messages are of `MPI_BYTE`.

use whyhang_debuginfo::binary::mpi_library::Abi;
use whyhang_model::Tag;
use whyhang_model::gap::CalibrationProblem;
use whyhang_recorder_abi::standard;

use super::job::CalibrationJob;
use super::rank::Argument::{Bytes, Symbol, Value, Word};
use super::rank::{Argument, Call};

type Result<T> = std::result::Result<T, CalibrationProblem>;

const ANY_TAG: i32 = -1;
/// Enough for a status of any ABI.
const STATUS_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comm {
    World,
    /// `MPI_COMM_SELF`.
    Own,
    /// As one rank has it: an `int` in MPICH's own ABI, and otherwise an address.
    Handle(u64),
}

/// A rank of the call's communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Rank(u32),
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub handle: u64,
    pub buffer: u64,
}

impl CalibrationJob {
    fn constant(&self, mpich: u64, open_mpi: &str, standard: u64) -> Argument {
        match self.abi {
            Abi::OpenMpi => Symbol(open_mpi.into()),
            Abi::Mpich => Value(mpich),
            Abi::Standard => Value(standard),
        }
    }

    pub fn comm(&self, comm: Comm) -> Argument {
        match comm {
            Comm::World => self.constant(0x4400_0000, "ompi_mpi_comm_world", standard::WORLD),
            Comm::Own => self.constant(0x4400_0001, "ompi_mpi_comm_self", standard::SELF),
            Comm::Handle(handle) => Value(handle),
        }
    }

    pub fn byte_type(&self) -> Argument {
        self.constant(0x4c00_010d, "ompi_mpi_byte", standard::BYTE)
    }

    pub fn status_ignore(&self) -> Argument {
        Value(match self.abi {
            Abi::Mpich => 1,
            Abi::OpenMpi | Abi::Standard => 0,
        })
    }

    /// The key `MPI_TAG_UB`.
    pub fn tag_ub_key(&self) -> Argument {
        Value(match self.abi {
            Abi::Mpich => 0x6440_0001,
            Abi::OpenMpi => 0,
            Abi::Standard => 501,
        })
    }

    pub fn source_value(&self, source: Source) -> i32 {
        match (source, self.abi) {
            (Source::Rank(rank), _) => rank.cast_signed(),
            (Source::Any, Abi::OpenMpi) => -1,
            (Source::Any, Abi::Mpich) => -2,
            (Source::Any, Abi::Standard) => standard::ANY_SOURCE,
        }
    }

    pub fn tag_value(&self, tag: Tag) -> i32 {
        match (tag, self.abi) {
            (Tag::Value(tag), _) => tag,
            (Tag::Any, Abi::Standard) => standard::ANY_TAG,
            (Tag::Any, _) => ANY_TAG,
        }
    }

    pub fn envelope(&self, peer: Source, tag: Tag, comm: Comm) -> [Argument; 3] {
        let (peer, tag) = (self.source_value(peer), self.tag_value(tag));
        [int(peer), int(tag), self.comm(comm)]
    }

    fn post(
        &mut self,
        rank: usize,
        function: &str,
        bytes: u32,
        envelope: [Argument; 3],
    ) -> Result<Request> {
        let buffer = Bytes(vec![0; bytes.max(1) as usize]);
        let data = [buffer, Value(bytes.into()), self.byte_type()];
        let arguments = data.into_iter().chain(envelope).chain([Word(0)]);
        let [buffer, handle] = outputs(self.call(rank, function, arguments.collect())?)?;
        Ok(Request { handle, buffer })
    }

    pub fn irecv(
        &mut self,
        rank: usize,
        (from, tag, comm): (Source, Tag, Comm),
        bytes: u32,
    ) -> Result<Request> {
        self.post(rank, "PMPI_Irecv", bytes, self.envelope(from, tag, comm))
    }

    pub fn isend(
        &mut self,
        rank: usize,
        (to, tag, comm): (u32, i32, Comm),
        bytes: u32,
    ) -> Result<Request> {
        let envelope = self.envelope(Source::Rank(to), Tag::Value(tag), comm);
        self.post(rank, "PMPI_Isend", bytes, envelope)
    }

    pub fn issend(
        &mut self,
        rank: usize,
        (to, tag, comm): (u32, i32, Comm),
        bytes: u32,
    ) -> Result<Request> {
        let envelope = self.envelope(Source::Rank(to), Tag::Value(tag), comm);
        self.post(rank, "PMPI_Issend", bytes, envelope)
    }

    /// Whether the request has completed, and so has been freed. The library makes progress.
    pub fn test(&mut self, rank: usize, request: Request) -> Result<bool> {
        let arguments = vec![Word(request.handle), Word(0), status()];
        let [_, flag, _] = outputs(self.call(rank, "PMPI_Test", arguments)?)?;
        Ok(flag != 0)
    }

    /// Cancels a receive, and frees its request.
    pub fn cancel(&mut self, rank: usize, request: Request) -> Result<()> {
        self.call(rank, "PMPI_Cancel", vec![Word(request.handle)])?;
        self.call(rank, "PMPI_Wait", vec![Word(request.handle), status()])?;
        Ok(())
    }

    pub fn iprobe(&mut self, rank: usize, (from, tag, comm): (Source, Tag, Comm)) -> Result<bool> {
        let envelope = self.envelope(from, tag, comm).into_iter();
        let arguments = envelope.chain([Word(0), status()]).collect();
        let [flag, _] = outputs(self.call(rank, "PMPI_Iprobe", arguments)?)?;
        Ok(flag != 0)
    }

    /// A call that makes progress, and finds nothing.
    pub(super) fn poll(&self) -> Call {
        let envelope = self.envelope(Source::Any, Tag::Value(0), Comm::World);
        Call {
            function: "PMPI_Iprobe".into(),
            arguments: envelope.into_iter().chain([Word(0), status()]).collect(),
        }
    }

    /// Has every rank make progress until this message is in the unexpected queue of `rank`.
    pub fn await_arrival(&mut self, rank: usize, message: (Source, Tag, Comm)) -> Result<()> {
        while !self.iprobe(rank, message)? {
            for other in (0..self.size()).filter(|&other| other != rank) {
                self.iprobe(other, (Source::Any, Tag::Value(0), Comm::World))?;
            }
        }
        Ok(())
    }

    /// Over libfabric, even `MPI_Isend` blocks until its peer has accepted a connection, which an
    /// idle rank never does. So each rank first sends to every other, while all make progress.
    pub(super) fn connect_all(&mut self) -> Result<()> {
        let data = [Bytes(vec![0; self.size()]), Value(1), self.byte_type()];
        let arguments = [&data[..], &data, &[self.comm(Comm::World)]].concat();
        self.call_all("PMPI_Alltoall", |_| arguments.clone())?;
        Ok(())
    }

    /// `place` gives each rank's parent, colour and key. The result has each rank's new handle.
    pub fn split(&mut self, place: impl Fn(usize) -> (Comm, i32, i32)) -> Result<Vec<Comm>> {
        let arguments = Vec::from_iter((0..self.size()).map(|rank| {
            let (parent, colour, key) = place(rank);
            vec![self.comm(parent), int(colour), int(key), Word(0)]
        }));
        let made = self.call_all("PMPI_Comm_split", |rank| arguments[rank].clone())?;
        Ok(made.concat().into_iter().map(Comm::Handle).collect())
    }

    pub fn set_name(&mut self, rank: usize, comm: Comm, name: &str) -> Result<()> {
        let name = Bytes([name.as_bytes(), &[0]].concat());
        self.call(rank, "PMPI_Comm_set_name", vec![self.comm(comm), name])?;
        Ok(())
    }
}

fn int(value: i32) -> Argument {
    Value(value.cast_unsigned().into())
}

fn status() -> Argument {
    Bytes(vec![0; STATUS_BYTES])
}

/// The rank has run foreign code, so even the length of its reply is checked.
fn outputs<const N: usize>(values: Vec<u64>) -> Result<[u64; N]> {
    (values.try_into()).map_err(|_| CalibrationProblem::Died { signal: None })
}
