//! Finding the pools of objects, and `MPIR_Process`, among the library's variables.

use whyhang_model::Tag;

use super::calls::{self, SELF, StridedType};
use super::search::{Object, Result, Subject, int_field, word_field};
use crate::calibration::{CalibrationJob, Source, not_found};
use crate::ch4::lists::DatatypeLayout;
use crate::ch4::pool::{BLOCK_COUNT, OBJECTS_PER_BLOCK, PoolFields, PoolLayout};
use crate::ch4::process::{self, ProcessLayout};
use crate::ch4::requests::{self, RequestLayout};

/// The kinds of object, which are also bits 26 to 29 of their handles.
pub const COMMUNICATOR: u32 = 1;
const DATATYPE: u32 = 3;
const REQUEST: u32 = 11;

const OBJECT_BYTES: std::ops::Range<i64> = 32..1 << 16;
const MAX_POOL_BYTES: u64 = 256;
const MAX_PROCESS_BYTES: u64 = 256;

/// The pools of MPICH 4.3 and later, of 4.0 to 4.2, and of 3.4.
const RELEASES: [PoolFields; 3] = [
    PoolFields {
        counts: Some(32),
        kind: 40,
        direct: 48,
    },
    PoolFields {
        counts: Some(28),
        kind: 36,
        direct: 48,
    },
    PoolFields {
        counts: None,
        kind: 28,
        direct: 40,
    },
];

/// It has its objects' kind, and leads to one whose handle has the same.
pub fn pool(subject: &Subject, variables: &Object, kind: u32, part: &str) -> Result<PoolLayout> {
    let kinds = variables.find(&kind.to_le_bytes(), 4).into_iter();
    let mut candidates = kinds.flat_map(|at| RELEASES.map(|fields| (at, fields)));
    let found = candidates.find_map(|(at, fields)| {
        let start = at
            .checked_sub(fields.kind)
            .filter(|it| it.is_multiple_of(8))?;
        let int = |offset| variables.int(start + offset).map(i64::from);
        let size = int(fields.kind + 4).filter(|size| OBJECT_BYTES.contains(size))?;
        let (blocks, direct) = (int(BLOCK_COUNT)?, int(fields.direct + 8)?);
        let totals = OBJECTS_PER_BLOCK.map(|each| Some(blocks * i64::from(each) + direct));
        let is_counted = (fields.counts).is_none_or(|counts| totals.contains(&int(counts)));
        let layout = is_counted.then_some(PoolLayout {
            address: variables.address + start,
            object_size: size as u32,
            fields,
        })?;
        let pool = layout.read(&subject.target()).ok()?;
        let first = pool.objects().next()?;
        let handle = subject.target().int(first, 0).ok()?.cast_unsigned();
        (handle >> 26 & 0xf == kind && pool.object(handle) == Some(first)).then_some(layout)
    });
    found.ok_or_else(|| not_found(part))
}

pub fn requests(job: &mut CalibrationJob, subject: &Subject) -> Result<RequestLayout> {
    const BYTES: u32 = 4;
    let send = job.isend(0, (0, 1, SELF), BYTES)?;
    job.await_arrival(0, (Source::Any, Tag::Any, SELF))?;
    let message = calls::claim(job, 0, SELF)?;
    let variables = subject.variables()?;
    let pool = pool(subject, &variables, REQUEST, "MPIR_Request_mem")?;
    let claimed_kind = subject.object(&pool, message)?.int(requests::KIND);
    calls::receive_claimed(job, 0, message, BYTES)?;
    calls::complete(job, vec![(0, send)])?;

    let start = pool.address - variables.address;
    let kind = pool.fields.kind;
    let is_pool = |offset: &u64| variables.word(offset + kind) == variables.word(start + kind);
    let next = (start + 8..start + MAX_POOL_BYTES).step_by(8).find(is_pool);
    let further = next.map(|next| {
        (next..)
            .step_by((next - start) as usize)
            .take_while(is_pool)
    });
    Ok(RequestLayout {
        pool,
        further_pools: Vec::from_iter(
            further
                .into_iter()
                .flatten()
                .map(|it| variables.address + it),
        ),
        claimed_kind: claimed_kind.ok_or_else(|| not_found("MPIR_Request.kind"))?,
    })
}

pub fn datatypes(
    subject: &Subject,
    variables: &Object,
    known: StridedType,
) -> Result<DatatypeLayout> {
    let pool = pool(subject, variables, DATATYPE, "MPIR_Datatype_mem")?;
    let object = subject.object(&pool, known.handle)?;
    let size = word_field("MPIR_Datatype.size", &[(&object, known.bytes.into())])?;
    Ok(DatatypeLayout { pool, size })
}

/// It points to the first two built-in communicators, whose link-time addresses are given.
pub fn process(
    job: &mut CalibrationJob,
    subjects: &[Subject],
    variables: &Object,
    ([world, own], local_size): ([u64; 2], i32),
) -> Result<ProcessLayout> {
    let first = subjects[0].target();
    let pointers = variables.pointers_to(first.variable(world)).into_iter();
    let pointers = pointers.filter(|at| variables.word(at + 8) == Some(first.variable(own)));
    let mut places = pointers.flat_map(|at| {
        let offsets = (0..MAX_PROCESS_BYTES).step_by(8);
        offsets
            .filter_map(move |offset| Some(((variables.address + at).checked_sub(offset)?, offset)))
    });
    let fields = [process::RANK, process::SIZE, process::LOCAL_SIZE];
    let is_process = |&(address, _): &(u64, u64)| {
        (0..).zip(subjects).all(|(rank, subject)| {
            let target = subject.target();
            let values = fields.map(|offset| target.int(target.variable(address), offset));
            values == [rank, subjects.len() as i32, local_size].map(Ok)
        })
    };
    let missing = || not_found("MPIR_Process");
    let (address, comm_world) = places.find(is_process).ok_or_else(missing)?;
    let object = subjects[0].copy(first.variable(address), MAX_PROCESS_BYTES);
    let tag_ub = first
        .int(calls::tag_ub(job, 0)?, 0)
        .map_err(|_| missing())?;
    Ok(ProcessLayout {
        address,
        initialized: object.int(0).filter(|&it| it != 0).ok_or_else(missing)?,
        comm_world,
        tag_ub: int_field("MPIR_Process.attrs.tag_ub", &[(&object, tag_ub)])?,
    })
}
