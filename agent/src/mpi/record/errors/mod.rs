//! The MPI error at which a rank is held.

mod arguments;
mod classes;
mod leaks;
mod message;
mod parameters;
mod receives;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::mpi_library::Abi;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_model::{CommunicatorId, MpiCall, MpiError, MpiErrorKind, Rank, Snapshot};
use whyhang_recorder_abi::layout::{
    CallSlot, MAX_ARGUMENTS, MpiObject, Operation, RecordHeader, RecordedError, RecordedFailure,
};
use whyhang_target::memory::Memory;

use self::message::LibraryMessage;
use super::plain::{plain, read_one, read_table};
use super::{RankRecord, RecordSummary, call_name};

/// MPICH's messages have room for this many.
const MAX_TEXT_BYTES: usize = 4096;
/// Above the sizes to which the recorder lets its tables grow.
const MAX_OBJECTS: usize = (1 << 16) + 1;
const MAX_OPERATIONS: usize = 1 << 21;

plain!(RecordedError);

/// A recorded call that has failed.
struct FailedCall<'a> {
    name: MpiCall,
    arguments: [u64; MAX_ARGUMENTS],
    /// For each argument, the id of the object whose handle it is, or zero.
    objects: [u64; MAX_ARGUMENTS],
    slot: &'a CallSlot,
    /// Whose code it is, whichever ABI that has.
    is_open_mpi: bool,
    abi: Abi,
    record: &'a RankRecord,
    space: &'a AddressSpace,
}

/// Whether the rank is held at an error with so many objects or requests that they are only counted.
/// Reading each would take seconds, and make the snapshot huge.
pub fn is_flooded(header: &RecordHeader) -> bool {
    const MANY_OBJECTS: u64 = 1 << 12;
    const MANY_REQUEST_CELLS: u64 = 1 << 17;
    address_of_error(header).is_some()
        && (header.objects.length > MANY_OBJECTS || header.operations.length > MANY_REQUEST_CELLS)
}

fn address_of_error(header: &RecordHeader) -> Option<u64> {
    let RecordedFailure { kind, address, .. } = header.failure;
    (kind == RecordedFailure::ABORT && address != 0).then_some(address)
}

pub fn add_to(
    part: &mut Snapshot,
    rank: Rank,
    record: &RankRecord,
    space: &AddressSpace,
    wanted: &mut SymbolRequests,
) {
    if let Some(error) = read(record, space, wanted) {
        part.mpi_errors.entry(error).or_default().insert(rank);
    }
}

fn read(
    record: &RankRecord,
    space: &AddressSpace,
    wanted: &mut SymbolRequests,
) -> Option<MpiError> {
    let address = address_of_error(&record.summary.header)?;
    let raw: RecordedError = read_one(&space.memory, address)?;
    let text = space.memory.string(raw.text, MAX_TEXT_BYTES);
    let has_standard_abi = record.summary.header.flags & RecordHeader::STANDARD_ABI != 0;
    let (said, mut error) = interpret(raw.kind, raw.code, &text, has_standard_abi);
    let recorded = call_name(raw.call);
    error.call = error.call.or_else(|| recorded.clone());
    let Some((name, slot)) = recorded.zip(record.summary.slots.get(raw.slot as usize)) else {
        return Some(error);
    };
    let is_open_mpi = raw.kind != RecordedError::MPICH_MESSAGE;
    let abi = match (has_standard_abi, is_open_mpi) {
        (true, _) => Abi::Standard,
        (false, true) => Abi::OpenMpi,
        (false, false) => Abi::Mpich,
    };
    let call = FailedCall {
        name,
        arguments: raw.arguments,
        objects: raw.objects,
        slot,
        is_open_mpi,
        abi,
        record,
        space,
    };
    // Otherwise the library or a callback has made another call within the recorded one.
    if error.call.as_ref() == Some(&call.name) {
        error.object = call.object();
        if let Some(class) = error.class() {
            error.arguments = arguments::invalid(&call, class);
        }
    }
    if matches!(
        error.class(),
        Some(MpiError::TRUNCATE | MpiError::IN_STATUS)
    ) {
        receives::add_to(&mut error, &call, &said, wanted);
    }
    if error.is_unspecific() {
        error.leaks = leaks::find(&call, wanted);
    }
    Some(error)
}

/// What the library itself says of the error that the recorder has noted.
pub fn recorded(space: &AddressSpace) -> Option<MpiError> {
    let header = RecordSummary::of(space)?.header;
    let raw: RecordedError = read_one(&space.memory, address_of_error(&header)?)?;
    let has_standard_abi = header.flags & RecordHeader::STANDARD_ABI != 0;
    let mut error = unrecorded(space, (raw.kind, raw.code, raw.text), has_standard_abi);
    error.call = error.call.or_else(|| call_name(raw.call));
    Some(error)
}

/// The same from what would be the first three fields of a [`RecordedError`].
pub fn unrecorded(
    space: &AddressSpace,
    (kind, code, text): (u32, i32, u64),
    has_standard_abi: bool,
) -> MpiError {
    let text = space.memory.string(text, MAX_TEXT_BYTES);
    interpret(kind, code, &text, has_standard_abi).1
}

fn interpret(
    kind: u32,
    code: i32,
    text: &str,
    has_standard_abi: bool,
) -> (LibraryMessage<'_>, MpiError) {
    let (said, kind) = match kind {
        RecordedError::MPICH_MESSAGE if has_standard_abi => {
            let mut said = LibraryMessage::of_mpich(text);
            // Without a stack, the detail is only the text of a class, which may be the wrong one.
            said.detail.take_if(|_| !text.contains("error stack:"));
            let class = LibraryMessage::mpich_code(text).map(classes::of_standard);
            (said, class.unwrap_or(MpiErrorKind::Unclassified))
        }
        RecordedError::MPICH_MESSAGE => {
            let said = LibraryMessage::of_mpich(text);
            let class = classes::of_mpich(said.class);
            (said, class)
        }
        kind => (
            LibraryMessage::of_open_mpi(text),
            match kind {
                RecordedError::BEFORE_INIT => MpiErrorKind::BeforeInit,
                RecordedError::AFTER_FINALIZE => MpiErrorKind::AfterFinalize,
                _ => classes::of_open_mpi(code),
            },
        ),
    };
    let error = MpiError {
        call: said.call.clone(),
        kind,
        message: said.detail.clone(),
        object: None,
        arguments: Vec::new(),
        receives: Vec::new(),
        leaks: Vec::new(),
    };
    (said, error)
}

impl FailedCall<'_> {
    /// The position of the argument that the standard gives this name.
    fn position(&self, name: &str) -> Option<usize> {
        parameters::of(&self.name).position(|parameter| parameter == name)
    }

    fn argument(&self, name: &str) -> Option<u64> {
        self.arguments.get(self.position(name)?).copied()
    }

    fn object(&self) -> Option<CommunicatorId> {
        let at = self.position("comm").or_else(|| self.position("win"))?;
        let id = CommunicatorId(*self.objects.get(at)?);
        self.record.communicators.contains_key(&id).then_some(id)
    }

    fn object_table(&self) -> Vec<MpiObject> {
        let table = self.record.summary.header.objects;
        read_table(&self.space.memory, table, MAX_OBJECTS).unwrap_or_default()
    }

    fn requests(&self) -> Vec<Operation> {
        let table = self.record.summary.header.operations;
        let mut cells: Vec<Operation> =
            read_table(&self.space.memory, table, MAX_OPERATIONS).unwrap_or_default();
        cells.retain(|cell| !matches!(cell.kind, Operation::NONE | Operation::LOCK));
        cells
    }
}
