//! The functions of a unit that hold an address, and their names.

use gimli::{AttributeValue, DebuggingInformationEntry, DwLang, UnitOffset};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::lines::RawLine;
use super::scope_walk::{Detail, NameScopes, ScopeEntry, ScopeKind, ScopeWalk};
use super::{DebugInfo, MAX_REFERENCE_HOPS, Slice, Unit, covered, text};

/// Expression templates inline about a hundred levels deep.
const MAX_NESTING: usize = 1024;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FunctionName {
    pub linkage: Option<String>,
    pub plain: Option<String>,
    /// The namespaces, classes, modules and procedures around it, outermost first.
    pub scopes: Vec<String>,
    #[serde(serialize_with = "write_language", deserialize_with = "read_language")]
    pub language: Option<DwLang>,
    /// Where its definition begins.
    pub line: Option<u64>,
    /// A main program of Fortran's or Rust's, whatever its name.
    pub is_main: bool,
}

fn write_language<S: Serializer>(language: &Option<DwLang>, output: S) -> Result<S::Ok, S::Error> {
    language.map(|language| language.0).serialize(output)
}

fn read_language<'de, D: Deserializer<'de>>(input: D) -> Result<Option<DwLang>, D::Error> {
    Ok(Option::deserialize(input)?.map(DwLang))
}

/// A function that holds an address, or one that is inlined there.
#[derive(Clone)]
pub struct ChainLink {
    pub name: FunctionName,
    pub called_at: Option<RawLine>,
}

type Chain = Vec<(UnitOffset, Option<RawLine>)>;

impl DebugInfo {
    /// For each of the sorted `addresses`: its function, then what is inlined there.
    pub(super) fn inline_chains(&self, unit: Unit, addresses: &[u64]) -> Vec<Vec<ChainLink>> {
        let mut chains = vec![Chain::new(); addresses.len()];
        let mut walk = ScopeWalk::new(unit, Detail::Functions);
        while let Some(ScopeEntry { kind, offset, .. }) = walk.advance() {
            for range in walk.ranges() {
                for chain in &mut chains[covered(addresses, range)] {
                    if kind == ScopeKind::Function {
                        chain.clear();
                    }
                    if chain.len() < MAX_NESTING && chain.last().is_none_or(|last| last.0 != offset)
                    {
                        chain.push((offset, walk.call_line()));
                    }
                }
            }
        }
        let function = |(offset, called_at)| ChainLink {
            name: self.name_of(unit, offset, &walk.name_scopes),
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
