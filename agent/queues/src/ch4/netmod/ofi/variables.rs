//! Finding the netmod's variables by their shape, in a rank of a calibration job.

use std::ops::Range;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::mpi_library::MpiLibrary;
use whyhang_model::gap::CalibrationProblem;
use whyhang_target::memory::PAGE;

use super::Contexts;
use super::match_bits::MatchBits;
use crate::calibration::not_found;
use crate::libfabric::{self, Class, ProviderLayout};

/// A library's variables take a few megabytes.
const MAX_VARIABLE_BYTES: u64 = 64 << 20;
/// From the provider's `fi_info` to the contexts.
const MAX_PREAMBLE_WORDS: usize = 512;
const MAX_CONTEXT_WORDS: usize = 32;
/// 8 network cards with 64 VCIs each are usual.
const MAX_CONTEXTS: usize = 4096;

/// A rank's memory, with a copy of its MPI library's variables.
pub struct Variables {
    pub space: AddressSpace,
    pub bias: u64,
    /// The link-time address of `words`.
    start: u64,
    words: Vec<u64>,
}

impl Variables {
    pub fn read(space: AddressSpace, library: &MpiLibrary) -> Result<Self, CalibrationProblem> {
        let Range { start, end } = library.binary.elf.writable().unwrap_or_default();
        let start = start & !7;
        let count = (end - start).min(MAX_VARIABLE_BYTES) / 8;
        let words = libfabric::table(
            &space.memory,
            start.wrapping_add(library.bias),
            count as usize,
        );
        Ok(Self {
            words: words.map_err(|_| not_found("MPIDI_OFI_global"))?,
            bias: library.bias,
            space,
            start,
        })
    }

    pub fn address(&self, index: usize) -> u64 {
        self.start + 8 * index as u64
    }

    fn index(&self, address: u64) -> usize {
        ((address - self.start) / 8) as usize
    }

    /// The variables that may be pointers, each with its index.
    pub fn pointers(&self) -> impl Iterator<Item = (usize, u64)> {
        let words = self.words.iter().copied().enumerate();
        words.filter(|&(_, value)| value >= PAGE && self.space.maps.find(value).is_some())
    }

    /// A context starts with a domain, an address vector and an endpoint. Unused ones are all zero.
    pub(super) fn find_contexts(&self) -> Option<Contexts> {
        let is = |class: Class, object: u64| class.is_of(&self.space.memory, object);
        let (first, _) = self.pointers().find(|&(index, _)| {
            matches!(self.words[index..], [domain, vector, endpoint, ..]
                if vector >= PAGE && endpoint >= PAGE
                    && is(Class::Domain, domain)
                    && is(Class::AddressVector, vector)
                    && (is(Class::Endpoint, endpoint) || is(Class::ScalableEndpoint, endpoint)))
        })?;
        let array = &self.words[first..];
        let mut fields = array.iter().take(MAX_CONTEXT_WORDS);
        let words = 1 + fields.position(|&object| is(Class::CompletionQueue, object))?;
        let contexts = array.chunks_exact(words).take(MAX_CONTEXTS);
        let is_context = |it: &&[u64]| is(Class::Domain, it[0]) || it.iter().all(|&word| word == 0);
        Some(Contexts {
            start: self.address(first),
            words: words as u8,
            capacity: contexts.take_while(is_context).count() as u16,
        })
    }

    /// The variable that points to the `fi_info`, and the provider's name.
    pub(super) fn find_info(&self, contexts: Contexts) -> Option<(u64, String)> {
        let end = self.index(contexts.start);
        (end.saturating_sub(MAX_PREAMBLE_WORDS)..end).find_map(|index| {
            let name = libfabric::provider_name(&self.space.memory, self.words[index])?;
            ProviderLayout::exists_for(&name).then(|| (self.address(index), name))
        })
    }

    pub fn find_int(&self, value: u32) -> Option<u64> {
        (self.words.iter().enumerate()).find_map(|(index, &word)| match value {
            _ if word as u32 == value => Some(self.address(index)),
            _ if (word >> 32) as u32 == value => Some(self.address(index) + 4),
            _ => None,
        })
    }

    /// The settings end `MPIDI_OFI_global`.
    pub(super) fn find_widths(&self, contexts: Contexts, bits: MatchBits) -> Option<u64> {
        let rest = (self.words.iter().enumerate()).skip(self.index(contexts.start));
        let [context, source, tag] = bits.widths().map(u64::from);
        let mut used = rest.filter(|(_, word)| **word != 0);
        used.find_map(|(index, &word)| {
            let next = *self.words.get(index + 1)?;
            let is_aligned = word == source << 32 | context && next as u32 == tag as u32;
            let is_shifted = word >> 32 == context && next == tag << 32 | source;
            (is_aligned || is_shifted).then(|| self.address(index) + 4 * u64::from(is_shifted))
        })
    }
}
