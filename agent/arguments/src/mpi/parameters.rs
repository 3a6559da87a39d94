//! Reading the parameters of one call, and judging whether they may have changed since it began.

use std::cell::OnceCell;
use std::ops::Range;

use whyhang_debuginfo::binary::mpi_library::MpiLibrary;
use whyhang_target::memory::Memory;

use super::abi::Constants;
use super::entries::{self, Entry};
use super::signature::{Language, Output, Signature, TransferParameters};
use super::{CallArguments, LocalTransfer};
use crate::thread::{Reader, Sources, agreed};

pub struct Parameters<'a, M> {
    reader: &'a Reader<'a, M>,
    library: &'a MpiLibrary,
    signature: Signature,
    entry: Entry,
    /// The same call in C, if `entry` is in Fortran.
    inner: OnceCell<Option<Entry>>,
    /// The memory that the call may have written by now, if that is known.
    outputs: OnceCell<Option<Vec<Range<u64>>>>,
}

#[derive(Clone, Copy)]
enum Type {
    Int,
    Count,
    Handle,
}

/// How far a value may be trusted that lay in memory which others can write.
#[derive(Clone, Copy, PartialEq)]
enum Shared {
    Never,
    UnlessWrittenByCall,
    Always,
}

impl<'a, M: Memory> Parameters<'a, M> {
    pub fn new(reader: &'a Reader<M>, library: &'a MpiLibrary, entry: Entry) -> Option<Self> {
        Some(Self {
            reader,
            library,
            signature: Signature::of(&entry.binding.call)?,
            entry,
            inner: OnceCell::new(),
            outputs: OnceCell::new(),
        })
    }

    /// `is_undisturbed` says that no other thread has changed the program's variables.
    pub fn read(&self, is_undisturbed: bool) -> CallArguments {
        let shared = match is_undisturbed {
            true => Shared::UnlessWrittenByCall,
            false => Shared::Never,
        };
        let rank = |position| {
            let (number, constants) = self.number(position, Type::Int, shared)?;
            constants.rank(number as i32)
        };
        let transfer = |it: TransferParameters| {
            let tag = self.number(it.peer + 1, Type::Int, shared);
            let count = it.count.and_then(|position| self.count(position, shared));
            let size = || self.element_size(it.count?, shared);
            LocalTransfer {
                peer: rank(it.peer),
                tag: tag.and_then(|(number, constants)| constants.tag(number as i32)),
                count,
                bytes: count
                    .and_then(|count| count.checked_mul(if count > 0 { size()? } else { 0 })),
            }
        };
        let signature = &self.signature;
        let communicator = self.number(signature.communicator, Type::Handle, shared);
        let space = self.reader.view.space;
        CallArguments {
            communicator: communicator.and_then(|(handle, it)| it.communicator(handle, space)),
            send: signature.send.map(transfer),
            receive: signature.receive.map(transfer),
            root: signature.root.map(rank),
            count: (signature.count).map(|position| self.count(position, shared)),
        }
    }

    fn count(&self, position: usize, shared: Shared) -> Option<u64> {
        let (count, _) = self.number(position, Type::Count, shared)?;
        (count.cast_signed() >= 0).then_some(count)
    }

    /// Of the datatype that follows the count at `position`.
    fn element_size(&self, position: usize, shared: Shared) -> Option<u64> {
        let (datatype, constants) = self.number(position + 1, Type::Handle, shared)?;
        constants.size_of(datatype, self.reader.view.memory)
    }

    /// With the constants of the binding in which it was found.
    fn number(&self, position: usize, of: Type, shared: Shared) -> Option<(u64, Constants<'a>)> {
        let in_c = || {
            // For an array with gaps, such a binding makes a datatype and passes a count of one.
            let is_converted = self.entry.binding.has_descriptors && matches!(of, Type::Count);
            let is_fortran = self.entry.binding.language == Language::Fortran;
            let find = || entries::behind_binding(self.reader, &self.entry);
            let inner = (is_fortran && !is_converted).then(|| self.inner.get_or_init(find))?;
            self.number_in(inner.as_ref()?, position, of, Sources::CALLEES)
        };
        let in_shared_memory = || {
            let outputs = match shared {
                Shared::Never => return None,
                Shared::UnlessWrittenByCall => {
                    self.outputs.get_or_init(|| self.outputs()).as_deref()?
                }
                Shared::Always => &[],
            };
            self.reader.shared_reads.borrow_mut().clear();
            let found = self.number_in(&self.entry, position, of, Sources::ALL)?;
            (!overlap(&self.reader.shared_reads.borrow(), outputs)).then_some(found)
        };
        (self.number_in(&self.entry, position, of, Sources::PRIVATE))
            .or_else(in_c)
            .or_else(in_shared_memory)
    }

    fn number_in(
        &self,
        entry: &Entry,
        position: usize,
        of: Type,
        sources: Sources,
    ) -> Option<(u64, Constants<'a>)> {
        let (library, language) = (self.library, entry.binding.language);
        let constants = Constants { library, language };
        let bits = match of {
            Type::Count if entry.binding.has_large_counts => 64,
            Type::Int | Type::Count => 32,
            Type::Handle => constants.handle_bits(),
        };
        let number = agreed(entry.callers.iter().map(|caller| match language {
            Language::C => self.reader.argument(caller, position, bits, sources),
            Language::Fortran => (self.reader).referenced_argument(caller, position, bits, sources),
        }))?;
        match (of, bits) {
            (Type::Count, 32) => Some((i64::from(number as i32).cast_unsigned(), constants)),
            _ => Some((number, constants)),
        }
    }

    fn outputs(&self) -> Option<Vec<Range<u64>>> {
        let outputs = self.signature.outputs.iter();
        outputs.map(|&output| self.extent(output)).collect()
    }

    fn extent(&self, output: Output) -> Option<Range<u64>> {
        let (reader, view) = (self.reader, self.reader.view);
        let (Output::Buffer(position, _) | Output::Status(position) | Output::Handle(position)) =
            output;
        reader.shared_reads.borrow_mut().clear();
        let pointer = |caller| {
            (reader.argument(caller, position, 64, Sources::PRIVATE))
                .or_else(|| reader.argument(caller, position, 64, Sources::ALL))
        };
        let mut start = agreed(self.entry.callers.iter().map(pointer))?;
        let (library, language) = (self.library, self.entry.binding.language);
        let constants = Constants { library, language };
        let sized = |bytes: u8| Some(start..start.saturating_add(bytes.into()));
        let count = match output {
            Output::Status(_) => return sized(constants.status_bytes()),
            Output::Handle(_) => return sized(constants.handle_bits() / 8),
            Output::Buffer(_, count) => count,
        };
        if self.entry.binding.has_descriptors {
            start = view.memory.word(start)?;
        }
        let bytes = count.and_then(|position| {
            // A pair such as `MPI_DOUBLE_INT` is padded.
            let size = self
                .element_size(position, Shared::Always)?
                .next_power_of_two();
            self.count(position, Shared::Always)?.checked_mul(size)
        });
        let end = match (bytes, start) {
            (Some(bytes), _) => start.saturating_add(bytes),
            // With `MPI_BOTTOM`, the datatype has the addresses.
            (None, 0) if count.is_some() => u64::MAX,
            (None, _) => view.space.maps.find(start).map_or(start, |it| it.end),
        };
        Some(start..end)
    }
}

fn overlap(some: &[Range<u64>], others: &[Range<u64>]) -> bool {
    let overlaps = |one: &Range<u64>| {
        others
            .iter()
            .any(|it| one.start < it.end && it.start < one.end)
    };
    some.iter().any(overlaps)
}
