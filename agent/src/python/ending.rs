//! How a Python program has failed, while its interpreter shuts down.
//!
//! An uncaught exception stays in `sys.last_value` until threads are joined and `atexit` handlers
//! have run. After that only the recorder has it. What lies in freed memory is never used: a
//! handled exception leaves the same traces.

use whyhang_protocol::{Ending, MAX_FRAMES, ModuleRole};

use super::code::Codes;
use super::exit_status::{self, Way};
use super::objects::Objects;
use super::threads::RawFrame;
use super::weave::Native;
use crate::binary::Space;
use crate::memory::Memory;
use crate::record::RECORDER_NAME;
use crate::symbols::scripts::Line;

const MAX_MESSAGE_CHARS: usize = 300;
/// `sys` has about 120.
const MAX_SYS_ENTRIES: u64 = 512;
const MAX_RECORDED_BYTES: u64 = 1 << 20;
/// `Py_FinalizeEx` is called this near the start of the main thread.
const MAX_DEPTH: usize = 32;
const UNCAUGHT_STATUS: i32 = 1;

pub struct Failure {
    pub ending: Ending,
    /// The traceback, and then a line that names the ending.
    pub lines: Vec<Line>,
    /// How many native frames come before those.
    pub place: usize,
}

struct Exception {
    class: String,
    message: String,
    traceback: Vec<Line>,
}

/// Whether a frame is the first of a main program.
pub fn is_entry(line: &Line) -> bool {
    matches!(&*line.function, "<module>" | "_run_module_as_main")
}

/// For a main thread. `state` is its interpreter's, while it has one.
pub fn failure(
    native: &Native,
    state: Option<u64>,
    objects: &Objects<impl Memory>,
    codes: &mut Codes,
    space: &Space,
) -> Option<Failure> {
    let mut frames = native.frames.iter().take(MAX_DEPTH).enumerate();
    let exit = frames.find_map(|(index, (frame, _))| {
        (frame.place.as_ref()?.binary.id == objects.interpreter.binary.id).then_some(())?;
        Some((index + 1, exit_status::after(frame, space, objects.memory)?))
    });
    // A program that embeds Python may go on after an exception.
    let executable = native.frames.first()?.0.place.as_ref();
    let is_plain = executable.is_some_and(|p| p.binary.module.role == ModuleRole::Interpreter);
    let exception = match exit {
        Some((_, (Way::Return, UNCAUGHT_STATUS))) => {
            recorded(space, objects, codes).or_else(|| objects.last_exception(state?, codes))
        }
        None if is_plain => recorded(space, objects, codes),
        _ => None,
    };
    // Test runners and consoles set `sys.last_value` too, from further down.
    let exception = exception.filter(|it| it.traceback.first().is_some_and(is_entry));
    let (ending, label, mut lines) = match (exception, exit) {
        (Some(it), _) => {
            let label = format!("[uncaught {}]", it.class);
            let message = it.message.trim().lines().next().unwrap_or_default();
            let (class, message) = (it.class, message.chars().take(MAX_MESSAGE_CHARS).collect());
            (Ending::Exception { class, message }, label, it.traceback)
        }
        (None, None | Some((_, (_, 0)))) => return None,
        (None, Some((_, (way, status)))) => {
            // `sys.exit` returns too under `python -m`, and in later releases.
            let ending = match (way, status) {
                (Way::Return, UNCAUGHT_STATUS) => Ending::Failure,
                _ => Ending::Exit(status),
            };
            (ending, format!("[exit status {status}]"), Vec::new())
        }
    };
    lines.push(codes.named(&label, "", 0));
    let place = exit.map_or(1, |(place, _)| place);
    Some(Failure {
        ending,
        lines,
        place,
    })
}

/// The recorder's copy. `recorder/src/python/uncaught.rs` describes it.
fn recorded(space: &Space, objects: &Objects<impl Memory>, codes: &Codes) -> Option<Exception> {
    let scope = space.scope(|file| file.name().starts_with(RECORDER_NAME));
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

impl<M: Memory> Objects<'_, M> {
    fn last_exception(&self, state: u64, codes: &mut Codes) -> Option<Exception> {
        let header = self.layout.header;
        let sys = self.dictionary(self.word(state, self.layout.sys)?, MAX_SYS_ENTRIES)?;
        let variable = |name: &str| {
            let mut latest_first = sys.iter().rev();
            let entry = latest_first.find(|(key, _)| self.text(*key).as_deref() == Some(name));
            entry.map(|&(_, value)| value)
        };
        let (value, traceback) = (variable("last_value")?, variable("last_traceback")?);
        // Both become `None` when modules are cleared.
        (self.class_of(traceback)? == "traceback").then_some(())?;
        let arguments = self.tuple(self.word(value, header + 8)?)?.into_iter();
        let texts = arguments.filter(|&it| self.type_of(it) == Some(self.interpreter.str_type));
        let texts = Vec::from_iter(texts.take(4).filter_map(|text| self.text(text)));
        Some(Exception {
            class: self.class_of(value)?,
            message: texts.join(", "),
            traceback: self.traceback(traceback, codes)?,
        })
    }

    fn class_of(&self, object: u64) -> Option<String> {
        let address = self.word(self.type_of(object)?, self.layout.header + 8)?;
        let mut name = self.memory.string(address, 256);
        if name.is_empty() {
            name = self.interpreter.constant(address)?;
        }
        name.rsplit('.').next().map(str::to_owned)
    }

    fn traceback(&self, mut entry: u64, codes: &mut Codes) -> Option<Vec<Line>> {
        let (header, mut lines) = (self.layout.header, Vec::new());
        while entry != 0 {
            (lines.len() < MAX_FRAMES).then_some(())?;
            let object = self.word(entry, header + 8)?;
            let frame = match self.layout.minor {
                ..11 => object,
                _ => self.word(object, header + 8)?,
            };
            // The frame itself may have gone on to a `finally` block.
            let frame = RawFrame {
                instruction: self.int(entry, header + 16)?.try_into().ok(),
                ..self.frame(frame)?
            };
            lines.push(codes.line(self, &frame)?);
            entry = self.word(entry, header)?;
        }
        Some(lines)
    }
}
