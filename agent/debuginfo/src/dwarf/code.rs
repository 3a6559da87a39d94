//! A unit's functions, inlined copies and blocks with their lines, kept for as long as a debugger
//! runs.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use gimli::{AttributeValue, DebugInfoOffset, DebuggingInformationEntry, UnitOffset};
use whyhang_target::sync::lock;

use super::functions::{self, FunctionName, NameScopes};
use super::line_table::{FileLine, LineTable};
use super::{DebugInfo, Slice, Unit};

/// The units that have been read, and those that addresses were found in.
#[derive(Default)]
pub struct CodeCache {
    units: Mutex<HashMap<usize, Arc<OnceLock<Arc<UnitCode>>>>>,
    owners: Mutex<HashMap<u64, Option<usize>>>,
}

#[derive(Default)]
pub struct UnitCode {
    pub lines: LineTable,
    /// Each comes before those inside it.
    pub scopes: Vec<CodeScope>,
    /// The ranges of the functions, sorted, with their indexes.
    functions: Vec<(Range<u64>, usize)>,
    /// Its variables move about, and so are right from a function's first instruction on.
    is_optimised: bool,
}

pub struct CodeScope {
    pub kind: ScopeKind,
    pub entry: u64,
    pub ranges: Vec<Range<u64>>,
    pub name: Arc<FunctionName>,
    /// Where an inlined copy is called.
    pub call: Option<FileLine>,
    inner: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ScopeKind {
    Function,
    Inlined,
    Block,
}

impl DebugInfo {
    /// The unit with the code at `address`.
    pub fn code_at(&self, address: u64) -> Option<Arc<UnitCode>> {
        let known = lock(&self.code.owners).get(&address).copied();
        let owner = known.unwrap_or_else(|| {
            let owners = self.group_by_unit(&self.dwarf(), &[address]);
            let owner = owners.into_keys().next().map(|unit| unit.0);
            lock(&self.code.owners).insert(address, owner);
            owner
        });
        Some(self.code_of(owner?))
    }

    /// `start` is the unit's offset.
    pub(super) fn code_of(&self, start: usize) -> Arc<UnitCode> {
        let slot = Arc::clone(lock(&self.code.units).entry(start).or_default());
        let read = || self.with_unit(start, |unit| self.read_code(unit));
        Arc::clone(slot.get_or_init(|| Arc::new(read().unwrap_or_default())))
    }

    pub(super) fn with_unit<T>(&self, start: usize, visit: impl FnOnce(Unit) -> T) -> Option<T> {
        let dwarf = self.dwarf();
        let header = dwarf.unit_header(DebugInfoOffset(start)).ok()?;
        let unit = dwarf.unit(header).ok()?;
        Some(visit(unit.unit_ref(&dwarf)))
    }

    fn read_code(&self, unit: Unit) -> UnitCode {
        let lines = LineTable::read(unit);
        let read = |unit: Unit| self.read_scopes(unit, &lines);
        let (scopes, is_optimised) =
            (self.with_split_unit(unit, read)).unwrap_or_else(|| read(unit));
        let real = (scopes.iter().zip(0..)).filter(|(scope, _)| scope.kind == ScopeKind::Function);
        let mut functions = Vec::from_iter(
            real.flat_map(|(scope, at)| scope.ranges.iter().map(move |range| (range.clone(), at))),
        );
        functions.sort_by_key(|(range, _)| range.start);
        UnitCode {
            lines,
            scopes,
            functions,
            is_optimised,
        }
    }

    pub(super) fn read_scopes(&self, unit: Unit, lines: &LineTable) -> (Vec<CodeScope>, bool) {
        let mut walk = Walk::default();
        // What was found before a malformed entry still holds.
        let _ = walk.run(unit, lines);
        let mut names = HashMap::<_, Arc<_>>::new();
        for (scope, &(own, origin)) in walk.found.iter_mut().zip(&walk.entries) {
            if scope.kind != ScopeKind::Block {
                let name = || Arc::new(self.name_of(unit, own, &walk.qualifiers));
                scope.name = Arc::clone(names.entry(origin).or_insert_with(name));
            }
        }
        (walk.found, walk.is_optimised)
    }
}

/// Equal for all copies of one function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin {
    InUnit(UnitOffset),
    InFile(DebugInfoOffset),
}

#[derive(Default)]
struct Walk {
    found: Vec<CodeScope>,
    entries: Vec<(UnitOffset, Origin)>,
    qualifiers: NameScopes,
    is_optimised: bool,
}

impl Walk {
    fn run(&mut self, unit: Unit, lines: &LineTable) -> gimli::Result<()> {
        let mut entries = unit.entries_raw(None)?;
        let mut entry = DebuggingInformationEntry::null();
        let (mut open, mut qualifying) = (Vec::<(isize, usize)>::new(), Vec::new());
        let unnamed = Arc::default();
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation()? else {
                continue;
            };
            let (tag, specifications) = (abbreviation.tag(), abbreviation.attributes());
            functions::note_scope(&mut self.qualifiers, &mut qualifying, (offset, depth), tag);
            while open.pop_if(|(opened_at, _)| *opened_at >= depth).is_some() {}
            self.is_optimised |= specifications.iter().any(|it| {
                it.name() == gimli::DW_AT_location
                    && matches!(
                        it.form(),
                        gimli::DW_FORM_sec_offset | gimli::DW_FORM_loclistx
                    )
            });
            let kind = match tag {
                gimli::DW_TAG_subprogram => ScopeKind::Function,
                gimli::DW_TAG_inlined_subroutine => ScopeKind::Inlined,
                gimli::DW_TAG_lexical_block => ScopeKind::Block,
                _ => {
                    entries.skip_attributes(specifications)?;
                    continue;
                }
            };
            entries.read_attributes(specifications, &mut entry.attrs)?;
            let Ok(mut ranges) = unit.die_ranges(&entry) else {
                continue;
            };
            let ranges = std::iter::from_fn(|| ranges.next().ok()?);
            let ranges = ranges.filter(|range| range.begin != 0);
            let ranges = Vec::from_iter(ranges.map(|range| range.begin..range.end));
            let (Some(first), index) = (ranges.first(), self.found.len()) else {
                continue;
            };
            match open.last() {
                _ if kind == ScopeKind::Function => {}
                Some(&(_, outer)) => self.found[outer].inner.push(index),
                None => continue,
            }
            open.push((depth, index));
            self.entries.push((offset, origin(&entry, offset)));
            self.found.push(CodeScope {
                kind,
                entry: first.start,
                ranges,
                name: Arc::clone(&unnamed),
                call: functions::call_position(&entry).and_then(|at| lines.line(at)),
                inner: Vec::new(),
            });
        }
        Ok(())
    }
}

fn origin(entry: &DebuggingInformationEntry<Slice>, own: UnitOffset) -> Origin {
    match entry.attr_value(gimli::DW_AT_abstract_origin) {
        Some(AttributeValue::UnitRef(offset)) => Origin::InUnit(offset),
        Some(AttributeValue::DebugInfoRef(offset)) => Origin::InFile(offset),
        _ => Origin::InUnit(own),
    }
}

impl CodeScope {
    pub fn holds(&self, address: u64) -> bool {
        self.ranges.iter().any(|range| range.contains(&address))
    }

    /// Whether a piece of it begins at `address`.
    pub fn starts_at(&self, address: u64) -> bool {
        address == self.entry || !self.holds(address.wrapping_sub(1))
    }
}

impl UnitCode {
    /// The indexes of the scopes that hold `address`, from its function inward.
    pub fn scopes_at(&self, address: u64) -> impl Iterator<Item = usize> {
        let before = (self.functions).partition_point(|(range, _)| range.start <= address);
        let function = self.functions[..before].last();
        let function = function.filter(|(range, _)| range.contains(&address));
        std::iter::successors(function.map(|(_, index)| *index), move |&outer| {
            let mut inner = self.scopes[outer].inner.iter().copied();
            inner.find(|&index| self.scopes[index].holds(address))
        })
    }

    /// The function at `address`, then the copies that are inlined there.
    pub fn functions_at(&self, address: u64) -> Vec<usize> {
        let scopes = self.scopes_at(address);
        (scopes.filter(|&index| self.scopes[index].kind != ScopeKind::Block)).collect()
    }

    /// How many of the innermost of `functions` are only about to be entered at `address`.
    pub fn unentered(&self, functions: &[usize], address: u64) -> usize {
        let inlined = functions.iter().skip(1).rev();
        (inlined.take_while(|&&index| self.scopes[index].starts_at(address))).count()
    }

    /// Where a function's arguments have reached their places.
    pub fn after_prologue(&self, function: &CodeScope) -> u64 {
        let rows = self.lines.after(function.entry.wrapping_sub(1)).iter();
        let rows = rows.filter(|row| row.line.is_some());
        let mut rows = rows.take_while(|row| function.holds(row.address));
        let marked = rows.clone().find(|row| row.ends_prologue);
        let second = rows.find(|row| row.address > function.entry && !self.is_optimised);
        (marked
            .or(second)
            .filter(|_| function.kind == ScopeKind::Function))
        .map_or(function.entry, |row| row.address)
    }
}
