//! Where a debugger's agent wants a Python rank to stop.
//!
//! The recorder's trace function compares each event with this table, and calls one of three empty
//! functions when it may match. The agent has breakpoints on those, and makes the exact decision.

pub const SYMBOL: &str = "WHYHANG_PYTHON_TRACE";
/// It changes with the layout.
pub const MAGIC: u64 = u64::from_le_bytes(*b"whypytr1");
pub const MAX_FILTERS: usize = 256;
pub const MAX_SUFFIX: usize = 31;

/// A line is about to run. The second argument holds the flags below.
pub const LINE_HOOK: &str = "whyhang_python_line";
/// The stepped frame has ended. The second argument is its value, or null after an exception.
pub const RETURN_HOOK: &str = "whyhang_python_return";
/// The program has died of an exception. The second argument is that.
pub const UNCAUGHT_HOOK: &str = "whyhang_python_uncaught";

/// It is the first line of a function that a filter names.
pub const ENTERS_FUNCTION: u64 = 1;
/// It is the frame's first line in the range of a filter.
pub const ENTERS_STATEMENT: u64 = 2;
pub const ENDS_STEP: u64 = 4;

/// The agent writes it while all threads are stopped.
#[repr(C)]
pub struct TraceTable {
    /// Set by the recorder while it traces.
    pub magic: u64,
    pub step: Step,
    pub count: u64,
    pub filters: [Filter; MAX_FILTERS],
}

/// A step always ends when its frame does.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct Step {
    /// The interpreter's own frame, and not the object for it. Zero without a step.
    pub frame: u64,
    /// The frame's first line outside these ends the step.
    pub lines: [u32; 2],
    /// So does a call of the user's code by this thread, as the rank numbers it. Zero for none.
    pub entering_thread: u64,
}

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct Filter {
    /// The first and the last of a statement. Zeros stand for the start of the function.
    pub lines: [u32; 2],
    pub path: Suffix,
    pub function: Suffix,
}

/// The last characters of a text, the very last first. An empty one matches any text.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct Suffix {
    pub length: u32,
    pub characters: [u32; MAX_SUFFIX],
}

impl Step {
    pub const NONE: Self = Self {
        frame: 0,
        lines: [0; 2],
        entering_thread: 0,
    };
}

impl Suffix {
    pub const ANY: Self = Self {
        length: 0,
        characters: [0; MAX_SUFFIX],
    };

    pub fn of(text: &str) -> Self {
        let mut suffix = Self::ANY;
        for (place, character) in suffix.characters.iter_mut().zip(text.chars().rev()) {
            (*place, suffix.length) = (character.into(), suffix.length + 1);
        }
        suffix
    }
}
