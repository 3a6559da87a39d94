//! Running DWARF expressions, which say where variables lie and how large arrays are.

use gimli::{
    AttributeValue, DieReference, DwAt, EndianSlice, EvaluationResult as Needs, LittleEndian,
    Operation, UnitOffset, Value, ValueType,
};
use whyhang_debuginfo::dwarf::{Attribute, Die};

use super::{Location, Piece};
use crate::error::{OPTIMIZED_OUT, Result, UNSUPPORTED};
use crate::scopes::FunctionScope;
use crate::scopes::binary::IndexedBinary;
use crate::state::RankState;
use crate::types::integers::{constant, unsigned};

const MAX_STEPS: u32 = 10_000;

pub type Bytecode<'a> = gimli::Expression<EndianSlice<'a, LittleEndian>>;

pub fn code(bytes: &[u8]) -> Bytecode<'_> {
    gimli::Expression(EndianSlice::new(bytes, LittleEndian))
}

/// Gives the value of a variable in a frame. An expression may refer to one for a bound or a length.
pub type ReadInteger = fn(&RankState, Die, Option<usize>) -> Result<i64>;

/// What the expressions of one entry are run with.
#[derive(Clone, Copy)]
pub struct DwarfEvaluator<'a> {
    pub state: &'a RankState<'a>,
    pub die: Die,
    pub frame: Option<usize>,
    /// The address of the descriptor or the object that the entry describes.
    pub object: Option<u64>,
    /// What is on the stack at the start.
    pub pushed: Option<u64>,
    pub read_integer: ReadInteger,
}

impl<'a> DwarfEvaluator<'a> {
    pub fn new(
        state: &'a RankState<'a>,
        die: Die,
        frame: Option<usize>,
        read_integer: ReadInteger,
    ) -> Self {
        let (object, pushed) = (None, None);
        Self {
            state,
            die,
            frame,
            object,
            pushed,
            read_integer,
        }
    }

    fn at(self, die: Die) -> Self {
        Self { die, ..self }
    }

    fn code_of(self, value: Attribute) -> Result<&'static [u8]> {
        let address = self.state.place(self.frame).map(|place| place.offset);
        self.die.expression(value, address).ok_or(OPTIMIZED_OUT)
    }

    /// Where an attribute such as `DW_AT_location` points to.
    pub fn location(self, name: DwAt) -> Result<Location> {
        let (owner, value) = self.die.attribute(name).ok_or(OPTIMIZED_OUT)?;
        let own = self.at(owner);
        own.locate(own.code_of(value)?)
    }

    /// An attribute that may be a constant, an expression or a reference to a variable.
    pub fn property(self, name: DwAt) -> Result<Option<i64>> {
        let Some((owner, value)) = self.die.attribute(name) else {
            return Ok(None);
        };
        let own = self.at(owner);
        Ok(Some(match (constant(value), owner.tree.follow(value)) {
            (Some(constant), _) => constant as i64,
            (_, Some(variable)) => (self.read_integer)(self.state, variable, self.frame)?,
            _ => own.number(own.code_of(value)?)? as i64,
        }))
    }

    /// For an expression that gives a value, not a place.
    pub fn number(self, bytes: &[u8]) -> Result<u64> {
        match self.locate(bytes)? {
            Location::Memory(value) => Ok(value),
            other => Ok(unsigned(&super::read(self.state, &other, 8)?) as u64),
        }
    }

    /// Pieces are run one by one, so that a lost piece does not take the others with it.
    fn locate(self, bytes: &[u8]) -> Result<Location> {
        let whole = code(bytes);
        let mut operations = whole.operations(self.die.tree.encoding());
        let (mut pieces, mut current, mut start) = (Vec::new(), Vec::new(), 0);
        while let Some(operation) = operations.next().map_err(|_| UNSUPPORTED)? {
            let end = operations.offset_from(&whole);
            match operation {
                Operation::Piece {
                    size_in_bits,
                    bit_offset,
                } => {
                    let location = self.run(&std::mem::take(&mut current));
                    pieces.push(Piece {
                        bits: size_in_bits,
                        skipped: bit_offset.unwrap_or(0),
                        location: location.unwrap_or_else(Location::Nowhere),
                    });
                }
                // gimli cannot run it. A constant of the same length leaves branches right.
                Operation::VariableValue { offset } => {
                    let variable = self.referred(DieReference::DebugInfoRef(offset))?;
                    let value = (self.read_integer)(self.state, variable, self.frame)?;
                    let value = i32::try_from(value).map_err(|_| UNSUPPORTED)?;
                    current.push(gimli::DW_OP_const4s.0);
                    current.extend(value.to_le_bytes());
                }
                Operation::Uninitialized => {}
                _ => current.extend(&bytes[start..end]),
            }
            start = end;
        }
        match pieces.is_empty() {
            true => self.run(&current),
            false => Ok(Location::Pieces(pieces.into(), 0)),
        }
    }

    fn referred(self, reference: DieReference) -> Result<Die> {
        let reference = match reference {
            DieReference::UnitRef(offset) => AttributeValue::UnitRef(offset),
            DieReference::DebugInfoRef(offset) => AttributeValue::DebugInfoRef(offset),
        };
        self.die.tree.follow(reference).ok_or(UNSUPPORTED)
    }

    fn run(self, bytes: &[u8]) -> Result<Location> {
        if bytes.is_empty() {
            return Err(OPTIMIZED_OUT);
        }
        let piece = self.state.nested(|| self.evaluate(bytes))?;
        Ok(match piece {
            gimli::Location::Empty => return Err(OPTIMIZED_OUT),
            gimli::Location::Address { address } => Location::Memory(address),
            gimli::Location::Register { register } => Location::Register {
                frame: self.frame.ok_or(OPTIMIZED_OUT)?,
                number: register.0,
                offset: 0,
            },
            gimli::Location::Value { value } => Location::computed(&bits(value).to_le_bytes()),
            gimli::Location::Bytes { value } => Location::computed(&value),
            gimli::Location::ImplicitPointer { value, byte_offset } => Location::PointerTo(
                self.referred(DieReference::DebugInfoRef(value))?,
                byte_offset,
            ),
        })
    }

    fn evaluate(self, bytes: &[u8]) -> Result<gimli::Location<EndianSlice<'_, LittleEndian>>> {
        let Self {
            state, die, frame, ..
        } = self;
        let mut run = code(bytes).evaluation(die.tree.encoding());
        run.set_max_iterations(MAX_STEPS);
        self.object
            .inspect(|&address| run.set_object_address(address));
        self.pushed.inspect(|&value| run.set_initial_value(value));
        let relocated =
            |address: u64| Ok(address.wrapping_add(state.bias(IndexedBinary::around(die))?));
        let mut progress = run.evaluate();
        loop {
            progress = match progress.map_err(|_| UNSUPPORTED)? {
                Needs::Complete => return Ok(run.result().pop().ok_or(OPTIMIZED_OUT)?.location),
                Needs::RequiresMemory {
                    address,
                    size,
                    base_type,
                    ..
                } => {
                    let bytes = state.memory(address, size.into())?;
                    run.resume_with_memory(self.typed(unsigned(&bytes) as u64, base_type)?)
                }
                Needs::RequiresRegister {
                    register,
                    base_type,
                } => {
                    let bytes = state.register(frame.ok_or(OPTIMIZED_OUT)?, register.0)?;
                    run.resume_with_register(self.typed(unsigned(&bytes) as u64, base_type)?)
                }
                Needs::RequiresFrameBase => run.resume_with_frame_base(self.frame_base()?),
                Needs::RequiresCallFrameCfa => {
                    let cfa = state.frame(frame).and_then(|f| f.cfa(&state.space.memory));
                    run.resume_with_call_frame_cfa(cfa.ok_or(OPTIMIZED_OUT)?)
                }
                Needs::RequiresTls(offset) => {
                    run.resume_with_tls(state.thread_local(IndexedBinary::around(die), offset)?)
                }
                Needs::RequiresAtLocation(reference) => {
                    let called = self.at(self.referred(reference)?);
                    let value = called.die.own(gimli::DW_AT_location).ok_or(OPTIMIZED_OUT)?;
                    run.resume_with_at_location(code(called.code_of(value)?).0)
                }
                Needs::RequiresEntryValue(inner) => {
                    let (value, base_type) = self.entry_value(inner)?;
                    run.resume_with_entry_value(self.typed(value, base_type)?)
                }
                Needs::RequiresParameterRef(offset) => {
                    let parameter = self.referred(DieReference::UnitRef(offset))?;
                    run.resume_with_parameter_ref(self.passed_for(parameter)?)
                }
                Needs::RequiresRelocatedAddress(address) => {
                    run.resume_with_relocated_address(relocated(address)?)
                }
                Needs::RequiresIndexedAddress { index, relocate } => {
                    let value = die.tree.indexed_address(index).ok_or(UNSUPPORTED)?;
                    run.resume_with_indexed_address(if relocate {
                        relocated(value)?
                    } else {
                        value
                    })
                }
                Needs::RequiresBaseType(offset) => {
                    run.resume_with_base_type(self.base_type(offset)?)
                }
                _ => return Err(UNSUPPORTED),
            };
        }
    }

    fn frame_base(self) -> Result<u64> {
        let scope = (self.state.place(self.frame)).and_then(|place| FunctionScope::at(place, 0));
        let function = Self::new(
            self.state,
            scope.ok_or(OPTIMIZED_OUT)?.physical,
            self.frame,
            self.read_integer,
        );
        let base = function
            .die
            .own(gimli::DW_AT_frame_base)
            .ok_or(OPTIMIZED_OUT)?;
        function.number(function.code_of(base)?)
    }

    fn base_type(self, offset: UnitOffset) -> Result<ValueType> {
        if offset.0 == 0 {
            return Ok(ValueType::Generic);
        }
        let die = self.referred(DieReference::UnitRef(offset))?;
        let encoding = match die.own(gimli::DW_AT_encoding) {
            Some(AttributeValue::Encoding(gimli::DW_ATE_float)) => gimli::DW_ATE_float,
            Some(AttributeValue::Encoding(gimli::DW_ATE_signed | gimli::DW_ATE_signed_char)) => {
                gimli::DW_ATE_signed
            }
            _ => gimli::DW_ATE_unsigned,
        };
        let size = die.number(gimli::DW_AT_byte_size);
        (size.and_then(|size| ValueType::from_encoding(encoding, size))).ok_or(UNSUPPORTED)
    }

    fn typed(self, bits: u64, base_type: UnitOffset) -> Result<Value> {
        match self.base_type(base_type)? {
            ValueType::F32 => Ok(Value::F32(f32::from_bits(bits as u32))),
            ValueType::F64 => Ok(Value::F64(f64::from_bits(bits))),
            integer => Value::from_u64(integer, bits).map_err(|_| UNSUPPORTED),
        }
    }

    /// The bits of what an expression leaves on the stack, be it an integer or not.
    pub fn bits(self, name: DwAt) -> Result<u64> {
        let code = self.code_of(self.die.own(name).ok_or(OPTIMIZED_OUT)?)?;
        let as_value = self.number(&[code, &[gimli::DW_OP_stack_value.0]].concat());
        as_value.or_else(|_| self.number(code))
    }
}

fn bits(value: Value) -> u128 {
    match value {
        Value::F32(value) => value.to_bits().into(),
        Value::F64(value) => value.to_bits().into(),
        integer => integer.to_u64(!0).unwrap_or_default().into(),
    }
}
