//! Expressions in C, C++ and Fortran, and the values that they have in a frame.
#![allow(dead_code, unused_variables)]

use whyhang_protocol::{Rank, Value};

use crate::binary::Space;
use crate::unwind::Frame;

/// One frame of one stopped thread.
pub struct Context<'a> {
    pub rank: Rank,
    pub space: &'a Space,
    /// The thread's stack, innermost first.
    pub frames: &'a [Frame],
    /// The index of the chosen one.
    pub frame: usize,
    /// How many of the functions inlined at its address lie below the chosen function.
    pub inlined_below: usize,
    /// The thread's `fxsave` area, with its x87 and XMM registers.
    pub float_registers: &'a [u8; 512],
    /// The thread's `fs_base`.
    pub thread_pointer: u64,
}

/// What went wrong, as a sentence that names no rank and says what to do.
pub type Outcome<T> = Result<T, String>;

/// Parsed once, and evaluated in many ranks. It may begin with a format such as `/x`.
pub struct Expression(String);

#[derive(Clone, Copy)]
pub enum Variables {
    Locals,
    Arguments,
}

/// What an assignment has to change. The tracer carries it out.
pub enum Store {
    Memory {
        address: u64,
        bytes: Vec<u8>,
    },
    /// A register of the thread itself, by its DWARF number; its low bytes are replaced.
    Register {
        number: u16,
        bytes: Vec<u8>,
    },
}

/// The memory that a watchpoint covers.
pub struct Watched {
    pub address: u64,
    pub length: u64,
}

impl Watched {
    /// What it holds now, whatever has become of the frame.
    pub fn value(&self, space: &Space) -> Value {
        Value::default()
    }
}

impl Expression {
    pub fn parse(text: &str) -> Outcome<Self> {
        Ok(Self(text.to_owned()))
    }

    pub fn value(&self, context: &Context) -> Outcome<Value> {
        Err("not written yet".to_owned())
    }

    /// For the condition of a breakpoint.
    pub fn holds(&self, context: &Context) -> Outcome<bool> {
        Err("not written yet".to_owned())
    }

    /// Whether its names are known in the code at `place`, where no thread need be.
    pub fn check_names(&self, space: &Space, place: &crate::binary::Place) -> Outcome<()> {
        Ok(())
    }

    /// For an expression of the form `LEFT = RIGHT`.
    pub fn assignment(&self, context: &Context) -> Outcome<Vec<Store>> {
        Err("not written yet".to_owned())
    }

    pub fn watched(&self, context: &Context) -> Outcome<Watched> {
        Err("not written yet".to_owned())
    }
}

/// Those in scope, each with its name, in gdb's order.
pub fn variables(which: Variables, context: &Context) -> Outcome<Vec<(String, Value)>> {
    Err("not written yet".to_owned())
}

/// What the function at `callee` gave back. `context` is its caller's, just after the return.
pub fn returned(callee: &crate::binary::Place, context: &Context) -> Option<Value> {
    None
}
