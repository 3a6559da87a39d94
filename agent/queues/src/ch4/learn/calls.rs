//! The calls that only MPICH's calibration makes.

use whyhang_model::Tag;

use super::search::Result;
use crate::calibration::Argument::{Bytes, Value, Word};
use crate::calibration::{Argument, CalibrationJob, Comm, Request, Source, not_found};

pub const SELF: Comm = Comm::Own;

/// Every other byte of a buffer. MPICH sends that piece by piece, so it stays under way for as long
/// as its sender makes no call.
#[derive(Clone, Copy)]
pub struct StridedType {
    pub handle: u64,
    pub bytes: u32,
}

/// The last output of a call.
fn output(job: &mut CalibrationJob, rank: usize, name: &str, all: Vec<Argument>) -> Result<u64> {
    job.call(rank, name, all)?
        .pop()
        .ok_or_else(|| not_found(name))
}

pub fn duplicate(job: &mut CalibrationJob, rank: usize, comm: Comm) -> Result<Comm> {
    output(job, rank, "PMPI_Comm_dup", vec![job.comm(comm), Word(0)]).map(Comm::Handle)
}

pub fn free(job: &mut CalibrationJob, rank: usize, comm: Comm) -> Result<()> {
    if let Comm::Handle(handle) = comm {
        job.call(rank, "PMPI_Comm_free", vec![Word(handle)])?;
    }
    Ok(())
}

/// Splits the world into two `sides` in this order, and joins those. Gives each rank's handles of
/// its side, and of the intercommunicator.
pub fn split_and_join(job: &mut CalibrationJob, sides: [&[u32]; 2]) -> Result<[Vec<Comm>; 2]> {
    let side = |rank: usize| usize::from(sides[1].contains(&(rank as u32)));
    let halves = job.split(|rank| {
        let key = sides[side(rank)].iter().position(|&it| it as usize == rank);
        (Comm::World, side(rank) as i32, key.unwrap_or(0) as i32)
    })?;
    // So that the two sides receive on different context ids.
    let leader = sides[0][0] as usize;
    let extra = duplicate(job, leader, SELF)?;
    let arguments = Vec::from_iter((0..job.size()).map(|rank| {
        let (own, world) = (job.comm(halves[rank]), job.comm(Comm::World));
        let other = sides[1 - side(rank)][0];
        vec![own, Value(0), world, Value(other.into()), Value(1), Word(0)]
    }));
    let joined = job.call_all("PMPI_Intercomm_create", |rank| arguments[rank].clone())?;
    free(job, leader, extra)?;
    let joined = joined.concat().into_iter().map(Comm::Handle).collect();
    Ok([halves, joined])
}

pub fn strided_type(job: &mut CalibrationJob, rank: usize, bytes: u32) -> Result<StridedType> {
    let shape = [bytes.into(), 1, 2].map(Value).into_iter();
    let arguments = shape.chain([job.byte_type(), Word(0)]).collect();
    let handle = output(job, rank, "PMPI_Type_vector", arguments)?;
    job.call(rank, "PMPI_Type_commit", vec![Word(handle)])?;
    Ok(StridedType { handle, bytes })
}

/// `function` is `PMPI_Irecv` or one of the sends.
pub fn post_strided(
    job: &mut CalibrationJob,
    (rank, function): (usize, &str),
    (peer, tag, comm): (Source, Tag, Comm),
    (count, datatype): (u32, StridedType),
) -> Result<Request> {
    let buffer = Bytes(vec![0; 2 * (count * datatype.bytes) as usize]);
    let data = [buffer, Value(count.into()), Value(datatype.handle)];
    let arguments = data.into_iter().chain(job.envelope(peer, tag, comm));
    let arguments = arguments.chain([Word(0)]).collect();
    let handle = output(job, rank, function, arguments)?;
    Ok(Request { handle, buffer: 0 })
}

pub fn ibarrier(job: &mut CalibrationJob, rank: usize, comm: Comm) -> Result<Request> {
    let handle = output(job, rank, "PMPI_Ibarrier", vec![job.comm(comm), Word(0)])?;
    Ok(Request { handle, buffer: 0 })
}

/// Takes the next message on `comm`, and gives its handle.
pub fn claim(job: &mut CalibrationJob, rank: usize, comm: Comm) -> Result<u64> {
    let envelope = job.envelope(Source::Any, Tag::Any, comm);
    let rest = [Word(0), job.status_ignore()];
    let arguments = envelope.into_iter().chain(rest).collect();
    output(job, rank, "PMPI_Mprobe", arguments)
}

/// For a tag that no message on the world has.
pub fn poll_to_claim(job: &mut CalibrationJob, rank: usize, tag: i32) -> Result<()> {
    let envelope = job.envelope(Source::Any, Tag::Value(tag), Comm::World);
    let rest = [Word(0), Word(0), job.status_ignore()];
    job.call(
        rank,
        "PMPI_Improbe",
        envelope.into_iter().chain(rest).collect(),
    )?;
    Ok(())
}

pub fn receive_claimed(
    job: &mut CalibrationJob,
    rank: usize,
    message: u64,
    bytes: u32,
) -> Result<()> {
    let data = [Bytes(vec![0; bytes as usize]), Value(bytes.into())];
    let rest = [job.byte_type(), Word(message), job.status_ignore()];
    job.call(rank, "PMPI_Mrecv", data.into_iter().chain(rest).collect())?;
    Ok(())
}

/// Unlike a test, it leaves the request as it is.
pub fn is_complete(job: &mut CalibrationJob, rank: usize, request: Request) -> Result<bool> {
    let arguments = vec![Value(request.handle), Word(0), job.status_ignore()];
    Ok(output(job, rank, "PMPI_Request_get_status", arguments)? != 0)
}

/// Tests them in turn, since a rank that waited would take the processor from the others.
pub fn complete(job: &mut CalibrationJob, mut requests: Vec<(usize, Request)>) -> Result<()> {
    while !requests.is_empty() {
        for (rank, request) in std::mem::take(&mut requests) {
            if !job.test(rank, request)? {
                requests.push((rank, request));
            }
        }
        for rank in 0..job.size() {
            job.iprobe(rank, (Source::Any, Tag::Value(0), Comm::World))?;
        }
    }
    Ok(())
}

/// The address of the value of `MPI_TAG_UB`.
pub fn tag_ub(job: &mut CalibrationJob, rank: usize) -> Result<u64> {
    let arguments = vec![job.comm(Comm::World), job.tag_ub_key(), Word(0), Word(0)];
    let outputs = job.call(rank, "PMPI_Comm_get_attr", arguments)?;
    (outputs.first().copied()).ok_or_else(|| not_found("MPI_TAG_UB"))
}

/// The address of what `MPI_Get_library_version` says.
pub fn version(job: &mut CalibrationJob, rank: usize, limit: usize) -> Result<u64> {
    let arguments = vec![Bytes(vec![0; limit]), Word(0)];
    let outputs = job.call(rank, "PMPI_Get_library_version", arguments)?;
    (outputs.first().copied()).ok_or_else(|| not_found("MPI_Get_library_version"))
}
