//! The functions of a unit that hold an address, and their names.

use gimli::{AttributeValue, DebuggingInformationEntry, DwLang, UnitOffset};

use super::lines::RawLine;
use super::{DebugInfo, Slice, Unit, covered, text};

/// Real chains are two links long: from an inlined copy to its original, then to its declaration.
const MAX_REFERENCE_HOPS: usize = 8;
/// Expression templates inline about a hundred levels deep.
const MAX_NESTING: usize = 1024;

#[derive(Clone, Default)]
pub struct FunctionName {
    pub linkage: Option<String>,
    pub plain: Option<String>,
    /// The namespaces, classes, modules and procedures around it, outermost first.
    pub scopes: Vec<String>,
    pub language: Option<DwLang>,
    /// Where its definition begins.
    pub line: Option<u64>,
    /// A main program of Fortran's or Rust's, whatever its name.
    pub is_main: bool,
}

#[derive(Clone)]
pub struct Function {
    pub name: FunctionName,
    pub called_at: Option<RawLine>,
}

/// The entries that can qualify a name, each with the index of the one around it.
pub(super) type NameScopes = Vec<(UnitOffset, Option<usize>)>;
type Chain = Vec<(UnitOffset, Option<RawLine>)>;

impl DebugInfo {
    /// For each of the sorted `addresses`: its function, then what is inlined there.
    pub(super) fn inline_chains(&self, unit: Unit, addresses: &[u64]) -> Vec<Vec<Function>> {
        let (mut chains, mut scopes) = (vec![Chain::new(); addresses.len()], NameScopes::new());
        // What was found before a malformed entry still holds.
        let _ = walk(unit, addresses, &mut chains, &mut scopes);
        let function = |(offset, called_at)| Function {
            name: self.name_of(unit, offset, &scopes),
            called_at,
        };
        let name_all = |chain: Chain| chain.into_iter().map(function).collect();
        chains.into_iter().map(name_all).collect()
    }

    pub(super) fn name_of(
        &self,
        unit: Unit,
        offset: UnitOffset,
        scopes: &NameScopes,
    ) -> FunctionName {
        let mut name = FunctionName::default();
        self.read_name(unit, offset, Some(scopes), &mut name, MAX_REFERENCE_HOPS);
        name
    }

    fn read_name(
        &self,
        unit: Unit,
        offset: UnitOffset,
        scopes: Option<&NameScopes>,
        name: &mut FunctionName,
        hops: usize,
    ) -> Option<()> {
        let entry = unit.entry(offset).ok()?;
        let string = |attribute| {
            unit.attr_string(entry.attr_value(attribute)?)
                .ok()
                .map(text)
        };
        let linkage =
            || string(gimli::DW_AT_linkage_name).or(string(gimli::DW_AT_MIPS_linkage_name));
        name.linkage = name.linkage.take().or_else(linkage);
        name.plain = name.plain.take().or_else(|| string(gimli::DW_AT_name));
        name.language = language(unit).or(name.language);
        name.line = (name.line).or_else(|| entry.attr_value(gimli::DW_AT_decl_line)?.udata_value());
        name.is_main |= entry.attr_value(gimli::DW_AT_main_subprogram).is_some();
        name.scopes = scopes.map_or(Vec::new(), |scopes| scope_names(unit, offset, scopes));
        let reference = original(&entry)?;
        let scopes = scopes.filter(|_| matches!(reference, AttributeValue::UnitRef(_)));
        self.follow(unit, reference, |unit, offset| {
            self.read_name(unit, offset, scopes, name, hops.checked_sub(1)?)
        })
    }
}

fn walk(
    unit: Unit,
    addresses: &[u64],
    chains: &mut [Chain],
    scopes: &mut NameScopes,
) -> gimli::Result<()> {
    let mut entries = unit.entries_raw(None)?;
    let mut entry = DebuggingInformationEntry::null();
    let mut open: Vec<(isize, usize)> = Vec::new();
    while !entries.is_empty() {
        let (offset, depth) = (entries.next_offset(), entries.next_depth());
        let Some(abbreviation) = entries.read_abbreviation()? else {
            continue;
        };
        let tag = abbreviation.tag();
        note_scope(scopes, &mut open, (offset, depth), tag);
        let specifications = abbreviation.attributes();
        let has_code = matches!(
            tag,
            gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine
        ) && (specifications.iter())
            .any(|spec| matches!(spec.name(), gimli::DW_AT_low_pc | gimli::DW_AT_ranges));
        if !has_code {
            entries.skip_attributes(specifications)?;
            continue;
        }
        entries.read_attributes(specifications, &mut entry.attrs)?;
        let Ok(mut ranges) = unit.die_ranges(&entry) else {
            continue;
        };
        while let Ok(Some(range)) = ranges.next() {
            for chain in &mut chains[covered(addresses, range)] {
                if tag == gimli::DW_TAG_subprogram {
                    chain.clear();
                }
                if chain.len() < MAX_NESTING && chain.last().is_none_or(|last| last.0 != offset) {
                    chain.push((offset, call_position(&entry)));
                }
            }
        }
    }
    Ok(())
}

/// Call it for each entry of a unit in turn. `open` holds the depth and index of the scopes around.
pub(super) fn note_scope(
    scopes: &mut NameScopes,
    open: &mut Vec<(isize, usize)>,
    (offset, depth): (UnitOffset, isize),
    tag: gimli::DwTag,
) {
    while open.pop_if(|(opened_at, _)| *opened_at >= depth).is_some() {}
    if let gimli::DW_TAG_subprogram
    | gimli::DW_TAG_namespace
    | gimli::DW_TAG_module
    | gimli::DW_TAG_class_type
    | gimli::DW_TAG_structure_type
    | gimli::DW_TAG_union_type = tag
    {
        scopes.push((offset, open.last().map(|&(_, index)| index)));
        open.push((depth, scopes.len() - 1));
    }
}

pub(super) fn call_position(entry: &DebuggingInformationEntry<Slice>) -> Option<RawLine> {
    let number = |name| entry.attr_value_raw(name)?.udata_value();
    Some(RawLine {
        file: number(gimli::DW_AT_call_file)?,
        line: number(gimli::DW_AT_call_line)?,
    })
}

fn language(unit: Unit) -> Option<DwLang> {
    let root = unit.entry(unit.header.root_offset()).ok()?;
    match root.attr_value(gimli::DW_AT_language)? {
        AttributeValue::Language(language) => Some(language),
        _ => None,
    }
}

fn scope_names(unit: Unit, offset: UnitOffset, scopes: &NameScopes) -> Vec<String> {
    let around = |offset| {
        let own = scopes.binary_search_by_key(&offset, |scope| scope.0).ok()?;
        Some(scopes[scopes[own].1?].0)
    };
    let (mut names, mut next) = (Vec::new(), around(offset));
    for _ in 0..MAX_NESTING {
        let Some(entry) = next.and_then(|offset| unit.entry(offset).ok()) else {
            break;
        };
        // A function's definition leaves its name and place to its declaration.
        if let Some(AttributeValue::UnitRef(declaration)) = original(&entry) {
            next = Some(declaration);
            continue;
        }
        names.extend(match (entry.attr_value(gimli::DW_AT_name), entry.tag()) {
            (Some(name), _) => unit.attr_string(name).ok().map(text),
            (None, gimli::DW_TAG_namespace) => Some("(anonymous namespace)".to_owned()),
            (None, gimli::DW_TAG_subprogram) => None,
            (None, _) => Some("{unnamed}".to_owned()),
        });
        next = around(entry.offset());
    }
    names.reverse();
    names
}

fn original<'data>(
    entry: &DebuggingInformationEntry<Slice<'data>>,
) -> Option<AttributeValue<Slice<'data>>> {
    (entry.attr_value(gimli::DW_AT_abstract_origin))
        .or(entry.attr_value(gimli::DW_AT_specification))
}
