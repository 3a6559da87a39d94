//! A unit's functions, inlined copies and blocks with their lines, kept for as long as a debugger
//! runs.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use gimli::{AttributeValue, DebugInfoOffset, DebuggingInformationEntry, UnitOffset};
use whyhang_target::sync::lock;

use super::functions::FunctionName;
use super::line_table::{FileLine, LineTable};
pub use super::scope_walk::ScopeKind;
use super::scope_walk::{Detail, ScopeWalk};
use super::{DebugInfo, Slice, Unit, units};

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
        Some(visit(units::read_unit(&dwarf, start)?.unit_ref(&dwarf)))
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

    /// Also says whether the unit is optimised.
    pub(super) fn read_scopes(&self, unit: Unit, lines: &LineTable) -> (Vec<CodeScope>, bool) {
        let mut walk = ScopeWalk::new(unit, Detail::All);
        let (mut scopes, mut origins) = (Vec::<CodeScope>::new(), Vec::new());
        // The depth and index of the scopes around the current one.
        let mut open = Vec::<(isize, usize)>::new();
        let unnamed = Arc::default();
        while let Some(found) = walk.advance() {
            while open.pop_if(|open| open.0 >= found.closes_depth).is_some() {}
            let ranges = Vec::from_iter(walk.ranges().map(|range| range.begin..range.end));
            let (Some(first), index) = (ranges.first(), scopes.len()) else {
                continue;
            };
            match open.last() {
                _ if found.kind == ScopeKind::Function => {}
                Some(&(_, outer)) => scopes[outer].inner.push(index),
                None => continue,
            }
            open.push((found.depth, index));
            origins.push((found.offset, origin(&walk.current, found.offset)));
            scopes.push(CodeScope {
                kind: found.kind,
                entry: first.start,
                ranges,
                name: Arc::clone(&unnamed),
                call: walk.call_line().and_then(|raw| lines.line(raw)),
                inner: Vec::new(),
            });
        }
        // A name may be declared after its use, so names wait for the end of the walk.
        let mut names = HashMap::<_, Arc<_>>::new();
        for (scope, (own, origin)) in scopes.iter_mut().zip(origins) {
            if scope.kind != ScopeKind::Block {
                let name = || Arc::new(self.name_of(unit, own, &walk.name_scopes));
                scope.name = Arc::clone(names.entry(origin).or_insert_with(name));
            }
        }
        (scopes, walk.has_location_lists)
    }
}

/// Equal for all copies of one function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum AbstractOrigin {
    InUnit(UnitOffset),
    InFile(DebugInfoOffset),
}

fn origin(entry: &DebuggingInformationEntry<Slice>, own: UnitOffset) -> AbstractOrigin {
    match entry.attr_value(gimli::DW_AT_abstract_origin) {
        Some(AttributeValue::UnitRef(offset)) => AbstractOrigin::InUnit(offset),
        Some(AttributeValue::DebugInfoRef(offset)) => AbstractOrigin::InFile(offset),
        _ => AbstractOrigin::InUnit(own),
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
