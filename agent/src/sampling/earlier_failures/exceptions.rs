//! The C++ exception that a thread has in flight or is handling, from libstdc++'s own state.

use std::collections::BTreeSet;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_debuginfo::unwind::Frame;
use whyhang_model::{CodeAddress, EarlierFailure, EarlierFailureKind, ExceptionStage, ModuleRole};
use whyhang_recorder_abi::layout::{RecordedThrow, THROWS};
use whyhang_target::memory::Memory;

use super::exception_objects::ThrownObject;
use super::{UnwoundThread, arch, path_of, runtime_notes, symbol_of, text_of};
use crate::mpi::record::RecordSummary;

/// Places in a `__cxa_exception`, which the thrown object follows.
const HANDLER_COUNT: u64 = 40;
const UNWIND_HEADER: u64 = 80;
/// The stack pointer of the frame that will catch it.
const CATCHING_FRAME: u64 = 104;
const HEADER_BYTES: u64 = 112;
const PRIMARY: u64 = u64::from_be_bytes(*b"GNUCC++\0");
/// `std::rethrow_exception` throws a header that begins with the address of the object.
const DEPENDENT: u64 = PRIMARY | 1;

/// How much of the stack is searched for an exception in flight.
const MAX_SEARCHED_BYTES: u64 = 64 << 10;
/// An exception that is over is of no interest once the rank has gone on for so many MPI calls.
const MAX_CALLS_SINCE: u64 = 1000;

#[derive(Default)]
pub struct ExceptionReader {
    /// Each copy of `__cxa_get_globals`, once they have been looked for.
    accessors: Option<Vec<u64>>,
}

impl ExceptionReader {
    pub fn of(
        &mut self,
        thread: &UnwoundThread,
        wanted: &mut SymbolRequests,
    ) -> Option<EarlierFailure> {
        let space = thread.space;
        let accessors = self.accessors.get_or_insert_with(|| accessors(space));
        let mut states = accessors.iter().filter_map(|&accessor| {
            let globals =
                arch::thread_local_result(space, accessor, thread.capture.thread_pointer?)?;
            let uncaught = space.memory.array(globals.checked_add(8)?)?;
            Some((space.memory.word(globals)?, i32::from_le_bytes(uncaught)))
        });
        let is_main = thread.capture.tid == thread.process.pid;
        let (stage, object) = match states.find(|&(caught, uncaught)| caught != 0 || uncaught > 0) {
            Some((_, 1..)) => (ExceptionStage::InFlight, in_flight(thread)),
            Some((caught, _)) if is_terminating(&thread.stack.frames) => {
                (ExceptionStage::Uncaught, Some(object_of(space, caught)?))
            }
            // A helper thread's own affairs hold up no other rank.
            Some((caught, _)) if is_main || calls_mpi_or_exit(thread) => {
                (ExceptionStage::Handled, Some(object_of(space, caught)?))
            }
            None if is_main && !accessors.is_empty() => return finished(space, wanted),
            _ => return None,
        };
        let type_name = object.and_then(|object| object.type_name(space));
        let throw = object.and_then(|object| {
            let is_it = |it: &RecordedThrow| {
                (it.object, it.type_info) == (object.address, object.type_info)
            };
            recorded_throws(space).into_iter().find(is_it)
        });
        let frames = &thread.stack.frames;
        let on_stack = (frames.iter()).position(|frame| symbol_of(frame) == b"__cxa_throw");
        let path = match (
            on_stack.filter(|_| stage == ExceptionStage::Uncaught),
            &throw,
        ) {
            (Some(at), _) => path_of(&frames[at..], wanted),
            (None, Some(throw)) => recorded_path(space, throw, wanted),
            (None, None) => Vec::new(),
        };
        let message = object.and_then(|object| object.message(space));
        Some(EarlierFailure {
            kind: EarlierFailureKind::Exception { stage, type_name },
            path,
            message: message.or_else(|| text_of(&throw?.message)),
        })
    }
}

/// That of a program with its own copy of libstdc++, and that of the shared one.
fn accessors(space: &AddressSpace) -> Vec<u64> {
    let files = space.maps.code().enumerate();
    let files = files.filter(|(at, (_, file))| *at == 0 || file.name().starts_with("libstdc++"));
    let found = files.filter_map(|(_, (_, file))| {
        let binary = space.binary(file);
        let address = binary.symbols().address("__cxa_get_globals")?;
        Some(space.bias(file, &binary.elf)?.wrapping_add(address))
    });
    found.collect()
}

impl ThrownObject {
    /// From the address that the unwinder gives a handler.
    pub fn of_unwinder(space: &AddressSpace, address: u64) -> Option<Self> {
        object_of(space, address.checked_sub(UNWIND_HEADER)?)
    }

    /// That of a thread's innermost handler.
    pub fn being_handled(space: &AddressSpace, thread_pointer: u64) -> Option<Self> {
        accessors(space).into_iter().find_map(|accessor| {
            let globals = arch::thread_local_result(space, accessor, thread_pointer)?;
            object_of(space, space.memory.word(globals)?)
        })
    }
}

fn object_of(space: &AddressSpace, header: u64) -> Option<ThrownObject> {
    let address = match space.memory.word(header.checked_add(UNWIND_HEADER)?)? {
        PRIMARY => header.checked_add(HEADER_BYTES)?,
        DEPENDENT => space.memory.word(header)?,
        _ => return None,
    };
    let type_info = space.memory.word(address.checked_sub(HEADER_BYTES)?)?;
    Some(ThrownObject { address, type_info })
}

/// No list has it. But the frame that runs a destructor keeps its address, to go on unwinding.
fn in_flight(thread: &UnwoundThread) -> Option<ThrownObject> {
    let (frames, space) = (&thread.stack.frames, thread.space);
    let (low, high) = (
        frames.first()?.registers.sp(),
        frames.last()?.registers.sp(),
    );
    let registers = frames
        .iter()
        .flat_map(|frame| frame.registers.preserved().flatten());
    let length = high.saturating_sub(low).min(MAX_SEARCHED_BYTES);
    let stack = space.memory.bytes(low, length as usize);
    let on_stack = stack.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    let mut tried = BTreeSet::new();
    let pointers = registers.chain(on_stack);
    let mut pointers = pointers.filter(|&it| it.is_multiple_of(16) && tried.insert(it));
    pointers.find_map(|pointer| {
        let header = pointer.checked_sub(UNWIND_HEADER)?;
        let object = object_of(space, header)?;
        // One that is over and freed still counts its last handler.
        let handlers = i32::from_le_bytes(space.memory.array(header + HANDLER_COUNT)?);
        let catcher = space.memory.word(header.checked_add(CATCHING_FRAME)?)?;
        (handlers <= 0 && space.maps.find(catcher)?.end >= high && catcher <= high)
            .then_some(object)
    })
}

pub fn is_terminating(frames: &[Frame]) -> bool {
    const ON_THE_WAY: [&[u8]; 5] = [
        b"_ZSt9terminatev",
        b"_ZN10__cxxabiv111__terminateEPFvvE",
        b"__cxa_call_terminate",
        b"__gxx_personality_v0",
        b"__cxa_throw",
    ];
    (frames.iter()).any(|frame| ON_THE_WAY.contains(&symbol_of(frame)))
}

fn calls_mpi_or_exit(thread: &UnwoundThread) -> bool {
    thread.stack.frames.iter().any(|frame| {
        (frame.place.as_ref()).is_some_and(|place| place.binary.module.role == ModuleRole::Mpi)
            || matches!(symbol_of(frame), b"exit" | b"abort")
    })
}

/// The rank's latest, if that was not long ago.
fn finished(space: &AddressSpace, wanted: &mut SymbolRequests) -> Option<EarlierFailure> {
    let throw = *recorded_throws(space).first()?;
    let calls_since = RecordSummary::of(space)?.moves().checked_sub(throw.moves)?;
    (calls_since <= MAX_CALLS_SINCE).then_some(())?;
    let object = ThrownObject {
        address: throw.object,
        type_info: throw.type_info,
    };
    Some(EarlierFailure {
        kind: EarlierFailureKind::Exception {
            stage: ExceptionStage::Finished { calls_since },
            type_name: object.type_name(space),
        },
        path: recorded_path(space, &throw, wanted),
        message: text_of(&throw.message),
    })
}

/// The latest first.
fn recorded_throws(space: &AddressSpace) -> Vec<RecordedThrow> {
    runtime_notes(space).map_or(Vec::new(), |notes| {
        let numbers = (0..notes.throw_count).rev().take(THROWS);
        Vec::from_iter(numbers.map(|number| notes.throws[number as usize % THROWS]))
    })
}

fn recorded_path(
    space: &AddressSpace,
    throw: &RecordedThrow,
    wanted: &mut SymbolRequests,
) -> Vec<CodeAddress> {
    let places = (throw.path.iter().rev()).filter_map(|it| space.place(it.checked_sub(1)?));
    let path = places.inspect(|place| wanted.add(place));
    path.map(|place| place.address()).collect()
}
