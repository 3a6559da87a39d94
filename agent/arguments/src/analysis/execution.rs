//! Running statements on symbolic values.

use foldhash::HashSet;

use super::image::Image;
use super::state::{Cell, State};
use super::values::{Node, Root, Value, Values};
use crate::statements::{Address, Operand, Operator, Register, Statement, TARGET, TEMPORARIES};

pub struct Execution<'a> {
    pub state: State,
    image: &'a Image,
    values: &'a mut Values,
    /// The addresses in the frame from which the function loads.
    loaded: &'a mut HashSet<Value>,
    temporaries: [Value; TEMPORARIES],
    /// The number of the current statement, and how many unknown results it has had.
    statement: u32,
    results: u8,
}

impl<'a> Execution<'a> {
    pub fn new(
        state: State,
        image: &'a Image,
        values: &'a mut Values,
        loaded: &'a mut HashSet<Value>,
    ) -> Self {
        Self {
            state,
            image,
            values,
            loaded,
            temporaries: [Value::constant(0); TEMPORARIES],
            statement: 0,
            results: 0,
        }
    }

    /// No other statement of the function has the numbers from `first` on.
    pub fn run(&mut self, statements: &[Statement], first: u32) {
        for (&statement, number) in statements.iter().zip(first..) {
            (self.statement, self.results) = (number, 0);
            self.step(statement);
        }
    }

    pub fn register(&self, register: Register) -> Value {
        match register.0.checked_sub(TARGET.0) {
            Some(index) => self.temporaries[usize::from(index)],
            None => self.state.registers[usize::from(register.0)],
        }
    }

    fn step(&mut self, statement: Statement) {
        let (to, value) = match statement {
            Statement::Copy(to, from) => (to, self.operand(from)),
            Statement::Extend {
                to,
                from,
                bits,
                is_signed,
            } => {
                let from = self.operand(from);
                (to, self.values.extended(from, bits, is_signed))
            }
            Statement::CopyLow { to, from, bits } => {
                let (from, whole) = (self.operand(from), self.unknown().root);
                (to, self.values.partial(from, bits, whole))
            }
            Statement::Compute(to, operator, left, right) => {
                let (left, right) = (self.operand(left), self.operand(right));
                (to, self.compute(to, operator, left, right))
            }
            Statement::CopyIf {
                to,
                from,
                condition,
            } => {
                let chosen = Node::Chosen {
                    condition: self.register(condition),
                    if_true: self.operand(from),
                    if_false: self.register(to),
                };
                (to, self.values.of(chosen))
            }
            Statement::LoadAddress(to, address) => (to, self.address(address)),
            Statement::Load(to, address, bytes) => {
                let address = self.address(address);
                if address.is_in_frame() || address.root == self.state.stack_pointer().root {
                    self.loaded.insert(address);
                }
                (to, self.load(address, bytes))
            }
            Statement::Store(address, bytes, from) => {
                let (address, value) = (self.address(address), self.operand(from));
                self.forget_aliases(address, bytes);
                return self.store(address, bytes, value);
            }
            Statement::StoreAnywhere => return self.forget_shared(),
            Statement::ExposeFrame => return self.state.exposure.add_whole_frame(),
            Statement::Push(from) => {
                let (address, value) = (self.state.stack_pointer().plus(-8), self.operand(from));
                self.store(address, 8, value);
                (self.state.convention.stack_pointer, address)
            }
            Statement::Pop(to) => {
                let address = self.state.stack_pointer();
                let value = self.load(address, 8);
                self.set(self.state.convention.stack_pointer, address.plus(8));
                (to, value)
            }
            Statement::Call => return self.call(),
        };
        self.set(to, value);
    }

    fn unknown(&mut self) -> Value {
        self.results += 1;
        Root::Result(self.results, self.statement).into()
    }

    fn operand(&mut self, operand: Operand) -> Value {
        match operand {
            Operand::Register(register) => self.register(register),
            Operand::Constant(number) => Value::constant(number),
            Operand::Address(address) => Value::from(Root::Bias).plus(address.cast_signed()),
            Operand::ThreadPointer => Root::ThreadPointer.into(),
            Operand::Unknown => self.unknown(),
        }
    }

    fn set(&mut self, register: Register, value: Value) {
        if register == self.state.convention.stack_pointer {
            self.move_stack_pointer(value);
        } else if self.state.makes_frame_record(register, value) {
            self.state.frame_record = Some(value);
        } else {
            self.state.exposure.add(value);
        }
        match register.0.checked_sub(TARGET.0) {
            Some(index) => self.temporaries[usize::from(index)] = value,
            None => self.state.registers[usize::from(register.0)] = value,
        }
    }

    fn move_stack_pointer(&mut self, new: Value) {
        let old = self.state.stack_pointer();
        if new.root == old.root {
            if new.offset > old.offset {
                self.forget_below(new);
            }
            return;
        }
        self.forget_below(old);
        self.forget_below(new);
        // Without a frame pointer, the frame is from now on reached through an unknown value.
        if !new.is_in_frame() && !self.state.has_frame_pointer() {
            self.state.exposure.add_whole_frame();
        }
    }

    fn compute(&mut self, to: Register, operator: Operator, left: Value, right: Value) -> Value {
        if to == self.state.convention.stack_pointer
            && operator == Operator::And
            && left.root == Root::Frame
        {
            return Root::AlignedFrame(self.statement).into();
        }
        let result = self.values.computed(operator, left, right);
        // Compilers add an index to the top of the frame, and only then the array's offset.
        let leaves_frame = (left.is_in_frame() || right.is_in_frame()) && !result.is_in_frame();
        let is_indexed = operator == Operator::Add || self.state.frame_record == Some(left);
        if leaves_frame && to != self.state.convention.stack_pointer && is_indexed {
            self.state.exposure.add_all_variables();
        }
        result
    }

    fn address(&mut self, address: Address) -> Value {
        let base = self.operand(address.base).plus(address.offset);
        let Some((index, scale)) = address.index else {
            return base;
        };
        let index = self.register(index);
        for start in [base, index.plus(address.offset)] {
            self.state.exposure.add(start);
            if self.state.is_frame_base(start) {
                self.state.exposure.add_all_variables();
            }
        }
        let scale = Value::constant(scale.into());
        let index = self.values.computed(Operator::Multiply, index, scale);
        // With the offset outside, neighbouring fields of one element are seen not to overlap.
        let sum = (self.values).computed(Operator::Add, base.root.into(), index);
        sum.plus(base.offset)
    }

    fn load(&mut self, address: Value, bytes: u8) -> Value {
        let link_time = address.offset.cast_unsigned();
        if address.root == Root::Bias && self.image.is_read_only(link_time) {
            return self.values.of(Node::ReadOnly(link_time, bytes));
        }
        if let Some(cell) = self.state.cell(address, bytes) {
            return cell.value;
        }
        let mut value = self.unknown();
        if let Some(&half) = self.state.cell(address, 4) {
            value = self.values.partial(half.value, half.bytes * 8, value.root);
        } else if let (4, Some(&pair)) = (bytes, self.state.cell(address.plus(-4), 8)) {
            value = (self.values).computed(Operator::ShiftRight, pair.value, Value::constant(32));
        }
        self.state.insert(Cell {
            address,
            bytes,
            value,
        });
        value
    }

    /// A store may hit any cell whose address has another root, unless one of the two is private.
    fn forget_aliases(&mut self, address: Value, bytes: u32) {
        let exposure = self.state.exposure;
        let stored = Cell {
            address,
            bytes: bytes.min(u8::MAX.into()) as u8,
            value: address,
        };
        if exposure.is_private(&stored) {
            return;
        }
        self.state.has_written |= !address.is_in_frame() || address.offset >= 0;
        let are_apart = |one: Value, other: Value| one.is_in_frame() && other.root == Root::Bias;
        self.state.cells.retain(|cell| {
            cell.address.root == address.root
                || exposure.is_private(cell)
                || are_apart(address, cell.address)
                || are_apart(cell.address, address)
        });
    }

    fn store(&mut self, address: Value, bytes: u32, value: Value) {
        self.state.exposure.add(value);
        (self.state.cells).retain(|cell| !cell.overlaps(address, bytes));
        if let 1 | 2 | 4 | 8 = bytes {
            let bytes = bytes as u8;
            let value = self.values.low(value, bytes * 8);
            self.state.insert(Cell {
                address,
                bytes,
                value,
            });
        }
    }

    fn forget_shared(&mut self) {
        let exposure = self.state.exposure;
        self.state.cells.retain(|cell| exposure.is_private(cell));
        self.state.has_written = true;
    }

    fn forget_below(&mut self, limit: Value) {
        (self.state.cells)
            .retain(|cell| cell.address.root != limit.root || cell.address.offset >= limit.offset);
    }

    fn call(&mut self) {
        self.forget_shared();
        self.forget_below(self.state.stack_pointer());
        let convention = self.state.convention;
        let all = (0..convention.registers).map(Register);
        for register in all.filter(|&it| convention.is_caller_saved(it)) {
            self.state.registers[usize::from(register.0)] = self.unknown();
        }
    }
}
