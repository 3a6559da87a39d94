//! The one pass over a unit that finds its functions, inlined copies and blocks. A sample keeps
//! those that hold its addresses; the debugger keeps them all.

use gimli::{AttributeSpecification, DebuggingInformationEntry, DwTag, EntriesRaw, UnitOffset};

use super::lines::RawLine;
use super::{Slice, Unit, is_discarded};

/// The entries that can qualify a name, each with the index of the one around it.
pub(super) type NameScopes = Vec<(UnitOffset, Option<usize>)>;

#[derive(Clone, Copy, PartialEq)]
pub enum ScopeKind {
    Function,
    Inlined,
    Block,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    Functions,
    /// Also blocks, and whether variables have location lists.
    All,
}

/// An entry with code of its own.
pub(super) struct ScopeEntry {
    pub kind: ScopeKind,
    pub offset: UnitOffset,
    pub depth: isize,
    /// Earlier scopes of this depth or deeper have ended.
    pub closes_depth: isize,
}

pub(super) struct ScopeWalk<'a, 'data> {
    unit: Unit<'a, 'data>,
    detail: Detail,
    entries: Option<EntriesRaw<'a, Slice<'data>>>,
    /// The attributes of the scope that `advance` gave last.
    pub current: DebuggingInformationEntry<Slice<'data>>,
    pub name_scopes: NameScopes,
    /// The depth and index of the name scopes around the current entry.
    open_names: Vec<(isize, usize)>,
    pub has_location_lists: bool,
}

impl<'a, 'data> ScopeWalk<'a, 'data> {
    pub fn new(unit: Unit<'a, 'data>, detail: Detail) -> Self {
        Self {
            unit,
            detail,
            entries: unit.unit.entries_raw(None).ok(),
            current: DebuggingInformationEntry::null(),
            name_scopes: NameScopes::new(),
            open_names: Vec::new(),
            has_location_lists: false,
        }
    }

    /// None at the end of the unit, or at a malformed entry. What came before that still holds.
    pub fn advance(&mut self) -> Option<ScopeEntry> {
        let entries = self.entries.as_mut()?;
        let mut closes_depth = isize::MAX;
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation().ok()? else {
                continue;
            };
            let (tag, attributes) = (abbreviation.tag(), abbreviation.attributes());
            closes_depth = closes_depth.min(depth);
            while self.open_names.pop_if(|open| open.0 >= depth).is_some() {}
            if qualifies_names(tag) {
                let outer = self.open_names.last().map(|&(_, index)| index);
                self.open_names.push((depth, self.name_scopes.len()));
                self.name_scopes.push((offset, outer));
            }
            if self.detail == Detail::All {
                self.has_location_lists |= attributes.iter().any(is_location_list);
            }
            match scope_kind(tag, self.detail).filter(|_| attributes.iter().any(is_code_range)) {
                None => entries.skip_attributes(attributes).ok()?,
                Some(kind) => {
                    entries
                        .read_attributes(attributes, &mut self.current.attrs)
                        .ok()?;
                    return Some(ScopeEntry {
                        kind,
                        offset,
                        depth,
                        closes_depth,
                    });
                }
            }
        }
        None
    }

    /// The code of the current scope.
    pub fn ranges(&self) -> impl Iterator<Item = gimli::Range> {
        let mut ranges = self.unit.die_ranges(&self.current).ok();
        let ranges = std::iter::from_fn(move || ranges.as_mut()?.next().ok()?);
        ranges.filter(|range| !is_discarded(range.begin))
    }

    /// Where the current scope is called, if it is an inlined copy.
    pub fn call_line(&self) -> Option<RawLine> {
        let number = |name| self.current.attr_value_raw(name)?.udata_value();
        Some(RawLine {
            file: number(gimli::DW_AT_call_file)?,
            line: number(gimli::DW_AT_call_line)?,
        })
    }
}

fn scope_kind(tag: DwTag, detail: Detail) -> Option<ScopeKind> {
    match tag {
        gimli::DW_TAG_subprogram => Some(ScopeKind::Function),
        gimli::DW_TAG_inlined_subroutine => Some(ScopeKind::Inlined),
        gimli::DW_TAG_lexical_block if detail == Detail::All => Some(ScopeKind::Block),
        _ => None,
    }
}

fn qualifies_names(tag: DwTag) -> bool {
    matches!(
        tag,
        gimli::DW_TAG_subprogram
            | gimli::DW_TAG_namespace
            | gimli::DW_TAG_module
            | gimli::DW_TAG_class_type
            | gimli::DW_TAG_structure_type
            | gimli::DW_TAG_union_type
    )
}

fn is_code_range(attribute: &AttributeSpecification) -> bool {
    matches!(attribute.name(), gimli::DW_AT_low_pc | gimli::DW_AT_ranges)
}

fn is_location_list(attribute: &AttributeSpecification) -> bool {
    attribute.name() == gimli::DW_AT_location
        && matches!(
            attribute.form(),
            gimli::DW_FORM_sec_offset | gimli::DW_FORM_loclistx
        )
}
