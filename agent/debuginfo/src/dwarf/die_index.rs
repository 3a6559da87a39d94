//! The units of one binary, parsed as they are needed and kept for all ranks.
//!
//! A binary stays loaded until the agent ends, so what is parsed here is never freed. That lets
//! an entry be a plain copyable reference.

use std::collections::HashMap;
use std::sync::OnceLock;

use gimli::{AttributeValue, DwTag, SectionId, UnitHeader, UnitOffset, UnitType};
use rayon::prelude::*;

use super::{DebugInfo, Die, Dwarf, Slice, slice, threads};
use crate::elf::SectionData;

pub struct DieIndex {
    pub info: &'static DebugInfo,
    dwarf: &'static Dwarf<'static>,
    /// The units of the file, of the supplementary file, and of `.debug_types`.
    slots: [Vec<LazyUnit>; 3],
    signatures: OnceLock<HashMap<u64, (usize, usize, UnitOffset)>>,
    is_indexed: OnceLock<()>,
}

struct LazyUnit {
    dwarf: &'static Dwarf<'static>,
    header: UnitHeader<Slice<'static>>,
    tree: OnceLock<Option<&'static ParsedUnit>>,
}

/// One unit.
pub struct ParsedUnit {
    pub entries: &'static DieIndex,
    pub(super) dwarf: &'static Dwarf<'static>,
    pub(super) unit: gimli::Unit<Slice<'static>>,
    nodes: OnceLock<Vec<Node>>,
    /// The entries outside functions and classes, by the hash of their name. Sorted.
    names: OnceLock<Vec<(u32, u32, DwTag)>>,
    functions: OnceLock<Vec<(gimli::Range, Die)>>,
}

/// Where an entry lies in its unit's tree. The root is its own parent.
#[derive(Clone, Copy)]
pub(super) struct Node {
    pub offset: u32,
    pub tag: DwTag,
    pub parent: u32,
    /// The index that follows its last descendant.
    pub end: u32,
}

pub(super) fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

impl DieIndex {
    /// Also unpacks the sections that only variables need.
    pub fn load(info: &'static DebugInfo) -> &'static Self {
        let section = |id: SectionId| {
            let data = SectionData::load(&info.file, id.name());
            slice(leak(data.unwrap_or_default()))
        };
        // Loaded from the pool, in `named`, a package could come to wait for itself.
        info.package();
        let mut dwarf = info.dwarf();
        dwarf.debug_types = section(SectionId::DebugTypes).into();
        dwarf.locations = gimli::LocationLists::new(
            section(SectionId::DebugLoc).into(),
            section(SectionId::DebugLocLists).into(),
        );
        let dwarf = leak(dwarf);
        let slot = |dwarf, header| LazyUnit {
            dwarf,
            header,
            tree: OnceLock::new(),
        };
        let units = |dwarf: &'static Dwarf| {
            let headers = dwarf.units().map_while(Result::ok);
            Vec::from_iter(headers.map(|header| slot(dwarf, header)))
        };
        let types = dwarf.type_units().map_while(Result::ok);
        leak(Self {
            info,
            dwarf,
            slots: [
                units(dwarf),
                dwarf.sup().map(units).unwrap_or_default(),
                types.map(|header| slot(dwarf, header)).collect(),
            ],
            signatures: OnceLock::new(),
            is_indexed: OnceLock::new(),
        })
    }

    fn tree(&'static self, slot: &LazyUnit) -> Option<&'static ParsedUnit> {
        *slot.tree.get_or_init(|| {
            let unit = slot.dwarf.unit(slot.header).ok()?;
            let split = self.info.leaked_split_unit(unit.unit_ref(slot.dwarf));
            let (dwarf, mut unit) = split.unwrap_or((slot.dwarf, unit));
            unit.line_program = None;
            Some(leak(ParsedUnit {
                entries: self,
                dwarf,
                unit,
                nodes: OnceLock::new(),
                names: OnceLock::new(),
                functions: OnceLock::new(),
            }))
        })
    }

    fn tree_around(&'static self, file: usize, offset: usize) -> Option<&'static ParsedUnit> {
        let slots = &self.slots[file];
        self.tree(slots[..slots.partition_point(|slot| slot.header.offset().0 <= offset)].last()?)
    }

    /// The unit whose code holds a link-time address.
    pub fn tree_at(&'static self, address: u64) -> Option<&'static ParsedUnit> {
        let units = self.info.group_by_unit(self.dwarf, &[address]);
        self.tree_around(0, units.keys().next()?.0)
    }

    /// What all units call `name`, in any letter case, outside functions and classes.
    pub fn named(&'static self, name: &str) -> impl Iterator<Item = Die> {
        // Ranks that run on the pool's threads must not wait here for work that is queued there.
        if self.is_indexed.set(()).is_ok() {
            threads::start();
            self.slots.par_iter().flatten().for_each(|slot| {
                self.tree(slot).map(ParsedUnit::names);
            });
        }
        let trees = self.slots.iter().flatten();
        (trees.filter_map(|slot| self.tree(slot))).flat_map(move |tree| tree.named(name))
    }

    fn with_signature(&'static self, signature: u64) -> Option<Die> {
        let signatures = self.signatures.get_or_init(|| {
            let mut signatures = HashMap::new();
            for (file, slots) in self.slots.iter().enumerate() {
                for (index, slot) in slots.iter().enumerate() {
                    if let UnitType::Type {
                        type_signature,
                        type_offset,
                    } = slot.header.type_()
                    {
                        signatures.insert(type_signature.0, (file, index, type_offset));
                    }
                }
            }
            signatures
        });
        let &(file, index, offset) = signatures.get(&signature)?;
        self.tree(&self.slots[file][index])?.entry(offset)
    }
}

impl ParsedUnit {
    pub fn root(&'static self) -> Option<Die> {
        self.entry(self.unit.header.root_offset())
    }

    pub fn entry(&'static self, offset: UnitOffset) -> Option<Die> {
        let mut raw = self.unit.entries_raw(Some(offset)).ok()?;
        let tag = raw.read_abbreviation().ok()??.tag();
        Some(Die::new(self, offset.0.try_into().ok()?, tag))
    }

    /// The entry that `reference` points to, in whichever unit or file.
    pub fn follow(&'static self, reference: AttributeValue<Slice>) -> Option<Die> {
        let entries = self.entries;
        let is_supplementary = (entries.dwarf.sup()).is_some_and(|s| std::ptr::eq(s, self.dwarf));
        let (file, offset) = match reference {
            AttributeValue::UnitRef(offset) => return self.entry(offset),
            AttributeValue::DebugTypesRef(signature) => return entries.with_signature(signature.0),
            AttributeValue::DebugInfoRef(offset) => (usize::from(is_supplementary), offset),
            AttributeValue::DebugInfoRefSup(offset) => (1, offset),
            _ => return None,
        };
        let tree = match self.dwarf.file_type {
            gimli::DwarfFileType::Dwo => self,
            gimli::DwarfFileType::Main => entries.tree_around(file, offset.0)?,
        };
        tree.entry(offset.to_unit_offset(&tree.unit.header)?)
    }

    pub fn encoding(&self) -> gimli::Encoding {
        self.unit.encoding()
    }

    pub fn indexed_address(&self, index: gimli::DebugAddrIndex) -> Option<u64> {
        self.dwarf.address(&self.unit, index).ok()
    }

    /// The innermost function with code of its own at a link-time address.
    pub fn function_at(&'static self, address: u64) -> Option<Die> {
        let functions = self.functions.get_or_init(|| {
            let nodes = self.nodes().iter();
            let functions = nodes.filter(|node| node.tag == gimli::DW_TAG_subprogram);
            let functions = functions.map(|node| Die::new(self, node.offset, node.tag));
            let with_ranges = |die: Die| die.ranges().into_iter().map(move |range| (range, die));
            functions.flat_map(with_ranges).collect()
        });
        let holds = |range: &gimli::Range| (range.begin..range.end).contains(&address);
        Some(functions.iter().rfind(|(range, _)| holds(range))?.1)
    }

    /// What this unit calls `name`, in any letter case, outside functions and classes.
    pub fn named(&'static self, name: &str) -> impl Iterator<Item = Die> {
        let (names, wanted) = (self.names(), hash(name));
        let from = &names[names.partition_point(|entry| entry.0 < wanted)..];
        (from.iter().take_while(move |entry| entry.0 == wanted))
            .map(move |&(_, offset, tag)| Die::new(self, offset, tag))
            .filter(move |die| die.name().is_some_and(|own| own.eq_ignore_ascii_case(name)))
    }

    fn names(&'static self) -> &'static [(u32, u32, DwTag)] {
        self.names.get_or_init(|| {
            // Most units are searched and never looked into, so their nodes are not kept.
            let (nodes, mut names, mut index) = (self.read_nodes(), Vec::new(), 1);
            while let Some(node) = nodes.get(index) {
                let name = Die::new(self, node.offset, node.tag).name();
                names.extend(name.map(|name| (hash(name), node.offset, node.tag)));
                index = match node.tag {
                    gimli::DW_TAG_namespace
                    | gimli::DW_TAG_module
                    | gimli::DW_TAG_common_block
                    | gimli::DW_TAG_enumeration_type => index + 1,
                    _ => node.end as usize,
                };
            }
            names.sort_unstable();
            names.shrink_to_fit();
            names
        })
    }

    pub(super) fn nodes(&self) -> &[Node] {
        self.nodes.get_or_init(|| self.read_nodes())
    }

    /// What comes before a malformed entry still holds.
    fn read_nodes(&self) -> Vec<Node> {
        let (mut nodes, mut open) = (Vec::<Node>::new(), Vec::<u32>::new());
        let Ok(mut raw) = self.unit.entries_raw(None) else {
            return nodes;
        };
        while let (Ok(offset), Ok(abbreviation)) =
            (u32::try_from(raw.next_offset().0), raw.read_abbreviation())
        {
            let index = nodes.len() as u32;
            let Some(abbreviation) = abbreviation else {
                let Some(closed) = open.pop() else { break };
                nodes[closed as usize].end = index;
                continue;
            };
            if raw.skip_attributes(abbreviation.attributes()).is_err() {
                break;
            }
            nodes.push(Node {
                offset,
                tag: abbreviation.tag(),
                parent: open.last().copied().unwrap_or(0),
                end: index + 1,
            });
            if abbreviation.has_children() {
                open.push(index);
            }
        }
        for unclosed in open {
            nodes[unclosed as usize].end = nodes.len() as u32;
        }
        nodes
    }
}

fn hash(name: &str) -> u32 {
    let letters = name.bytes().map(|byte| byte.to_ascii_lowercase());
    letters.fold(5381, |hash, byte| hash.wrapping_mul(33) ^ u32::from(byte))
}
