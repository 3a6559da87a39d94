//! A thread that Fortran's runtime or the C library is ending.

use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_debuginfo::unwind::Frame;
use whyhang_model::{EarlierFailure, EarlierFailureKind};
use whyhang_recorder_abi::layout::MESSAGE_BYTES;
use whyhang_target::memory::Memory;

use super::{UnwoundThread, path_of, runtime_notes, symbol_of, text_of};

/// `STOP`, `ERROR STOP` or an error, by the frames of libgfortran that have called `exit`.
pub fn fortran_ending(
    thread: &UnwoundThread,
    wanted: &mut SymbolRequests,
) -> Option<EarlierFailure> {
    let message = || runtime_notes(thread.space).and_then(|notes| text_of(&notes.fortran_message));
    let (kind, message, program) = fortran_ending_in(&thread.stack.frames, message)?;
    Some(EarlierFailure {
        kind,
        path: path_of(program, wanted),
        message,
    })
}

/// With what counts of the runtime's latest `message`, and the frames of the program.
pub fn fortran_ending_in(
    frames: &[Frame],
    message: impl FnOnce() -> Option<String>,
) -> Option<(EarlierFailureKind, Option<String>, &[Frame])> {
    let callers = &frames[frames.iter().rposition(|it| symbol_of(it) == b"exit")? + 1..];
    let (runtime, program) = callers.split_at(callers.iter().position(|it| !is_gfortran(it))?);
    let entry = symbol_of(runtime.last()?);
    let message = message();
    let after = |word: &str| Some(message.as_deref()?.split_once(word)?.1.trim().to_owned());
    let (kind, message) = match entry.strip_prefix(b"_gfortran_").unwrap_or_default() {
        b"stop_numeric" => (EarlierFailureKind::Stop { is_error: false }, None),
        b"error_stop_numeric" => (EarlierFailureKind::Stop { is_error: true }, None),
        b"stop_string" => (EarlierFailureKind::Stop { is_error: false }, after("STOP ")),
        b"error_stop_string" => (EarlierFailureKind::Stop { is_error: true }, after("STOP ")),
        b"exit_i4" | b"exit_i8" => return None,
        _ => {
            let error = after("Fortran runtime error:");
            let other = message.filter(|text| !text.contains("Fortran runtime warning"));
            (EarlierFailureKind::RuntimeError, error.or(other))
        }
    };
    Some((kind, message, program))
}

fn is_gfortran(frame: &Frame) -> bool {
    let place = frame.place.as_ref();
    place.is_some_and(|place| place.binary.module.name().starts_with("libgfortran"))
        || symbol_of(frame).starts_with(b"_gfortran")
}

/// glibc keeps the message with which it aborts, after the length of its mapping.
pub fn failed_check(thread: &UnwoundThread, wanted: &mut SymbolRequests) -> Option<EarlierFailure> {
    let (frames, space) = (&thread.stack.frames, thread.space);
    let at = frames.iter().rposition(|it| symbol_of(it) == b"abort")?;
    let libc = &frames[at].place.as_ref()?.binary;
    (frames.get(at + 1)?.place.as_ref()?.binary.id == libc.id).then_some(())?;
    let scope = space.scope(|file| file.name() == libc.module.name());
    let kept = space.memory.word(scope.symbol("__abort_msg")?)?;
    let text = text_of(&space.memory.bytes(kept.checked_add(4)?, MESSAGE_BYTES))?;
    // The program's name, the line and the function come before an assertion's text.
    let assertion = text.find("Assertion ").unwrap_or(0);
    Some(EarlierFailure {
        kind: EarlierFailureKind::FailedCheck,
        path: path_of(&frames[at..], wanted),
        message: Some(text[assertion..].to_owned()),
    })
}
