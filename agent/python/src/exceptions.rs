//! Exception objects and their tracebacks.

use whyhang_debuginfo::binary::role;
use whyhang_debuginfo::symbols::scripts::ScriptLine;
use whyhang_model::{HandledException, MAX_FRAMES, ModuleRole, SourceLine};
use whyhang_recorder_abi::python::layout::raises_again;
use whyhang_target::memory::Memory;

use super::attributes::IS_EXCEPTION;
use super::code::CodeCache;
use super::objects::ObjectReader;
use super::threads::RawFrame;

const MAX_MESSAGE_CHARS: usize = 300;
const MAX_ARGUMENTS: usize = 4;
/// `sys` has about 120.
const MAX_SYS_ENTRIES: u64 = 512;
/// Each generator or coroutine that runs has its own record of what it handles.
const MAX_GENERATORS: usize = 256;
const MAX_BASES: usize = 32;

/// From the end of a type's header.
const TYPE_BASE: u64 = 240;

pub struct Exception {
    pub class: String,
    pub message: String,
    pub traceback: Vec<ScriptLine>,
}

impl Exception {
    /// The start of the message's first line, with a mark if there is more.
    pub fn short_message(&self) -> String {
        let whole = self.message.trim();
        let first = whole.lines().next().unwrap_or_default();
        match String::from_iter(first.chars().take(MAX_MESSAGE_CHARS)) {
            start if start == whole => start,
            start => format!("{} …", start.trim_end()),
        }
    }

    pub fn into_handled(self) -> HandledException {
        let is_users = |line: &&ScriptLine| role::of_script(&line.path) == ModuleRole::Program;
        let line = (self.traceback.iter().rfind(is_users)).or(self.traceback.last());
        HandledException {
            message: self.short_message(),
            raised_at: line.map(|line| SourceLine {
                path: line.path.to_string(),
                line: line.number,
            }),
            class: self.class,
        }
    }
}

impl<M: Memory> ObjectReader<'_, M> {
    /// The address of what `sys.exception()` would give in this thread.
    pub fn handled(&self, thread: u64) -> Option<u64> {
        let (value, previous) = if self.layout.minor < 11 {
            (8, 24)
        } else {
            (0, 8)
        };
        let outer = |&record: &u64| self.word(record, previous).filter(|&it| it != 0);
        let records = std::iter::successors(self.word(thread, self.layout.handled), outer);
        let mut values =
            (records.take(MAX_GENERATORS)).filter_map(|record| self.word(record, value));
        values.find(|&value| value != 0 && self.is_exception(value) == Some(true))
    }

    /// What `sys.last_value` holds, if it was the end of its outermost frame. Test runners and
    /// consoles put there what they have caught, too.
    pub fn last_exception(&self, state: u64, codes: &mut CodeCache) -> Option<Exception> {
        let sys = self.dictionary(self.word(state, self.layout.sys)?, MAX_SYS_ENTRIES)?;
        let variable = |name: &str| {
            let mut latest_first = sys.iter().rev();
            let entry = latest_first.find(|(key, _)| self.text(*key).as_deref() == Some(name));
            entry.map(|&(_, value)| value)
        };
        let (value, traceback) = (variable("last_value")?, variable("last_traceback")?);
        // Both become `None` when modules are cleared.
        (self.name_of(self.type_of(traceback)?)? == "traceback").then_some(())?;
        let (frame, raised_at) = self.entry(traceback)?;
        let has_ended = frame.instruction == raised_at
            || raises_again(self.layout.minor, self.instruction(&frame)?);
        has_ended.then(|| self.exception_with(value, traceback, codes))?
    }

    pub fn exception(&self, value: u64, codes: &mut CodeCache) -> Option<Exception> {
        self.exception_with(value, self.word(value, self.traceback_offset())?, codes)
    }

    /// 3.11 put the notes before it.
    fn traceback_offset(&self) -> u64 {
        self.layout.header + if self.layout.minor < 11 { 16 } else { 24 }
    }

    fn is_exception(&self, object: u64) -> Option<bool> {
        Some(self.flags(self.type_of(object)?)? & IS_EXCEPTION != 0)
    }

    fn exception_with(
        &self,
        value: u64,
        traceback: u64,
        codes: &mut CodeCache,
    ) -> Option<Exception> {
        self.is_exception(value)?.then_some(())?;
        let string =
            |it| (self.type_of(it)? == self.interpreter.str_type).then(|| self.text(it))?;
        let arguments = self.tuple(self.word(value, self.layout.header + 8)?)?;
        let texts = Vec::from_iter(arguments.into_iter().filter_map(string).take(MAX_ARGUMENTS));
        let mut message = texts.join(", ");
        if let Some(path) = self.path_of_os_error(value).and_then(string) {
            message += &format!(": '{path}'");
        }
        Some(Exception {
            class: self.name_of(self.type_of(value)?)?,
            message,
            traceback: self.traceback(traceback, codes)?,
        })
    }

    /// It is not among the arguments.
    fn path_of_os_error(&self, value: u64) -> Option<u64> {
        let base = |&class: &u64| self.word(class, self.layout.header + TYPE_BASE);
        let mut classes = std::iter::successors(self.type_of(value), base).take(MAX_BASES);
        classes.find(|&class| self.name_of(class).as_deref() == Some("OSError"))?;
        self.word(value, self.traceback_offset() + 48)
    }

    pub fn name_of(&self, class: u64) -> Option<String> {
        let address = self.type_name(class)?;
        let mut name = self.memory.string(address, 256);
        if name.is_empty() {
            name = self.interpreter.constant(address)?;
        }
        name.rsplit('.').next().map(str::to_owned)
    }

    /// The frame of a traceback's entry, and the instruction at which the exception met it.
    fn entry(&self, entry: u64) -> Option<(RawFrame, Option<u64>)> {
        let header = self.layout.header;
        let object = self.word(entry, header + 8)?;
        let frame = match self.layout.minor {
            ..11 => object,
            _ => self.word(object, header + 8)?,
        };
        Some((
            self.frame(frame)?,
            self.int(entry, header + 16)?.try_into().ok(),
        ))
    }

    /// The frames that an exception has left, outermost first.
    pub fn frames_left_by(&self, exception: u64) -> Option<Vec<RawFrame>> {
        self.traceback_frames(self.word(exception, self.traceback_offset())?)
    }

    fn traceback_frames(&self, mut entry: u64) -> Option<Vec<RawFrame>> {
        let mut frames = Vec::new();
        while entry != 0 {
            (frames.len() < MAX_FRAMES).then_some(())?;
            // The frame itself may have gone on to a `finally` block.
            let (frame, instruction) = self.entry(entry)?;
            frames.push(RawFrame {
                instruction,
                ..frame
            });
            entry = self.word(entry, self.layout.header)?;
        }
        Some(frames)
    }

    fn traceback(&self, entry: u64, codes: &mut CodeCache) -> Option<Vec<ScriptLine>> {
        let frames = self.traceback_frames(entry)?;
        frames.iter().map(|it| codes.line(self, it)).collect()
    }
}
