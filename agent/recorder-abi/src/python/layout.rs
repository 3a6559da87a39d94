//! Where each release of CPython keeps what we read, in bytes.
//!
//! Up to 3.12 these are the offsets of its headers. Later releases publish most of them in
//! `_Py_DebugOffsets`, at the start of `_PyRuntime`.

use super::releases::{V3_9, V3_10, V3_11, V3_12};

/// Marks a recorded site as the address of a line number, and a function and a path that end in zeros.
pub const PYTHON_SITE: u64 = 1 << 63;
/// Frames with an owner from this one on mark where C called Python.
pub const OWNED_BY_C: u8 = 3;
/// The level in `Py_Version` from which a release's structures are fixed.
const RELEASE_CANDIDATE: u8 = 0xc0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CPythonLayout {
    /// The 12 of 3.12.
    pub minor: u8,
    pub free_threaded: bool,
    /// The size of `PyObject`, whose last word is the type.
    pub header: u64,
    pub interpreters: u64,
    pub next_interpreter: u64,
    pub threads: u64,
    pub sys: u64,
    /// Up to 3.11 the lock is in the runtime. Later, each interpreter points to one.
    pub gil: u64,
    pub next_thread: u64,
    /// In 3.11 and 3.12 it is in the innermost record on the C stack.
    pub current_frame: u64,
    pub pthread: u64,
    /// The thread's `exc_info`.
    pub handled: u64,
    pub tid: Option<u64>,
    /// The list of records that the evaluation loop keeps on the C stack, and their link.
    pub c_frames: Option<(u64, u64)>,
    pub frame: FrameLayout,
    pub code: CodeLayout,
    pub tuple_items: u64,
    pub ascii_data: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FrameLayout {
    pub previous: u64,
    pub code: u64,
    pub instruction: u64,
    pub globals: u64,
    /// The variables, and then the value stack.
    pub slots: u64,
    pub owner: Option<u64>,
    /// Without a GIL, 3.14 gives each thread a copy of the bytecode: which one, and the code's list.
    pub own_bytecode: Option<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CodeLayout {
    pub path: u64,
    /// From 3.11 on, the qualified one.
    pub name: u64,
    pub first_line: u64,
    pub line_table: u64,
    pub names: u64,
    pub variables: u64,
    pub stack_size: u64,
    /// A `bytes` object up to 3.10, and then the instructions themselves.
    pub bytecode: u64,
}

pub const OLDEST_MINOR: u8 = 9;
pub const NEWEST_MINOR: u8 = 14;

/// Whether an instruction passes on the exception that is being handled: the end of a `finally`
/// block, or a bare `raise`.
pub fn raises_again(minor: u8, [operation, argument]: [u8; 2]) -> bool {
    let (reraise, raise) = match minor {
        ..10 => (48, 130),
        10..13 => (119, 130),
        13 => (102, 101),
        _ => (105, 104),
    };
    operation == reraise || (operation, argument) == (raise, 0)
}

impl CPythonLayout {
    /// From the bytes of `Py_Version`.
    pub fn minor_of([level, micro, minor, major]: [u8; 4]) -> Option<u8> {
        (major == 3 && (micro > 0 || level >= RELEASE_CANDIDATE)).then_some(minor)
    }

    /// The bytes to a character of a `str` with this state, and the offset of its characters.
    /// None unless they are within the object, as they are but for subclasses.
    pub fn compact_text(&self, state: u32) -> Option<(usize, u64)> {
        let (width, flags) = self.text_state(state)?;
        match flags {
            (true, true) => Some((width, self.ascii_data)),
            (true, false) => Some((width, self.wide_data())),
            (false, _) => None,
        }
    }

    /// The bytes to a character, and whether the `str` is compact and is ASCII.
    pub fn text_state(&self, state: u32) -> Option<(usize, (bool, bool))> {
        let interned_bits = if self.free_threaded && self.minor > 13 {
            8
        } else {
            2
        };
        let state = state >> interned_bits;
        let width = state as usize & 7;
        matches!(width, 1 | 2 | 4).then_some((width, (state & 8 != 0, state & 16 != 0)))
    }

    pub fn wide_data(&self) -> u64 {
        self.ascii_data + if self.minor < 12 { 24 } else { 16 }
    }

    /// `runtime` gives the words of `_PyRuntime` by their index.
    pub fn of(minor: u8, runtime: impl Fn(usize) -> Option<u64>) -> Option<Self> {
        match minor {
            OLDEST_MINOR => Some(V3_9),
            10 => Some(V3_10),
            11 => Some(V3_11),
            12 => Some(V3_12),
            13..=NEWEST_MINOR => Self::published(minor, runtime),
            _ => None,
        }
    }

    fn published(minor: u8, word: impl Fn(usize) -> Option<u64>) -> Option<Self> {
        /// Of the interpreter's state, which is the largest of these structures.
        const MAX_OFFSET: u64 = 1 << 20;
        // The word that holds an offset in 3.13, and in 3.14.
        let at = |old: usize, new: usize| {
            word(if minor == 13 { old } else { new }).filter(|&offset| offset < MAX_OFFSET)
        };
        (word(0)? == u64::from_le_bytes(*b"xdebugpy")).then_some(())?;
        let (free_threaded, header) = (word(2)? != 0, at(45, 51)? + 8);
        let first_line = at(39, 44)?;
        Some(Self {
            minor,
            free_threaded,
            header,
            interpreters: at(5, 5)?,
            next_interpreter: at(8, 8)?,
            threads: at(9, 9)?,
            sys: at(12, 13)?,
            gil: at(14, 15)?,
            next_thread: at(21, 24)?,
            current_frame: at(23, 26)?,
            pthread: at(24, 27)?,
            handled: at(23, 26)? + 48,
            tid: Some(at(25, 28)?),
            c_frames: None,
            frame: FrameLayout {
                previous: at(29, 32)?,
                code: at(30, 33)?,
                instruction: at(31, 34)?,
                globals: V3_12.frame.globals,
                slots: at(32, 35)?,
                owner: Some(at(33, 36)?),
                own_bytecode: (at(38, 38).zip(at(49, 49))).filter(|_| free_threaded && minor > 13),
            },
            code: CodeLayout {
                path: at(35, 40)?,
                name: at(37, 42)?,
                first_line,
                line_table: at(38, 43)?,
                names: header + 16,
                variables: first_line + 4,
                stack_size: first_line.checked_sub(4)?,
                bytecode: at(43, 48)?,
            },
            tuple_items: at(51, 57)?,
            ascii_data: at(70, 80)?,
        })
    }
}
