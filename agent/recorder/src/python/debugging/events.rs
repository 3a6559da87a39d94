//! Which of the interpreter's events the agent is shown.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::hint::black_box;

use whyhang_recorder_abi::python::trace_table::{
    ENDS_STEP, ENTERS_FUNCTION, ENTERS_STATEMENT, Filter, MAX_FILTERS, Step, Suffix, TraceTable,
};
use whyhang_recorder_containers::Marks;

use super::TracedInterpreter;
use super::text::Text;
use crate::python::interpreter::field;
use crate::sys;

pub const CALL: c_int = 0;
const LINE: c_int = 2;
const RETURN: c_int = 3;
const FUNCTION_START: [u32; 2] = [0; 2];

#[unsafe(no_mangle)]
static mut WHYHANG_PYTHON_TRACE: TraceTable = TraceTable {
    magic: 0,
    step: Step::NONE,
    count: 0,
    filters: [Filter {
        lines: FUNCTION_START,
        path: Suffix::ANY,
        function: Suffix::ANY,
    }; MAX_FILTERS],
};

/// Frames that have yet to run their first line, each with the flags for that.
static ENTERED: Marks = Marks::empty();
/// Frames in a statement that they were shown in, each with its lines. A statement may come back to
/// a line many times, as a comprehension does.
static INSIDE: Marks = Marks::empty();

macro_rules! table {
    ($($field:tt)+) => {
        // SAFETY: the field is made of numbers, which the agent changes only while this thread is
        // stopped. A mix of old and new ones costs one needless look by the agent.
        unsafe { (&raw const WHYHANG_PYTHON_TRACE.$($field)+).read_volatile() }
    };
}

macro_rules! hooks {
    ($($name:ident = $mark:literal),*) => {$(
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $name(unused: usize, detail: u64) {
            // Equal functions would share an address.
            black_box((unused, detail, $mark));
        }
    )*};
}

hooks!(
    whyhang_python_line = 1,
    whyhang_python_return = 2,
    whyhang_python_uncaught = 3
);

pub fn magic() -> u64 {
    table!(magic)
}

pub fn set_magic(magic: u64) {
    // SAFETY: it is one word, which only the agent and `magic` read.
    unsafe { (&raw mut WHYHANG_PYTHON_TRACE.magic).write_volatile(magic) };
}

pub fn report_uncaught(exception: usize) {
    if magic() != 0 {
        whyhang_python_uncaught(0, exception as u64);
    }
}

struct Frame<'a> {
    python: &'a TracedInterpreter,
    object: usize,
    /// From 3.11 on, the object only points to the interpreter's own frame.
    address: usize,
}

#[inline(always)]
pub fn handle(python: &TracedInterpreter, object: usize, event: c_int, argument: usize) {
    if table!(count) == 0 && table!(step.frame) == 0 && INSIDE.is_empty() && ENTERED.is_empty() {
        return;
    }
    let address = match python.layout.minor {
        ..11 => object,
        _ => field(object, python.layout.header + 8),
    };
    let frame = Frame {
        python,
        object,
        address,
    };
    match event {
        CALL => frame.on_call(),
        LINE => frame.on_line(),
        RETURN => frame.on_return(argument),
        _ => {}
    }
}

fn filters() -> impl Iterator<Item = (usize, [u32; 2])> {
    let count = (table!(count) as usize).min(MAX_FILTERS);
    (0..count).map(|index| (index, table!(filters[index].lines)))
}

fn contains([first, last]: [u32; 2], line: u32) -> bool {
    (first..=last).contains(&line)
}

impl Frame<'_> {
    fn code(&self) -> usize {
        field::<usize>(self.address, self.python.layout.frame.code) & !3
    }

    fn line(&self) -> u32 {
        self.python.line_of_frame.call([self.object]) as u32
    }

    fn text(&self, offset: u64) -> Option<Text> {
        Text::of(&self.python.layout, field(self.code(), offset))
    }

    /// What cannot be compared here is left to the agent.
    fn fits(&self, index: usize) -> bool {
        let code = &self.python.layout.code;
        // SAFETY: see `table`. These are too long to be copied at each event.
        let filter = unsafe { (&raw const WHYHANG_PYTHON_TRACE.filters[index]).as_ref() };
        let ends_with = |offset, suffix| self.text(offset).is_none_or(|it| it.ends_with(suffix));
        filter
            .is_some_and(|it| ends_with(code.name, &it.function) && ends_with(code.path, &it.path))
    }

    /// Comprehensions count as part of their line. The agent has the whole rule for paths.
    fn is_users_function(&self) -> bool {
        const FOLDERS: [&str; 4] = [
            "/site-packages/",
            "/dist-packages/",
            "/lib/python3",
            "/lib64/python3",
        ];
        let code = &self.python.layout.code;
        let (Some(path), Some(name)) = (self.text(code.path), self.text(code.name)) else {
            return false;
        };
        !path.has_at(0, "<")
            && !FOLDERS.iter().any(|folder| path.contains(folder))
            && !["comp>", "<genexpr>"].iter().any(|it| name.contains(it))
    }

    fn on_call(&self) {
        let mut flags = 0;
        // A generator is also called each time that it goes on.
        if filters().any(|(index, lines)| lines == FUNCTION_START && self.fits(index))
            && self.line() <= field(self.code(), self.python.layout.code.first_line)
        {
            flags |= ENTERS_FUNCTION;
        }
        let thread = table!(step.entering_thread);
        if thread != 0 && self.is_users_function() && thread == sys::tid() as u64 {
            flags |= ENDS_STEP;
        }
        if flags != 0 {
            ENTERED.add(self.address, flags);
        }
    }

    fn on_line(&self) {
        let (line, step) = (self.line(), table!(step));
        let mut flags = ENTERED.take(self.address).unwrap_or(0);
        if step.frame == self.address as u64 && !contains(step.lines, line) {
            flags |= ENDS_STEP;
        }
        let statement = |line| {
            let mut all = filters();
            let found = all.find(|&(index, lines)| contains(lines, line) && self.fits(index));
            found.map(|(_, lines)| lines)
        };
        let before = INSIDE.take(self.address);
        let before = before.map(|it| [it as u32, (it >> 32) as u32]);
        if let Some(lines) = before.filter(|&it| contains(it, line)) {
            self.mark_inside(lines);
        } else if let Some(lines) = statement(line).filter(|_| line != 0) {
            flags |= ENTERS_STATEMENT;
            self.mark_inside(lines);
        }
        if flags != 0 {
            whyhang_python_line(0, flags);
            // The user may have set a breakpoint on this very statement, for the next time round.
            if flags & ENTERS_STATEMENT == 0
                && let Some(lines) = statement(line)
            {
                INSIDE.take(self.address);
                self.mark_inside(lines);
            }
        }
    }

    fn mark_inside(&self, [first, last]: [u32; 2]) {
        // In 3.9, `while True` has no event of its own, so its body follows itself.
        if first < last || self.python.layout.minor > 9 {
            INSIDE.add(self.address, u64::from(last) << 32 | u64::from(first));
        }
    }

    fn on_return(&self, value: usize) {
        ENTERED.take(self.address);
        INSIDE.take(self.address);
        if table!(step.frame) == self.address as u64 {
            whyhang_python_return(0, value as u64);
        }
    }
}
