//! Finding the number that a value stands for, wherever a copy of it still lies.

use std::rc::Rc;

use whyhang_target::memory::Memory;

use super::{Activation, Position, Reader};
use crate::analysis::{Cell, Node, Root, Site, Value};
use crate::statements::{Register, extend};

/// Of operations, pointers and frames, one within the other.
const MAX_DEPTH: u8 = 40;

/// Where a search may go, besides the function's own registers and private cells.
#[derive(Clone, Copy)]
pub struct Sources {
    /// To those who gave the function its arguments.
    callers: bool,
    /// To the copies that the called function keeps of its own.
    callees: bool,
    /// To memory that others can write: globals, the heap, and variables that pointers lead to.
    shared: bool,
    depth: u8,
}

impl Sources {
    /// What cannot have changed since the call began.
    pub const PRIVATE: Self = Self {
        callers: true,
        callees: true,
        shared: false,
        depth: MAX_DEPTH,
    };
    /// For a call that the library makes.
    pub const CALLEES: Self = Self {
        callers: false,
        ..Self::PRIVATE
    };
    pub const ALL: Self = Self {
        shared: true,
        ..Self::PRIVATE
    };
    /// For the target of a call, without which the callee is not known.
    pub(super) const POINTER: Self = Self {
        callees: false,
        ..Self::ALL
    };
}

/// What all give, if that is the same, and there are any.
pub fn agreed(mut numbers: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    let first = numbers.next()?;
    first.filter(|_| numbers.all(|other| other == first))
}

impl<M: Memory> Reader<'_, M> {
    /// The low `bits` of an argument of the call that `caller` makes.
    pub fn argument(
        &self,
        caller: &Rc<Activation>,
        position: usize,
        bits: u8,
        sources: Sources,
    ) -> Option<u64> {
        let passed = (self.site(caller)).and_then(|site| *site.arguments.get(position)?);
        let passed = passed.filter(|&(_, known)| known >= bits);
        (passed.and_then(|(value, _)| self.number(caller, value, bits, sources)))
            .or_else(|| self.callees_argument(caller, position as u8, bits, sources))
    }

    /// As [`Self::argument`], of the variable that the argument points to.
    pub fn referenced_argument(
        &self,
        caller: &Rc<Activation>,
        position: usize,
        bits: u8,
        sources: Sources,
    ) -> Option<u64> {
        let address = self.argument(caller, position, 64, sources)?;
        let stored = self.site(caller).and_then(|site| {
            let (pointer, _) = (*site.arguments.get(position)?)?;
            let cell = site.state.cell(pointer, bits / 8)?;
            self.number(caller, cell.value, bits, Sources::PRIVATE)
        });
        match stored {
            Some(_) => stored.filter(|_| stored == self.read(address, bits / 8)),
            None => self.read_shared(address, bits / 8, sources.shared),
        }
    }

    pub(super) fn number(
        &self,
        own: &Rc<Activation>,
        value: Value,
        bits: u8,
        mut sources: Sources,
    ) -> Option<u64> {
        self.step()?;
        sources.depth = sources.depth.checked_sub(1)?;
        let (site, value) = (self.site(own)?, own.function.low(value, bits));
        let root = match value.root {
            Root::Zero => self.is_confirmed(own, site, value, bits).then_some(0)?,
            Root::Bias => own.bias,
            Root::ThreadPointer => self.view.thread_pointer?,
            root => {
                let mut copies = self.private_copies(own, site, root, bits).peekable();
                match copies.peek() {
                    Some(_) => agreed(copies.map(Some))?,
                    None => (self.computed(own, root, bits, sources))
                        .or_else(|| self.given_by_caller(own, site, root, bits, sources))
                        .or_else(|| self.kept_by_callee(own, site, root, bits, sources))
                        .or_else(|| self.shared_copy(own, site, root, bits, sources))?,
                }
            }
        };
        Some(extend(root.wrapping_add_signed(value.offset), bits, false))
    }

    /// A constant is doubted if a cell of the frame that should hold it does not. A pointer that is
    /// moved from a member to the start of its structure has that effect.
    fn is_confirmed(&self, own: &Rc<Activation>, site: &Site, value: Value, bits: u8) -> bool {
        let cells = site.private_cells.iter().chain(&site.shared_cells);
        let cells = cells.filter(|cell| cell.address.is_in_frame() && cell.bytes * 8 >= bits);
        let mut copies = cells.filter(|cell| own.function.low(cell.value, bits) == value);
        copies.all(|cell| {
            let number = self.frame_cell(own, site, cell, bits);
            number.is_none_or(|it| it == extend(value.offset.cast_unsigned(), bits, false))
        })
    }

    /// The root's number by each register and private cell that holds it.
    fn private_copies(
        &self,
        own: &Rc<Activation>,
        site: &Site,
        root: Root,
        bits: u8,
    ) -> impl Iterator<Item = u64> {
        let offset = move |held| Some(own.function.low(held, bits)).filter(|it| it.root == root);
        let in_registers = (self.registers(own, site))
            .filter_map(move |(held, number)| Some((offset(held)?, number)));
        let cells = site.private_cells.iter();
        let in_cells = (cells.filter(move |cell| cell.bytes * 8 >= bits))
            .filter_map(move |it| Some((offset(it.value)?, self.frame_cell(own, site, it, bits)?)));
        (in_registers.chain(in_cells)).map(move |(held, number)| without_offset(number, held, bits))
    }

    /// What the frame's known registers hold, and their numbers.
    fn registers(&self, own: &Activation, site: &Site) -> impl Iterator<Item = (Value, u64)> {
        let frame = match own.position {
            Position::Frame(index) => Some(self.frames[index]),
            Position::CalledBy(_) => None,
        };
        let convention = site.state.convention;
        (site.state.registers.iter().zip(0..)).filter_map(move |(&held, index)| {
            let (frame, register) = (frame?, Register(index));
            let is_kept = frame.interrupted || !convention.is_caller_saved(register);
            let number = frame.registers.get((convention.dwarf_register)(register));
            Some((held, number.filter(|_| is_kept)?))
        })
    }

    fn frame_cell(&self, own: &Activation, site: &Site, cell: &Cell, bits: u8) -> Option<u64> {
        let mut registers = self.registers(own, site);
        let (held, base) = registers.find(|(held, _)| held.root == cell.address.root)?;
        let address = without_offset(base, held, 64).wrapping_add_signed(cell.address.offset);
        self.read(address, bits / 8)
    }

    fn computed(
        &self,
        own: &Rc<Activation>,
        root: Root,
        bits: u8,
        sources: Sources,
    ) -> Option<u64> {
        let number = |value, bits| self.number(own, value, bits, sources);
        match own.function.node(root)? {
            Node::ReadOnly(address, bytes) => self.read(address.wrapping_add(own.bias), bytes),
            Node::Extended {
                low,
                bits,
                is_signed,
            } => Some(extend(number(low, bits)?, bits, is_signed)),
            Node::Computed(operator, left, right) => {
                let widths = operator.operand_bits(bits);
                operator.apply(number(left, widths.0)?, number(right, widths.1)?)
            }
            Node::Chosen {
                condition,
                if_true,
                if_false,
            } => match number(condition, 64)? {
                0 => number(if_false, bits),
                _ => number(if_true, bits),
            },
            Node::Partial { .. } | Node::JoinedCell(..) => None,
        }
    }

    fn given_by_caller(
        &self,
        own: &Rc<Activation>,
        site: &Site,
        root: Root,
        bits: u8,
        mut sources: Sources,
    ) -> Option<u64> {
        let (Root::Argument(position), true) = (root, sources.callers) else {
            return None;
        };
        sources.callees = false;
        sources.shared &= !site.state.has_written;
        let callers = match &own.position {
            Position::CalledBy(caller) => vec![Rc::clone(caller)],
            &Position::Frame(index) => self.callers(own, index)?,
        };
        agreed((callers.iter()).map(|it| self.argument(it, position.into(), bits, sources)))
    }

    fn kept_by_callee(
        &self,
        own: &Rc<Activation>,
        site: &Site,
        root: Root,
        bits: u8,
        sources: Sources,
    ) -> Option<u64> {
        (site.arguments.iter().zip(0..)).find_map(|(argument, position)| {
            let (value, _) = argument.filter(|&(_, known)| known >= bits)?;
            let passed = Some(own.function.low(value, bits)).filter(|it| it.root == root)?;
            let kept = self.callees_argument(own, position, bits, sources)?;
            Some(without_offset(kept, passed, bits))
        })
    }

    /// From a copy that the called function, or one below it, has kept.
    fn callees_argument(
        &self,
        caller: &Rc<Activation>,
        position: u8,
        bits: u8,
        mut sources: Sources,
    ) -> Option<u64> {
        (sources.callees && self.may_read_library).then_some(())?;
        // The library is at work on its own memory.
        (sources.callers, sources.shared) = (false, false);
        let kept = |callee| self.number(callee, Root::Argument(position).into(), bits, sources);
        agreed(self.callees(caller).iter().map(kept))
    }

    fn shared_copy(
        &self,
        own: &Rc<Activation>,
        site: &Site,
        root: Root,
        bits: u8,
        sources: Sources,
    ) -> Option<u64> {
        // Without callers, this is a function of the library, which has no constants of interest.
        (sources.shared || sources.callers).then_some(())?;
        let mut cells = site
            .shared_cells
            .iter()
            .filter(|cell| cell.bytes * 8 >= bits);
        cells.find_map(|cell| {
            let held = Some(own.function.low(cell.value, bits)).filter(|it| it.root == root)?;
            let address = self.number(own, cell.address, 64, sources)?;
            let number = self.read_shared(address, bits / 8, sources.shared)?;
            Some(without_offset(number, held, bits))
        })
    }

    fn read_shared(&self, address: u64, bytes: u8, may_have_changed: bool) -> Option<u64> {
        if !self.is_read_only(address) {
            let range = address
                ..address
                    .checked_add(bytes.into())
                    .filter(|_| may_have_changed)?;
            self.shared_reads.borrow_mut().push(range);
        }
        self.read(address, bytes)
    }

    fn read(&self, address: u64, bytes: u8) -> Option<u64> {
        let mut word = [0; 8];
        let part = word.get_mut(..bytes.into())?;
        (self.view.memory.read(address, part) == part.len()).then(|| u64::from_le_bytes(word))
    }
}

/// The number of the root of `held`, which is `number`.
fn without_offset(number: u64, held: Value, bits: u8) -> u64 {
    extend(
        number.wrapping_sub(held.offset.cast_unsigned()),
        bits,
        false,
    )
}
