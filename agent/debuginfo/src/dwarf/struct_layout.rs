//! The layout of C structures, by name.
//!
//! Sampling needs a few types of the MPI library, so this reads units only until a name turns up.
//! A `DieIndex` would parse them all, and keep them.

use std::collections::{BTreeMap, HashMap};

use gimli::{AttributeValue, DebuggingInformationEntry, Encoding, Operation, UnitOffset};
use serde::{Deserialize, Serialize};
use whyhang_target::sync::lock;

use super::{DebugInfo, Dwarf, Slice, Unit, text, threads, units};

const MAX_NESTING: usize = 3;
const MAX_FIELDS: usize = 8192;
const MAX_ALIASES: usize = 16;
const UNITS_PER_BATCH: usize = 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StructLayout {
    pub size: u64,
    /// The fields of nested structures too, as `outer.inner`.
    pub offsets: BTreeMap<String, u64>,
}

/// The typedefs and complete structures of the units that have been looked through so far.
#[derive(Default)]
pub struct TypeIndex {
    entries: HashMap<(Namespace, String), (UnitId, UnitOffset)>,
    /// Reversed, so that the next is last.
    unread: Option<Vec<UnitId>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Namespace {
    Typedef,
    Tag,
}

#[derive(Clone, Copy)]
struct UnitId {
    supplementary: bool,
    start: usize,
}

impl UnitId {
    fn visit<T>(self, dwarf: &Dwarf, visit: impl FnOnce(Unit) -> Option<T>) -> Option<T> {
        let dwarf = if self.supplementary {
            dwarf.sup()?
        } else {
            dwarf
        };
        visit(units::read_unit(dwarf, self.start)?.unit_ref(dwarf))
    }
}

impl DebugInfo {
    /// `name` is a typedef's or a structure's.
    pub fn layout(&self, name: &str) -> Option<StructLayout> {
        let mut layout = StructLayout::default();
        let either = [Namespace::Tag, Namespace::Typedef];
        layout.size = self.add_named(name, &either, &mut layout, ("", 0), MAX_ALIASES)?;
        Some(layout)
    }

    /// Adds the fields of a type that lies at `at`, a path and an offset. Gives its size.
    fn add_named(
        &self,
        name: &str,
        namespaces: &[Namespace],
        layout: &mut StructLayout,
        at: (&str, u64),
        hops: usize,
    ) -> Option<u64> {
        let dwarf = self.dwarf();
        let (unit, offset) = self.find_type(&dwarf, name, namespaces)?;
        unit.visit(&dwarf, |unit| {
            self.add_fields(unit, offset, layout, at, hops)
        })
    }

    fn add_fields(
        &self,
        unit: Unit,
        offset: UnitOffset,
        layout: &mut StructLayout,
        (path, base): (&str, u64),
        hops: usize,
    ) -> Option<u64> {
        let hops = hops.checked_sub(1)?;
        let mut tree = unit.entries_tree(Some(offset)).ok()?;
        let root = tree.root().ok()?;
        let entry = root.entry();
        match entry.tag() {
            gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type | gimli::DW_TAG_class_type => {}
            gimli::DW_TAG_typedef
            | gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_atomic_type => {
                let reference = entry.attr_value(gimli::DW_AT_type)?;
                return self.follow(unit, reference, |unit, to| {
                    self.add_fields(unit, to, layout, (path, base), hops)
                });
            }
            _ => return size(entry),
        }
        let Some(size) = size(entry) else {
            // Only declared here.
            return self.add_named(
                &name(unit, entry)?,
                &[Namespace::Tag],
                layout,
                (path, base),
                hops,
            );
        };
        let mut members = root.children();
        while let Ok(Some(member)) = members.next() {
            let member = member.entry();
            if member.tag() != gimli::DW_TAG_member || layout.offsets.len() >= MAX_FIELDS {
                continue;
            }
            let location = member.attr_value(gimli::DW_AT_data_member_location);
            let offset = member_offset(location, unit.encoding()).unwrap_or(0);
            let offset = base.wrapping_add_signed(offset);
            let inner = name(unit, member).map_or(path.to_owned(), |name| {
                layout.offsets.insert(format!("{path}{name}"), offset);
                format!("{path}{name}.")
            });
            if inner.matches('.').count() <= MAX_NESTING {
                let reference = member.attr_value(gimli::DW_AT_type)?;
                self.follow(unit, reference, |unit, to| {
                    self.add_fields(unit, to, layout, (&inner, offset), hops)
                });
            }
        }
        Some(size)
    }

    /// Reads on through the units only until the name turns up.
    fn find_type(
        &self,
        dwarf: &Dwarf,
        name: &str,
        namespaces: &[Namespace],
    ) -> Option<(UnitId, UnitOffset)> {
        let mut index = lock(&self.types);
        let TypeIndex { entries, unread } = &mut *index;
        let unread = unread.get_or_insert_with(|| {
            let files = [(true, dwarf.sup()), (false, Some(dwarf))];
            let ids = files.into_iter().flat_map(|(supplementary, file)| {
                let starts = file.map(units::unit_starts).into_iter().flatten();
                starts.map(move |start| UnitId {
                    supplementary,
                    start,
                })
            });
            ids.rev().collect()
        });
        loop {
            let known = namespaces
                .iter()
                .find_map(|&space| entries.get(&(space, name.to_owned())));
            if known.is_some() || unread.is_empty() {
                return known.copied();
            }
            let batch = unread.split_off(unread.len().saturating_sub(UNITS_PER_BATCH));
            let read = |id: UnitId| Some((id, id.visit(dwarf, top_level_types)?));
            for (id, types) in threads::filter_map(batch.into_iter().rev(), read) {
                for (key, offset) in types {
                    entries.entry(key).or_insert((id, offset));
                }
            }
        }
    }
}

fn top_level_types(unit: Unit) -> Option<Vec<((Namespace, String), UnitOffset)>> {
    let mut tree = unit.entries_tree(None).ok()?;
    let (mut children, mut types) = (tree.root().ok()?.children(), Vec::new());
    while let Ok(Some(child)) = children.next() {
        let entry = child.entry();
        let namespace = match entry.tag() {
            gimli::DW_TAG_typedef => Namespace::Typedef,
            gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type if size(entry).is_some() => {
                Namespace::Tag
            }
            _ => continue,
        };
        types.extend(name(unit, entry).map(|name| ((namespace, name), entry.offset())));
    }
    Some(types)
}

fn name<'data>(
    unit: Unit<'_, 'data>,
    entry: &DebuggingInformationEntry<Slice<'data>>,
) -> Option<String> {
    unit.attr_string(entry.attr_value(gimli::DW_AT_name)?)
        .ok()
        .map(text)
}

fn size(entry: &DebuggingInformationEntry<Slice>) -> Option<u64> {
    entry.attr_value(gimli::DW_AT_byte_size)?.udata_value()
}

/// Reads a `DW_AT_data_member_location`. A union's members have none. DWARF 2 writes it as an
/// addition, and a virtual base class has an expression that needs the object.
pub(super) fn member_offset(
    location: Option<AttributeValue<Slice>>,
    encoding: Encoding,
) -> Option<i64> {
    match location {
        None => Some(0),
        Some(AttributeValue::Sdata(offset)) => Some(offset),
        Some(AttributeValue::Exprloc(expression)) => {
            let mut steps = expression.operations(encoding);
            match (steps.next(), steps.next()) {
                (Ok(Some(Operation::PlusConstant { value })), Ok(None)) => Some(value as i64),
                _ => None,
            }
        }
        Some(constant) => Some(constant.udata_value()? as i64),
    }
}
