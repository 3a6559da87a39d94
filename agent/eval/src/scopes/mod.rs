//! The blocks around an address, and the variables that they declare.

pub mod binary;
pub mod lookup;

use std::sync::{Arc, OnceLock};

use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_debuginfo::dwarf::Die;

use self::binary::IndexedBinary;
use self::lookup::{LookupKind, ResolvedName};
use crate::memo::Memo;
use crate::types::language::Language;

/// Expression templates inline about a hundred levels deep.
const MAX_NESTING: usize = 1024;

pub struct FunctionScope {
    /// The function whose frame this is.
    pub physical: Die,
    /// That one, or one that is inlined into it.
    pub function: Die,
    /// Innermost first, and ending with `function`.
    pub blocks: Vec<Block>,
    pub language: Language,
    pub found: Memo<(String, LookupKind), Option<ResolvedName>>,
    call_sites: OnceLock<Vec<(u64, Die)>>,
}

pub struct Block {
    /// Also those that only the original of an inlined or cloned block has.
    pub children: Vec<Die>,
}

impl FunctionScope {
    pub fn at(place: &BinaryAddress, inlined_below: usize) -> Option<Arc<Self>> {
        let binary = IndexedBinary::of(&place.binary);
        binary.scopes.get((place.offset, inlined_below), || {
            let tree = binary.entries().tree_at(place.offset)?;
            Self::new(tree.function_at(place.offset)?, place.offset, inlined_below).map(Arc::new)
        })
    }

    /// The scope of each function at `place`, from the innermost inlined one outwards.
    pub fn all_at(place: &BinaryAddress) -> impl Iterator<Item = Arc<Self>> {
        (0..).map_while(|inlined_below| Self::at(place, inlined_below))
    }

    fn new(physical: Die, address: u64, inlined_below: usize) -> Option<Self> {
        let inner = |outer: &Die| block_at(*outer, address, 0);
        let chain = std::iter::successors(Some(physical), inner).take(MAX_NESTING);
        let chain = Vec::from_iter(chain);
        let innermost_first = Vec::from_iter(chain.into_iter().rev());
        let mut functions =
            innermost_first.split_inclusive(|d| d.tag != gimli::DW_TAG_lexical_block);
        let blocks = functions.nth(inlined_below)?;
        let function = *blocks.last()?;
        Some(Self {
            physical,
            function,
            blocks: blocks.iter().map(|&block| Block::of(block)).collect(),
            language: (Language::of(function).or(Language::of(physical))).unwrap_or(Language::C),
            found: Memo::default(),
            call_sites: OnceLock::new(),
        })
    }

    /// Parameters and local variables, innermost first.
    pub fn variables(&self) -> impl Iterator<Item = Die> {
        let children = self.blocks.iter().flat_map(|block| &block.children);
        children.copied().filter(|&die| is_variable(die))
    }

    /// The calls that the frame's function makes, by their return addresses.
    pub fn call_sites(&self) -> &[(u64, Die)] {
        self.call_sites.get_or_init(|| {
            let with_address = |site: Die| {
                let address = site.address(gimli::DW_AT_call_return_pc);
                Some((address.or(site.address(gimli::DW_AT_low_pc))?, site))
            };
            call_sites(self.physical).filter_map(with_address).collect()
        })
    }
}

pub fn call_sites(function: Die) -> impl Iterator<Item = Die> {
    let all = function.descendants();
    all.filter(|die| {
        matches!(
            die.tag,
            gimli::DW_TAG_call_site | gimli::DW_TAG_GNU_call_site
        )
    })
}

pub fn is_variable(die: Die) -> bool {
    matches!(
        die.tag,
        gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter | gimli::DW_TAG_constant
    )
}

/// A block without addresses is a part of the one around it.
fn is_transparent(die: Die) -> bool {
    die.tag == gimli::DW_TAG_lexical_block
        && die.own(gimli::DW_AT_low_pc).is_none()
        && die.own(gimli::DW_AT_ranges).is_none()
}

fn block_at(outer: Die, address: u64, depth: usize) -> Option<Die> {
    outer.children().find_map(|child| match child.tag {
        _ if is_transparent(child) && depth < Block::MAX_DEPTH => {
            block_at(child, address, depth + 1)
        }
        gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine => {
            let mut ranges = child.ranges().into_iter();
            (ranges.any(|range| (range.begin..range.end).contains(&address))).then_some(child)
        }
        _ => None,
    })
}

impl Block {
    const MAX_DEPTH: usize = 16;

    pub fn of(block: Die) -> Self {
        let mut children = Vec::new();
        Self::gather(block, true, 0, &mut children);
        let origin = block.own(gimli::DW_AT_abstract_origin);
        if let Some(origin) = origin.and_then(|origin| block.tree.follow(origin)) {
            let mut inherited = Vec::new();
            Self::gather(origin, false, 0, &mut inherited);
            let copied = Vec::from_iter(children.iter().flat_map(|die| die.origins()));
            children.extend(inherited.into_iter().filter(|die| !copied.contains(die)));
        }
        Self { children }
    }

    fn gather(block: Die, has_code: bool, depth: usize, all: &mut Vec<Die>) {
        for child in block.children() {
            let is_open = match child.tag {
                gimli::DW_TAG_common_block | gimli::DW_TAG_GNU_formal_parameter_pack => true,
                // The renamings of a `use` statement lie inside it.
                gimli::DW_TAG_enumeration_type | gimli::DW_TAG_imported_module => {
                    all.push(child);
                    true
                }
                _ => has_code && is_transparent(child),
            };
            match is_open && depth < Self::MAX_DEPTH {
                true => Self::gather(child, has_code, depth + 1, all),
                false => all.push(child),
            }
        }
    }
}
