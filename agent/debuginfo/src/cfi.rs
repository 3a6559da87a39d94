//! Call frame information: the compiler's rules for finding a function's caller.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use gimli::{
    BaseAddresses, CfaRule, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, EvaluationResult,
    FrameDescriptionEntry, LittleEndian, Register, RegisterRule, UnwindContext, UnwindExpression,
    UnwindSection, Value,
};
use object::LittleEndian as Le;
use object::read::elf::{ProgramHeader, SectionHeader};
use whyhang_target::arch::Registers;
use whyhang_target::memory::Memory;
use whyhang_target::sync::lock;

use crate::arch::{FRAME_POINTER, RETURN_ADDRESS, STACK_POINTER};
use crate::elf::{Elf, SectionData};

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// Real expressions have about ten steps.
const MAX_EXPRESSION_STEPS: u32 = 1000;

/// The rules of one binary that have been needed so far.
#[derive(Default)]
pub struct Cfi {
    rules: Mutex<HashMap<u64, Option<Arc<UnwindRule>>>>,
    debug_frame: OnceLock<SectionData>,
}

/// How to leave the frame at one address.
pub struct UnwindRule {
    pub function: Range<u64>,
    /// The frame is the kernel's, and the one above it was interrupted, not calling.
    pub is_signal: bool,
    encoding: gimli::Encoding,
    cfa: CfaRule<usize>,
    registers: Vec<(Register, RegisterRule<usize>)>,
    /// The section that the rules' expressions lie in.
    section: SectionData,
}

/// Why unwinding went no further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackEnd {
    Outermost,
    TooDeep,
    /// The rules led to something that is not a caller.
    Corrupt,
    /// There were no rules, or they need a register that is not known.
    NoRules,
}

/// What a function has done with a register of its caller.
pub enum SavedRegister {
    At(u64),
    Untouched,
    Lost,
}

impl Cfi {
    /// `debug_file` is called only if `elf` has no rule, since the search for it is slow.
    pub fn rule_at<'a>(
        &self,
        address: u64,
        elf: &Arc<Elf>,
        debug_file: impl FnOnce() -> &'a Arc<Elf>,
    ) -> Option<Arc<UnwindRule>> {
        if let Some(known) = lock(&self.rules).get(&address) {
            return known.clone();
        }
        let load = || SectionData::load(debug_file(), ".debug_frame").unwrap_or_default();
        let rule = from_eh_frame(elf, address)
            .or_else(|| from_debug_frame(self.debug_frame.get_or_init(load), address))
            .map(Arc::new);
        lock(&self.rules).insert(address, rule.clone());
        rule
    }
}

impl UnwindRule {
    fn new<'a>(
        section: &impl UnwindSection<Slice<'a>>,
        data: &SectionData,
        bases: &BaseAddresses,
        entry: FrameDescriptionEntry<Slice<'a>>,
        address: u64,
    ) -> Option<Self> {
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(section, bases, &mut context, address);
        let row = row.ok()?;
        Some(Self {
            function: entry.initial_address()..entry.end_address(),
            is_signal: entry.is_signal_trampoline(),
            encoding: entry.cie().encoding(),
            cfa: row.cfa().clone(),
            registers: row.registers().cloned().collect(),
            section: data.clone(),
        })
    }

    /// The canonical frame address: the caller's stack pointer.
    pub fn cfa(&self, own: &Registers, memory: &impl Memory) -> Option<u64> {
        match self.cfa {
            CfaRule::RegisterAndOffset { register, offset } => {
                (own.get(register)).map(|base| base.wrapping_add_signed(offset))
            }
            CfaRule::Expression(expression) => self.evaluate(expression, None, own, memory),
        }
    }

    /// The caller's registers.
    pub fn apply(&self, own: &Registers, memory: &impl Memory) -> Result<Registers, StackEnd> {
        let return_address = self.registers.iter().find(|rule| rule.0 == RETURN_ADDRESS);
        if matches!(return_address, None | Some((_, RegisterRule::Undefined))) {
            return Err(StackEnd::Outermost);
        }
        let Some(cfa) = self.cfa(own, memory) else {
            return match own.get(FRAME_POINTER) {
                None => Err(StackEnd::NoRules),
                Some(_) => Err(StackEnd::Corrupt),
            };
        };
        let mut caller = own.keep(&Registers::CALLEE_SAVED);
        caller.set(STACK_POINTER, Some(cfa));
        let evaluate = |expression| self.evaluate(expression, Some(cfa), own, memory);
        for (register, rule) in &self.registers {
            let value = match *rule {
                RegisterRule::Undefined | RegisterRule::Architectural => None,
                RegisterRule::SameValue => own.get(*register),
                RegisterRule::Offset(offset) => memory.word(cfa.wrapping_add_signed(offset)),
                RegisterRule::ValOffset(offset) => Some(cfa.wrapping_add_signed(offset)),
                RegisterRule::Register(other) => own.get(other),
                RegisterRule::Expression(at) => evaluate(at).and_then(|at| memory.word(at)),
                RegisterRule::ValExpression(expression) => evaluate(expression),
                RegisterRule::Constant(value) => Some(value),
            };
            caller.set(*register, value);
        }
        match caller.get(RETURN_ADDRESS) {
            Some(_) => Ok(caller),
            None => Err(StackEnd::Corrupt),
        }
    }

    /// Where the caller's value of `register` is now.
    pub fn saved(
        &self,
        register: Register,
        own: &Registers,
        memory: &impl Memory,
    ) -> SavedRegister {
        let rule = self.registers.iter().find(|rule| rule.0 == register);
        let cfa = self.cfa(own, memory);
        let address = match rule.map(|rule| &rule.1) {
            None if Registers::CALLEE_SAVED.contains(&register) => return SavedRegister::Untouched,
            Some(RegisterRule::SameValue) => return SavedRegister::Untouched,
            Some(&RegisterRule::Offset(offset)) => cfa.map(|cfa| cfa.wrapping_add_signed(offset)),
            Some(&RegisterRule::Expression(at)) => self.evaluate(at, cfa, own, memory),
            _ => None,
        };
        // The rules for an epilogue still name the slots that it has popped.
        (address.filter(|&address| address >= own.sp()))
            .map_or(SavedRegister::Lost, SavedRegister::At)
    }

    fn evaluate(
        &self,
        expression: UnwindExpression<usize>,
        cfa: Option<u64>,
        registers: &Registers,
        memory: &impl Memory,
    ) -> Option<u64> {
        let bytes = (self.section.get(expression.offset..)?).get(..expression.length)?;
        let expression = gimli::Expression(Slice::new(bytes, LittleEndian));
        let mut evaluation = expression.evaluation(self.encoding);
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => return evaluation.value_result()?.to_u64(!0).ok(),
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(registers.get(register)?))
                }
                EvaluationResult::RequiresMemory { address, size, .. } => {
                    let mut word = [0; 8];
                    let wanted = word.get_mut(..size.into())?;
                    (memory.read(address, wanted) == wanted.len()).then_some(())?;
                    evaluation.resume_with_memory(Value::Generic(u64::from_le_bytes(word)))
                }
                _ => return None,
            };
        }
    }
}

/// Goes by the program headers where it can, since a copy from memory has no sections.
fn from_eh_frame(elf: &Arc<Elf>, address: u64) -> Option<UnwindRule> {
    let segment = elf.segments(object::elf::PT_GNU_EH_FRAME).next();
    let index_at = segment.map(|segment| segment.p_vaddr(Le));
    let bases = BaseAddresses::default().set_eh_frame_hdr(index_at.unwrap_or(0));
    let index = index_at.map(|at| EhFrameHdr::new(elf.bytes_at(at), LittleEndian));
    let index = index.and_then(|index| index.parse(&bases, 8).ok());
    let start = match &index {
        Some(index) => index.eh_frame_ptr().direct().ok()?,
        None => elf.section(".eh_frame")?.sh_addr(Le),
    };
    let bases = bases.set_eh_frame(start);
    let data = SectionData::InFile(Arc::clone(elf), elf.range_at(start)?);
    let section = EhFrame::new(&data, LittleEndian);
    let entry = match index.as_ref().and_then(|index| index.table()) {
        Some(table) => table.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset),
        None => section.fde_for_address(&bases, address, EhFrame::cie_from_offset),
    };
    UnwindRule::new(&section, &data, &bases, entry.ok()?, address)
}

/// Where `-fno-asynchronous-unwind-tables -g` puts the rules.
fn from_debug_frame(data: &SectionData, address: u64) -> Option<UnwindRule> {
    let (section, bases) = (
        DebugFrame::new(data, LittleEndian),
        BaseAddresses::default(),
    );
    let entry = section.fde_for_address(&bases, address, DebugFrame::cie_from_offset);
    UnwindRule::new(&section, data, &bases, entry.ok()?, address)
}
