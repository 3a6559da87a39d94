//! Call frame information: the compiler's rules for finding a function's caller.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use gimli::{
    BaseAddresses, CfaRule, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, EvaluationResult,
    FrameDescriptionEntry, LittleEndian, Register, RegisterRule, UnwindContext, UnwindExpression,
    UnwindSection, Value, Vendor,
};
use object::LittleEndian as Le;
use object::read::elf::{ProgramHeader, SectionHeader};
use whyhang_target::arch::{Architecture, Registers};
use whyhang_target::memory::Memory;
use whyhang_target::sync::lock;

use crate::arch::aarch64::frames::{self, KnownFrame};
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
        let known = |find: fn(&Elf, u64) -> Option<KnownFrame>, is_signal| {
            let frame = (elf.architecture() == Architecture::Aarch64).then(|| find(elf, address));
            Some(UnwindRule::of_known(frame??, is_signal))
        };
        // Old kernels have a rule for a signal's frame, but it skips the function that was running.
        let rule = known(frames::of_signal, true)
            .or_else(|| from_eh_frame(elf, address))
            .or_else(|| known(frames::of_stub, false))
            .or_else(|| from_debug_frame(elf, self.debug_frame.get_or_init(load), address))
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

    fn of_known(frame: KnownFrame, is_signal: bool) -> Self {
        Self {
            function: frame.code,
            is_signal,
            encoding: gimli::Encoding {
                address_size: 8,
                format: gimli::Format::Dwarf32,
                version: 4,
            },
            cfa: CfaRule::RegisterAndOffset {
                register: Architecture::Aarch64.stack_pointer(),
                offset: frame.size,
            },
            registers: frame.registers,
            section: SectionData::default(),
        }
    }

    fn rule_of(&self, register: Register) -> Option<&RegisterRule<usize>> {
        let mut rules = self.registers.iter();
        rules.find_map(|(own, rule)| (*own == register).then_some(rule))
    }

    /// Whether the return address is still where the call left it, in the link register.
    pub fn is_leaf(&self, architecture: Architecture) -> bool {
        let rule = architecture.link_register().map(|it| self.rule_of(it));
        !self.is_signal && matches!(rule, Some(None | Some(RegisterRule::SameValue)))
    }

    pub fn computes_place_of(&self, register: Register) -> bool {
        matches!(self.rule_of(register), Some(RegisterRule::Expression(_)))
    }

    /// How far below the canonical frame address the function has saved `register`.
    pub fn depth_of(&self, register: Register) -> Option<u64> {
        match self.rule_of(register)? {
            RegisterRule::Offset(offset) => offset.checked_neg()?.try_into().ok(),
            _ => None,
        }
    }

    /// How far below the canonical frame address its stack pointer is, where that is fixed.
    pub fn frame_size(&self, architecture: Architecture) -> Option<u64> {
        match self.cfa {
            CfaRule::RegisterAndOffset { register, offset }
                if register == architecture.stack_pointer() =>
            {
                offset.try_into().ok()
            }
            _ => None,
        }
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

    /// The caller's registers. Its program counter may still be signed.
    pub fn apply(&self, own: &Registers, memory: &impl Memory) -> Result<Registers, StackEnd> {
        let architecture = own.architecture();
        let pc = architecture.program_counter();
        let link = architecture.link_register().filter(|_| !self.is_signal);
        let (column, is_leaf) = (link.unwrap_or(pc), self.is_leaf(architecture));
        if !is_leaf && matches!(self.rule_of(column), None | Some(RegisterRule::Undefined)) {
            return Err(StackEnd::Outermost);
        } else if is_leaf && own.get(column).is_none() {
            return Err(StackEnd::NoRules);
        }
        let Some(cfa) = self.cfa(own, memory) else {
            return match own.get(architecture.frame_pointer()) {
                None => Err(StackEnd::NoRules),
                Some(_) => Err(StackEnd::Corrupt),
            };
        };
        let mut caller = own.keep(architecture.callee_saved());
        caller.set(architecture.stack_pointer(), Some(cfa));
        caller.set(column, own.get(column));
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
        let return_address = caller.get(column).ok_or(StackEnd::Corrupt)?;
        caller.set(column, None);
        caller.set(pc, Some(return_address));
        Ok(caller)
    }

    /// Where the caller's value of `register` is now.
    pub fn saved(
        &self,
        register: Register,
        own: &Registers,
        memory: &impl Memory,
    ) -> SavedRegister {
        let (cfa, preserved) = (self.cfa(own, memory), own.architecture().callee_saved());
        let address = match self.rule_of(register) {
            None if preserved.contains(&register) => return SavedRegister::Untouched,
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
    let mut section = EhFrame::new(&data, LittleEndian);
    section.set_vendor(vendor(elf));
    let entry = match index.as_ref().and_then(|index| index.table()) {
        Some(table) => table.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset),
        None => section.fde_for_address(&bases, address, EhFrame::cie_from_offset),
    };
    UnwindRule::new(&section, &data, &bases, entry.ok()?, address)
}

/// Where `-fno-asynchronous-unwind-tables -g` puts the rules.
fn from_debug_frame(elf: &Elf, data: &SectionData, address: u64) -> Option<UnwindRule> {
    let (mut section, bases) = (
        DebugFrame::new(data, LittleEndian),
        BaseAddresses::default(),
    );
    section.set_vendor(vendor(elf));
    let entry = section.fde_for_address(&bases, address, DebugFrame::cie_from_offset);
    UnwindRule::new(&section, data, &bases, entry.ok()?, address)
}

/// aarch64's rules have an instruction of their own, for pointer authentication.
fn vendor(elf: &Elf) -> Vendor {
    match elf.architecture() {
        Architecture::X86_64 => Vendor::Default,
        Architecture::Aarch64 => Vendor::AArch64,
    }
}
