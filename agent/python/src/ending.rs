//! How a Python program has failed, while its interpreter shuts down.
//!
//! An uncaught exception stays in `sys.last_value` until threads are joined and `atexit` handlers
//! have run. After that only the recorder has it. What lies in freed memory is never used: a
//! handled exception leaves the same traces.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::role::is_recorder_file;
use whyhang_debuginfo::symbols::scripts::ScriptLine;
use whyhang_model::{MAX_FRAMES, ModuleRole, PythonEnding};
use whyhang_target::memory::Memory;

use super::code::CodeCache;
use super::exceptions::Exception;
use super::exit_status;
use super::native_stack::NativeStack;
use super::objects::ObjectReader;
use crate::arch::ValueSink;

const MAX_RECORDED_BYTES: u64 = 1 << 20;
/// `Py_FinalizeEx` is called this near the start of the main thread.
const MAX_DEPTH: usize = 32;
const UNCAUGHT_STATUS: i32 = 1;

pub struct PythonFailure {
    pub ending: PythonEnding,
    /// The traceback, and then a line that names the ending.
    pub lines: Vec<ScriptLine>,
    /// How many native frames come before those.
    pub place: usize,
}

/// Whether a frame is the first of a main program.
pub fn is_entry(line: &ScriptLine) -> bool {
    matches!(&*line.function, "<module>" | "_run_module_as_main")
}

/// For a main thread. `state` is its interpreter's, while it has one.
pub fn failure(
    native: &NativeStack,
    state: Option<u64>,
    objects: &ObjectReader<impl Memory>,
    codes: &mut CodeCache,
    space: &AddressSpace,
) -> Option<PythonFailure> {
    let exit = exit(native, objects, space);
    let exception = match exit {
        Some((_, (ValueSink::Return, UNCAUGHT_STATUS))) => {
            recorded(space, objects, codes).or_else(|| objects.last_exception(state?, codes))
        }
        None if is_plain(native) => recorded(space, objects, codes),
        _ => None,
    };
    // Test runners and consoles set `sys.last_value` too, from further down.
    let exception = exception.filter(|it| it.traceback.first().is_some_and(is_entry));
    let (ending, label, mut lines) = match (exception, exit) {
        (Some(it), _) => {
            let label = format!("[uncaught {}]", it.class);
            let (message, class) = (it.short_message(), it.class);
            (
                PythonEnding::Exception { class, message },
                label,
                it.traceback,
            )
        }
        (None, None | Some((_, (_, 0)))) => return None,
        (None, Some((_, (sink, status)))) => {
            // `sys.exit` returns too under `python -m`, and in later releases.
            let ending = match (sink, status) {
                (ValueSink::Return, UNCAUGHT_STATUS) => PythonEnding::Failure,
                _ => PythonEnding::Exit(status),
            };
            (ending, format!("[exit status {status}]"), Vec::new())
        }
    };
    lines.push(codes.named(&label, "", 0));
    // The C library stands between the executable's first frame and its `main`.
    let main = (1..native.frames.len()).find(|&index| is_interpreters(native, index));
    let place = exit.map_or(main.unwrap_or(0) + 1, |(place, _)| place);
    Some(PythonFailure {
        ending,
        lines,
        place,
    })
}

/// For a main thread that runs Python after its program: what `sys.excepthook` was called with.
pub fn in_excepthook(
    native: &NativeStack,
    state: u64,
    objects: &ObjectReader<impl Memory>,
    codes: &mut CodeCache,
    space: &AddressSpace,
) -> Option<Exception> {
    (is_plain(native) && exit(native, objects, space).is_none()).then_some(())?;
    let exception = objects.last_exception(state, codes)?;
    is_entry(exception.traceback.first()?).then_some(exception)
}

/// How many frames lead to the call of `Py_FinalizeEx`, and how the process will exit after it.
fn exit(
    native: &NativeStack,
    objects: &ObjectReader<impl Memory>,
    space: &AddressSpace,
) -> Option<(usize, (ValueSink, i32))> {
    let mut frames = native.frames.iter().take(MAX_DEPTH).enumerate();
    frames.find_map(|(index, (frame, _))| {
        (frame.place.as_ref()?.binary.id == objects.interpreter.binary.id).then_some(())?;
        Some((index + 1, exit_status::after(frame, space, objects.memory)?))
    })
}

/// Not a program that embeds Python, which may go on after an exception.
fn is_plain(native: &NativeStack) -> bool {
    is_interpreters(native, 0)
}

fn is_interpreters(native: &NativeStack, index: usize) -> bool {
    let place = (native.frames.get(index)).and_then(|(frame, _)| frame.place.as_ref());
    place.is_some_and(|place| place.binary.module.role == ModuleRole::Interpreter)
}

/// The recorder's copy. `recorder/src/python/uncaught.rs` describes it.
pub fn recorded(
    space: &AddressSpace,
    objects: &ObjectReader<impl Memory>,
    codes: &CodeCache,
) -> Option<Exception> {
    let scope = space.scope(is_recorder_file);
    let table = scope.symbol("WHYHANG_UNCAUGHT")?;
    let length = (objects.word(table, 8)).filter(|&length| length <= MAX_RECORDED_BYTES)?;
    let bytes = objects.exactly(objects.word(table, 0)?, 0, length)?;
    let text = String::from_utf8_lossy(&bytes);
    let fields = Vec::from_iter(text.split_terminator('\0'));
    let ([class, message], frames) = fields.split_first_chunk()?;
    let frames = frames.as_chunks().0.iter().take(MAX_FRAMES);
    let traceback =
        frames.map(|[function, path, line]| Some(codes.named(function, path, line.parse().ok()?)));
    Some(Exception {
        class: (*class).to_owned(),
        message: (*message).to_owned(),
        traceback: traceback.collect::<Option<_>>()?,
    })
}
