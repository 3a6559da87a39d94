//! One rank as an expression sees it: memory, registers and loaded binaries.

mod globals;
mod thread_local;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_debuginfo::demangle;
use whyhang_debuginfo::unwind::Frame;
use whyhang_model::debug::{Absence, EvalError};
use whyhang_model::{ModuleRole, Rank, Trust};
use whyhang_target::arch::debugging::ExtraRegisters;
use whyhang_target::memory::{Memory, PAGE};

use crate::error::{IN_WIDE_REGISTER, OPTIMIZED_OUT, Result, UNSUPPORTED};
use crate::scopes::FunctionScope;
use crate::scopes::binary::IndexedBinary;
use crate::types::integers::unsigned;
use crate::types::language::Language;

const MAX_CACHED_PAGES: usize = 1024;
/// Locations refer to other locations, in callers too.
const MAX_DEPTH: u32 = 24;
/// Bounds the work that cyclic debug information can cause.
const MAX_STEPS: u32 = 4_000_000;

/// One frame of one stopped thread.
pub struct FrameContext<'a> {
    pub rank: Rank,
    pub space: &'a AddressSpace,
    /// The thread's stack, innermost first.
    pub frames: &'a [Frame],
    /// The index of the chosen one.
    pub frame: usize,
    /// How many of the functions inlined at its address lie below the chosen function.
    pub inlined_below: usize,
    /// None if the thread is not stopped, and only a copy of its stack is at hand.
    pub extra_registers: Option<&'a ExtraRegisters>,
    /// `set print elements`. None is the default.
    pub print_elements: Option<u32>,
}

pub struct RankState<'a> {
    pub space: &'a AddressSpace,
    /// That of `space`, unless a copy of a stack lies over it.
    pub source: &'a dyn Memory,
    /// None where only names are looked up.
    pub context: Option<&'a FrameContext<'a>>,
    pub binary: Option<&'static IndexedBinary>,
    pub scope: Option<Arc<FunctionScope>>,
    pub language: Language,
    pages: RefCell<HashMap<u64, Vec<u8>>>,
    depth: Cell<u32>,
    steps: Cell<u32>,
}

impl<'a> RankState<'a> {
    pub fn at(
        space: &'a AddressSpace,
        place: Option<&BinaryAddress>,
        inlined_below: usize,
    ) -> Self {
        let scope = place.and_then(|place| FunctionScope::at(place, inlined_below));
        Self {
            space,
            source: &space.memory,
            context: None,
            binary: place.map(|place| IndexedBinary::of(&place.binary)),
            language: scope.as_ref().map_or(Language::C, |scope| scope.language),
            scope,
            pages: RefCell::default(),
            depth: Cell::new(0),
            steps: Cell::new(0),
        }
    }

    pub fn new(context: &'a FrameContext<'a>) -> Self {
        let frames = context.frames.get(context.frame..).unwrap_or_default();
        let place = frames.first().and_then(|frame| frame.place.as_ref());
        let mut state = Self::at(context.space, place, context.inlined_below);
        state.context = Some(context);
        // Inside MPI or the C library, people go on writing their program's language.
        if state.scope.is_none() || !state.binary.is_some_and(IndexedBinary::is_programs) {
            let places = frames.iter().filter_map(|frame| frame.place.as_ref());
            let mut own = places.filter(|place| place.binary.module.role == ModuleRole::Program);
            if let Some(scope) = own.find_map(|place| FunctionScope::at(place, 0)) {
                state.language = scope.language;
            }
        }
        state
    }

    pub fn is_fortran(&self) -> bool {
        self.language == Language::Fortran
    }

    pub fn chosen(&self) -> Option<usize> {
        Some(self.context?.frame)
    }

    pub fn frame(&self, index: Option<usize>) -> Option<&'a Frame> {
        self.context?.frames.get(index?)
    }

    pub fn place(&self, frame: Option<usize>) -> Option<&'a BinaryAddress> {
        self.frame(frame)?.place.as_ref()
    }

    /// Runs a step that may lead back to itself.
    pub fn nested<T>(&self, step: impl FnOnce() -> Result<T>) -> Result<T> {
        self.steps.set(self.steps.get().saturating_add(1));
        if self.depth.get() >= MAX_DEPTH {
            return Err(OPTIMIZED_OUT);
        } else if self.steps.get() > MAX_STEPS {
            return Err(UNSUPPORTED);
        }
        self.depth.set(self.depth.get() + 1);
        let result = step();
        self.depth.set(self.depth.get() - 1);
        result
    }

    /// As many of the `length` bytes as can be read.
    pub fn readable(&self, address: u64, length: usize) -> Vec<u8> {
        let (page, within) = (address & !(PAGE - 1), (address % PAGE) as usize);
        let mut pages = self.pages.borrow_mut();
        if within + length > PAGE as usize {
            return self.source.bytes(address, length);
        } else if pages.len() >= MAX_CACHED_PAGES {
            pages.clear();
        }
        let fetch = || self.source.bytes(page, PAGE as usize);
        let tail = pages.entry(page).or_insert_with(fetch).get(within..);
        let tail = tail.unwrap_or_default();
        tail[..length.min(tail.len())].to_vec()
    }

    pub fn memory(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let bytes = self.readable(address, length);
        match bytes.len() == length {
            true => Ok(bytes),
            false => Err(EvalError::Unreadable(
                address.wrapping_add(bytes.len() as u64),
            )),
        }
    }

    pub fn word(&self, address: u64) -> Result<u64> {
        Ok(unsigned(&self.memory(address, 8)?) as u64)
    }

    /// Whether the frame's registers are the thread's own.
    pub fn is_innermost(&self, frame: usize) -> bool {
        frame == 0 && (self.frame(Some(0))).is_some_and(|frame| frame.trust == Trust::Registers)
    }

    /// A register by its DWARF number. A call destroys all floating-point registers, but for the
    /// low halves of some on aarch64.
    pub fn register(&self, frame: usize, number: u16) -> Result<Vec<u8>> {
        let followed = self.frame(Some(frame)).ok_or(OPTIMIZED_OUT)?.registers;
        let is_general = number <= followed.architecture().program_counter().0;
        let extra = self.context.and_then(|context| context.extra_registers);
        let extra = extra.filter(|_| !is_general && self.is_innermost(frame));
        let float = extra.and_then(|extra| extra.float(number));
        match (float, followed.get(gimli::Register(number))) {
            (Some(bytes), _) => Ok(bytes.to_vec()),
            (_, Some(value)) => Ok(value.to_le_bytes().to_vec()),
            _ if extra.is_some() => Err(IN_WIDE_REGISTER),
            _ => Err(OPTIMIZED_OUT),
        }
    }

    /// All binaries of the process, the executable first.
    pub fn binaries(&self) -> impl Iterator<Item = &'static IndexedBinary> {
        let files = self.space.maps.code();
        files.map(|(_, file)| IndexedBinary::of(&self.space.binary(file)))
    }

    /// What this process adds to the link-time addresses of a binary.
    pub fn bias(&self, binary: &IndexedBinary) -> Result<u64> {
        let frame = self.frame(self.chosen());
        let near = frame.and_then(|frame| Some((frame.address, frame.place.as_ref()?)));
        if let Some((address, place)) = near
            && Arc::ptr_eq(&place.binary, &binary.file)
        {
            return Ok(address.wrapping_sub(place.offset));
        }
        let mut files = self.space.maps.code().map(|(_, file)| file);
        let file = files.find(|file| Arc::ptr_eq(&self.space.binary(file), &binary.file));
        let bias = file.and_then(|file| self.space.bias(file, &binary.file.elf));
        bias.ok_or(EvalError::Absent(Absence::NotLoaded))
    }

    /// `main+12` or `table`, if the address lies in a function or a static variable.
    pub fn label(&self, address: u64) -> Option<String> {
        let (name, offset) = match self.space.place(address) {
            Some(place) if place.function().is_some() => {
                let function = place.function()?;
                (function.name.to_vec(), place.offset - function.start)
            }
            _ => {
                // Variables that start as zero lie in an anonymous mapping after their file's.
                let mapping = self.space.maps.find(address)?;
                let before = || {
                    self.space
                        .maps
                        .find(mapping.start.checked_sub(1)?)?
                        .file
                        .as_ref()
                };
                let file = mapping.file.as_ref().or_else(before)?;
                self.space.maps.of_file(file).find(|m| m.executable)?;
                let binary = IndexedBinary::of(&self.space.binary(file));
                let linked = address.wrapping_sub(self.space.bias(file, &binary.file.elf)?);
                let symbol = binary.symbol_around(linked)?;
                (symbol.name.to_vec(), linked - symbol.value)
            }
        };
        let mut name = demangle::readable(&String::from_utf8_lossy(&name), false);
        if let Some(class) = name
            .strip_prefix("{vtable(")
            .and_then(|n| n.strip_suffix(")}"))
        {
            name = format!("vtable for {class}");
        }
        Some(match offset {
            0 => name,
            _ => format!("{name}+{offset}"),
        })
    }
}
