//! What the registers and some memory cells hold at one point of a function.

use super::values::{Root, Value};
use crate::arch::Convention;
use crate::statements::Register;

/// Fortran's `MPI_Sendrecv` has 13.
pub const MAX_ARGUMENTS: u8 = 14;
const MAX_CELLS: usize = 96;
/// The top of a frame, from which compilers may count downward to any variable.
const TOP_BYTES: i64 = 16;
/// Stands for the block before the function's first.
const CALLER: u32 = u32::MAX;

#[derive(Clone, PartialEq)]
pub struct State {
    pub convention: &'static Convention,
    pub registers: Box<[Value]>,
    /// Where the caller's frame pointer is saved, once a movable frame pointer leads there.
    pub frame_record: Option<Value>,
    /// Sorted by address and size. Those that overlap agree.
    pub cells: Vec<Cell>,
    pub exposure: Exposure,
    /// Memory outside the frame may have been written since the function's entry.
    pub has_written: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Cell {
    pub address: Value,
    pub bytes: u8,
    /// Only its low `bytes` count.
    pub value: Value,
}

/// The parts of the frame that pointers may lead to, each from its lowest offset on. No size of a
/// variable is known, so a pointer to one may reach all that lie above it.
#[derive(Clone, Copy, PartialEq)]
pub struct Exposure {
    variables: i64,
    arguments: i64,
    aligned: i64,
}

impl Exposure {
    const NONE: Self = Self {
        variables: i64::MAX,
        arguments: i64::MAX,
        aligned: i64::MAX,
    };

    pub fn add(&mut self, pointer: Value) {
        let lowest = match pointer.root {
            Root::Frame if pointer.offset < 0 => &mut self.variables,
            Root::Frame => &mut self.arguments,
            Root::AlignedFrame(_) => &mut self.aligned,
            _ => return,
        };
        *lowest = pointer.offset.min(*lowest);
    }

    pub fn add_all_variables(&mut self) {
        (self.variables, self.aligned) = (i64::MIN, i64::MIN);
    }

    pub fn add_whole_frame(&mut self) {
        self.add_all_variables();
        self.add(Root::Frame.into());
    }

    pub fn unite(&mut self, other: Self) {
        self.variables = self.variables.min(other.variables);
        self.arguments = self.arguments.min(other.arguments);
        self.aligned = self.aligned.min(other.aligned);
    }

    /// Whether only the function's own instructions can write the cell, as with a spilled register.
    pub fn is_private(self, cell: &Cell) -> bool {
        let lowest = match cell.address.root {
            Root::Frame if cell.address.offset < 0 => self.variables,
            Root::Frame => self.arguments,
            Root::AlignedFrame(_) => self.aligned,
            _ => return false,
        };
        cell.address.offset.saturating_add(cell.bytes.into()) <= lowest
    }
}

impl Cell {
    pub fn overlaps(&self, address: Value, bytes: u32) -> bool {
        let distance = self.address.offset.wrapping_sub(address.offset);
        self.address.root == address.root
            && (1 - i64::from(self.bytes)..i64::from(bytes)).contains(&distance)
    }
}

/// Where the argument at `position` lies, if the first one on the stack is at `first`.
pub fn stack_argument(convention: &Convention, first: Value, position: u8) -> Option<Value> {
    let index = position.checked_sub(convention.argument_registers.len() as u8)?;
    Some(first.plus(8 * i64::from(index)))
}

impl State {
    /// At the start of `block`, whatever has come before.
    pub fn unknown(convention: &'static Convention, block: u32) -> Self {
        let joined = |index| Root::Joined(Register(index), block).into();
        Self {
            convention,
            registers: (0..convention.registers).map(joined).collect(),
            frame_record: None,
            cells: Vec::new(),
            exposure: Exposure::NONE,
            has_written: true,
        }
    }

    pub fn at_entry(convention: &'static Convention) -> Self {
        let mut state = Self::unknown(convention, CALLER);
        state.has_written = false;
        state.registers[usize::from(convention.stack_pointer.0)] = Root::Frame.into();
        for (register, position) in convention.argument_registers.iter().zip(0..) {
            state.registers[usize::from(register.0)] = Root::Argument(position).into();
        }
        let first = Value::from(Root::Frame).plus(convention.return_address_bytes);
        state
            .cells
            .extend((0..MAX_ARGUMENTS).filter_map(|position| {
                Some(Cell {
                    address: stack_argument(convention, first, position)?,
                    bytes: 8,
                    value: Root::Argument(position).into(),
                })
            }));
        state
    }

    pub fn stack_pointer(&self) -> Value {
        self.registers[usize::from(self.convention.stack_pointer.0)]
    }

    pub fn has_frame_pointer(&self) -> bool {
        let pointer = self.registers[usize::from(self.convention.frame_pointer.0)];
        match self.convention.has_movable_frame_record {
            true => self.frame_record == Some(pointer),
            false => pointer.is_in_frame() && (-TOP_BYTES..0).contains(&pointer.offset),
        }
    }

    /// Whether giving `register` this value makes it a movable frame pointer. That is no pointer to
    /// the variables above it.
    pub fn makes_frame_record(&self, register: Register, value: Value) -> bool {
        let callers = Value::from(Root::Joined(register, CALLER));
        self.convention.has_movable_frame_record
            && register == self.convention.frame_pointer
            && value.root == Root::Frame
            && self.cell(value, 8).is_some_and(|it| it.value == callers)
    }

    /// Whether an index from `pointer` may lead down to any variable.
    pub fn is_frame_base(&self, pointer: Value) -> bool {
        pointer.is_in_frame() && pointer.offset >= -TOP_BYTES || self.frame_record == Some(pointer)
    }

    fn search(&self, address: Value, bytes: u8) -> Result<usize, usize> {
        (self.cells).binary_search_by(|cell| (cell.address, cell.bytes).cmp(&(address, bytes)))
    }

    /// The smallest cell that begins at `address` and has at least `bytes`.
    pub fn cell(&self, address: Value, bytes: u8) -> Option<&Cell> {
        let (Ok(index) | Err(index)) = self.search(address, bytes);
        self.cells.get(index).filter(|cell| cell.address == address)
    }

    /// Where there is no room, it replaces the cell with the oldest value.
    pub fn insert(&mut self, cell: Cell) {
        if self.cells.len() >= MAX_CELLS {
            let age = |&index: &usize| match self.cells[index].value.root {
                Root::Argument(_) => (2, 0),
                Root::Result(_, statement) => (1, statement),
                _ => (u8::from(self.cells[index].address.root != Root::Frame), 0),
            };
            // The lowest cells of the frame are the arguments of the next call.
            let oldest = (0..self.cells.len()).rev().min_by_key(age);
            self.cells.remove(oldest.unwrap_or_default());
        }
        match self.search(cell.address, cell.bytes) {
            Ok(index) => self.cells[index] = cell,
            Err(index) => self.cells.insert(index, cell),
        }
    }
}
