//! One debugging information entry, and its references to others.

use std::hash::{Hash, Hasher};
use std::iter;

use gimli::{AttributeValue, DwAt, DwLang, DwTag, UnitOffset};

use super::die_index::Node;
use super::{MAX_REFERENCE_HOPS, ParsedUnit, Slice, is_discarded, struct_layout};

const MAX_SCOPES: usize = 64;

pub type Attribute = AttributeValue<Slice<'static>>;

#[derive(Clone, Copy)]
pub struct Die {
    pub tree: &'static ParsedUnit,
    pub tag: DwTag,
    offset: u32,
}

impl PartialEq for Die {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.tree, other.tree) && self.offset == other.offset
    }
}

impl Eq for Die {}

impl Hash for Die {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (std::ptr::from_ref(self.tree), self.offset).hash(state);
    }
}

impl Die {
    pub(super) fn new(tree: &'static ParsedUnit, offset: u32, tag: DwTag) -> Self {
        Self { tree, tag, offset }
    }

    /// An attribute of this very entry.
    pub fn own(self, name: DwAt) -> Option<Attribute> {
        let offset = UnitOffset(self.offset as usize);
        let mut raw = self.tree.unit.entries_raw(Some(offset)).ok()?;
        let all = raw.read_abbreviation().ok()??.attributes();
        let index = all.iter().position(|one| one.name() == name)?;
        raw.skip_attributes(&all[..index]).ok()?;
        Some(raw.read_attribute(all[index]).ok()?.value())
    }

    /// This entry, then what it is a copy or the definition of.
    pub fn origins(self) -> impl Iterator<Item = Self> {
        let mut last: Option<Self> = None;
        let next = move || {
            last = Some(match last {
                None => self,
                Some(die) => {
                    let origin = die.own(gimli::DW_AT_abstract_origin);
                    (die.tree).follow(origin.or_else(|| die.own(gimli::DW_AT_specification))?)?
                }
            });
            last
        };
        iter::from_fn(next).take(MAX_REFERENCE_HOPS)
    }

    pub fn original(self) -> Self {
        self.origins().last().unwrap_or(self)
    }

    /// An attribute that may be inherited, with the entry that has it.
    pub fn attribute(self, name: DwAt) -> Option<(Self, Attribute)> {
        self.origins().find_map(|die| Some((die, die.own(name)?)))
    }

    pub fn has(self, name: DwAt) -> bool {
        (self.attribute(name)).is_some_and(|(_, value)| value != AttributeValue::Flag(false))
    }

    pub fn is_declaration(self) -> bool {
        self.own(gimli::DW_AT_declaration).is_some()
    }

    pub fn number(self, name: DwAt) -> Option<u64> {
        self.attribute(name)?.1.udata_value()
    }

    pub fn reference(self, name: DwAt) -> Option<Self> {
        let (owner, value) = self.attribute(name)?;
        owner.tree.follow(value)
    }

    pub fn bytes(self, name: DwAt) -> Option<&'static [u8]> {
        let (Self { tree, .. }, value) = self.attribute(name)?;
        Some(tree.dwarf.attr_string(&tree.unit, value).ok()?.slice())
    }

    pub fn name(self) -> Option<&'static str> {
        str::from_utf8(self.bytes(gimli::DW_AT_name)?).ok()
    }

    pub fn linkage_name(self) -> Option<&'static str> {
        let name = self.bytes(gimli::DW_AT_linkage_name);
        str::from_utf8(name.or_else(|| self.bytes(gimli::DW_AT_MIPS_linkage_name))?).ok()
    }

    pub fn address(self, name: DwAt) -> Option<u64> {
        let ParsedUnit { dwarf, unit, .. } = self.tree;
        dwarf.attr_address(unit, self.own(name)?).ok()?
    }

    /// Its code, without what the linker has discarded and moved to address 0.
    pub fn ranges(self) -> Vec<gimli::Range> {
        let ParsedUnit { dwarf, unit, .. } = self.tree;
        let has_code = (self.own(gimli::DW_AT_low_pc)).or_else(|| self.own(gimli::DW_AT_ranges));
        let entry = has_code.and_then(|_| unit.entry(UnitOffset(self.offset as usize)).ok());
        let mut ranges = entry.and_then(|entry| dwarf.die_ranges(unit, &entry).ok());
        let ranges = iter::from_fn(|| ranges.as_mut()?.next().ok()?);
        ranges.filter(|range| !is_discarded(range.begin)).collect()
    }

    /// The expression that an attribute of this entry gives for the code at `address`.
    pub fn expression(self, value: Attribute, address: Option<u64>) -> Option<&'static [u8]> {
        if let Some(expression) = value.exprloc_value() {
            return Some(expression.0.slice());
        }
        let (ParsedUnit { dwarf, unit, .. }, address) = (self.tree, address?);
        let mut list = dwarf.attr_locations(unit, value).ok()??;
        let found = iter::from_fn(|| list.next().ok()?)
            .find(|entry| (entry.range.begin..entry.range.end).contains(&address));
        Some(found?.data.0.slice())
    }

    /// Where a member or base class begins in its structure. None if only an object can tell.
    pub fn member_offset(self) -> Option<i64> {
        let location = self.own(gimli::DW_AT_data_member_location);
        struct_layout::member_offset(location, self.tree.encoding())
    }

    /// Units that `dwz` made have none.
    pub fn language(self) -> Option<DwLang> {
        match self.tree.root()?.own(gimli::DW_AT_language)? {
            AttributeValue::Language(language) => Some(language),
            _ => None,
        }
    }

    fn index(self) -> Option<usize> {
        let nodes = self.tree.nodes();
        (nodes.binary_search_by_key(&self.offset, |node| node.offset)).ok()
    }

    fn at(self, node: &Node) -> Self {
        Self::new(self.tree, node.offset, node.tag)
    }

    pub fn parent(self) -> Option<Self> {
        let (nodes, index) = (self.tree.nodes(), self.index().filter(|&index| index > 0)?);
        Some(self.at(&nodes[nodes[index].parent as usize]))
    }

    /// All nodes below it, and the index of the first.
    fn below(self) -> (&'static [Node], usize) {
        let nodes = self.tree.nodes();
        self.index().map_or((&[], 0), |index| {
            (&nodes[index + 1..nodes[index].end as usize], index + 1)
        })
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        let (below, first) = self.below();
        let next = move |node: &&Node| below.get(node.end as usize - first);
        iter::successors(below.first(), next).map(move |node| self.at(node))
    }

    pub fn children_tagged(self, tag: DwTag) -> impl Iterator<Item = Self> {
        self.children().filter(move |child| child.tag == tag)
    }

    pub fn descendants(self) -> impl Iterator<Item = Self> {
        self.below().0.iter().map(move |node| self.at(node))
    }

    /// What surrounds its declaration in the source, innermost first and up to the unit.
    pub fn surroundings(self) -> impl Iterator<Item = Self> {
        let around = |die: &Self| die.original().parent();
        iter::successors(around(&self), around).take(MAX_SCOPES)
    }
}
