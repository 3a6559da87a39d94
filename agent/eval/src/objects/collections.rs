//! libstdc++'s containers whose elements do not lie in a row: maps, sets, lists and the like.

use whyhang_model::debug::{Absence, EvalError};

use super::{Object, ObjectReader};
use crate::error::Result;
use crate::locations::Location;
use crate::types::containers::{CollectionKind, first_argument, template_arguments};
use crate::types::records::Record;
use crate::types::{Type, TypeKind};

/// How many nodes one walk follows.
pub const MAX_NODES: u64 = 1 << 20;
/// A red-black tree of 2^63 nodes is no deeper.
const MAX_TREE_DEPTH: usize = 128;
const MAX_TUPLE_LENGTH: usize = 256;
const DEQUE_BLOCK_BYTES: u64 = 512;
const CORRUPT: EvalError = EvalError::Absent(Absence::Corrupt);

/// The offsets of a tree node's links, and their end.
const PARENT: u64 = 8;
const LEFT: u64 = 16;
const RIGHT: u64 = 24;
const TREE_LINKS: u64 = 32;

pub struct Collection {
    pub kind: CollectionKind,
    /// The name of the template, such as `unordered_map`.
    pub template: &'static str,
    pub length: u64,
    /// Of a map.
    key: Option<Type>,
    value: Type,
    storage: Storage,
    frame: Option<usize>,
}

enum Storage {
    /// From its leftmost node on.
    Tree(u64),
    /// Nodes that begin with a pointer to the next, and have so many bytes of links.
    Chain {
        first: u64,
        links: u64,
    },
    /// A table of blocks, and how many elements of the first are unused.
    Blocks {
        table: u64,
        skipped: u64,
    },
    Inline(Vec<Object>),
}

pub struct Entry {
    pub key: Option<Object>,
    pub value: Object,
}

impl Collection {
    pub fn has_keys(&self) -> bool {
        self.key.is_some()
    }
}

impl ObjectReader<'_> {
    /// None for other types, and for layouts that are not known.
    pub fn collection(&self, whole: &Object) -> Result<Option<Collection>> {
        let TypeKind::Record(record) = whole.ty.kind() else {
            return Ok(None);
        };
        let Some((kind, template)) = CollectionKind::of(record.die) else {
            return Ok(None);
        };
        whole.present()?;
        let mut arguments = template_arguments(record).map(|ty| self.complete(&ty));
        let key = template.ends_with("map").then(|| arguments.next());
        let value = match kind {
            CollectionKind::Tuple | CollectionKind::Variant => Some(TypeKind::Void.into()),
            _ => arguments.next(),
        };
        let Some(value) = value.filter(|it| it.size() > 0) else {
            return Ok(None);
        };
        let Some((length, storage)) = self.storage(whole, record, kind, &value).transpose()? else {
            return Ok(None);
        };
        if length.saturating_mul(value.size()) > self.state.space.architecture().user_space_end() {
            return Err(CORRUPT);
        }
        Ok(Some(Collection {
            kind,
            template,
            length,
            key: key.flatten(),
            value,
            storage,
            frame: whole.frame,
        }))
    }

    /// With the length.
    fn storage(
        &self,
        whole: &Object,
        record: &Record,
        kind: CollectionKind,
        value: &Type,
    ) -> Option<Result<(u64, Storage)>> {
        let member = |name| self.inner_member(whole, &[name]);
        let word = |object: &Object, offset: u64| self.word_of(object, offset as i64);
        let inline = |all: Vec<Object>| (all.len() as u64, Storage::Inline(all));
        let chain = |head: &Object, links, length: Result<u64>| {
            let first = word(head, 0)?;
            Ok((length?, Storage::Chain { first, links }))
        };
        Some(match kind {
            CollectionKind::Tree => {
                let (header, count) = (member("_M_header")?, member("_M_node_count")?);
                word(&count, 0).and_then(|count| Ok((count, Storage::Tree(word(&header, LEFT)?))))
            }
            CollectionKind::Hashed => {
                let length = word(&member("_M_element_count")?, 0);
                chain(&member("_M_before_begin")?, 8, length)
            }
            CollectionKind::List => chain(&member("_M_node")?, 16, word(&member("_M_size")?, 0)),
            CollectionKind::ForwardList => {
                let head = member("_M_head")?;
                let length = word(&head, 0).and_then(|first| self.chain_length(first));
                chain(&head, 8, length)
            }
            CollectionKind::Deque => self.deque(&member("_M_start")?, &member("_M_finish")?, value),
            CollectionKind::Optional => {
                let held = member("_M_value")?;
                let is_engaged = self.whole_number(&member("_M_engaged")?);
                is_engaged.map(|it| inline(Vec::from_iter((it != 0).then_some(held))))
            }
            CollectionKind::Tuple => Ok(inline(self.tuple(whole, record)?)),
            CollectionKind::Variant => {
                let index = self.whole_number(&member("_M_index")?).ok()?;
                Ok(inline(Vec::from_iter(
                    self.alternative(member("_M_u")?, index),
                )))
            }
        })
    }

    fn chain_length(&self, mut node: u64) -> Result<u64> {
        for length in 0..=MAX_NODES {
            if node == 0 {
                return Ok(length);
            }
            node = self.state.word(node).map_err(|_| CORRUPT)?;
        }
        Err(EvalError::TooManyElements { limit: MAX_NODES })
    }

    /// An iterator holds its element, the start and the end of its block, and its place in the table.
    fn deque(&self, start: &Object, finish: &Object, value: &Type) -> Result<(u64, Storage)> {
        let place = |iterator| {
            let used = (self.word_of(iterator, 0)?).wrapping_sub(self.word_of(iterator, 8)?);
            Ok::<_, EvalError>((self.word_of(iterator, 24)?, used / value.size()))
        };
        let ((table, skipped), (last, used)) = (place(start)?, place(finish)?);
        let whole_blocks = (last.wrapping_sub(table) / 8).saturating_mul(per_block(value));
        let length = whole_blocks.saturating_add(used).checked_sub(skipped);
        Ok((length.ok_or(CORRUPT)?, Storage::Blocks { table, skipped }))
    }

    /// Each element lies in a base class `_Head_base<INDEX, ...>`.
    fn tuple(&self, whole: &Object, record: &Record) -> Option<Vec<Object>> {
        let mut all = Vec::new();
        while all.len() < MAX_TUPLE_LENGTH {
            let is_head = |ty: &Type| {
                let TypeKind::Record(base) = ty.kind() else {
                    return None;
                };
                let arguments = base.die.name()?.strip_prefix("_Head_base<")?;
                let digits = arguments.split(|it: char| !it.is_ascii_digit()).next()?;
                (digits.parse() == Ok(all.len())).then_some(())
            };
            let Some(path) = record.search(&|it| is_head(&it.ty).is_some(), &|it| it.is_base)
            else {
                break;
            };
            let head = self.along(whole, &path).ok()?;
            all.push(self.inner_member(&head, &["_M_head_impl"]).unwrap_or(head));
        }
        (!all.is_empty()).then_some(all)
    }

    /// None for a variant that has lost its value.
    fn alternative(&self, mut union: Object, index: i128) -> Option<Object> {
        for _ in 0..index.min(MAX_TUPLE_LENGTH as i128) {
            union = self.field(union, "_M_rest").ok()?;
        }
        let first = self.field(union, "_M_first").ok()?;
        let TypeKind::Record(holder) = first.ty.kind() else {
            return None;
        };
        Some(self.object(first_argument(holder)?, first.location.clone(), first.frame))
    }

    fn successor(&self, mut node: u64) -> Result<u64> {
        let link = |node: u64, which| self.state.word(node.wrapping_add(which));
        let is_descending = link(node, RIGHT)? != 0;
        if is_descending {
            node = link(node, RIGHT)?;
        }
        for _ in 0..MAX_TREE_DEPTH {
            let next = link(node, if is_descending { LEFT } else { PARENT })?;
            match is_descending {
                true if next == 0 => return Ok(node),
                false if link(next, RIGHT)? != node => return Ok(next),
                _ => node = next,
            }
        }
        Err(CORRUPT)
    }

    /// In the container's own order. An error ends them.
    pub fn entries<'b>(&'b self, all: &'b Collection) -> impl Iterator<Item = Result<Entry>> + 'b {
        let (key_size, value_alignment) = (all.key.as_ref().map(Type::size), all.value.alignment());
        let alignment = value_alignment.max(all.key.as_ref().map_or(1, Type::alignment));
        let value_offset =
            key_size.map_or(0, |it| it.min(1 << 32).next_multiple_of(value_alignment));
        let (mut node, mut has_failed) = (0, false);
        let mut entry = move |index: u64| {
            let address = match all.storage {
                Storage::Inline(ref values) => {
                    let (key, value) = (None, values[index as usize].clone());
                    return Ok(Entry { key, value });
                }
                Storage::Blocks { table, skipped } => {
                    let (at, each) = (index.wrapping_add(skipped), per_block(&all.value));
                    let block = table.wrapping_add((at / each).wrapping_mul(8));
                    (self.state.word(block)?).wrapping_add(at % each * all.value.size())
                }
                Storage::Tree(first) => {
                    node = if index == 0 {
                        first
                    } else {
                        self.successor(node)?
                    };
                    node.wrapping_add(TREE_LINKS.next_multiple_of(alignment))
                }
                Storage::Chain { first, links } => {
                    node = if index == 0 {
                        first
                    } else {
                        self.state.word(node)?
                    };
                    node.wrapping_add(links.next_multiple_of(alignment))
                }
            };
            self.state.memory(address, 1)?;
            let at = |ty: &Type, offset| {
                let location = Location::Memory(address.wrapping_add(offset));
                self.object(ty.clone(), location, all.frame)
            };
            Ok(Entry {
                key: all.key.as_ref().map(|ty| at(ty, 0)),
                value: at(&all.value, value_offset),
            })
        };
        (0..all.length).map_while(move |index| {
            let entry = match index {
                _ if has_failed => return None,
                MAX_NODES => Err(EvalError::TooManyElements { limit: MAX_NODES }),
                _ => entry(index).map_err(|_: EvalError| CORRUPT),
            };
            has_failed = entry.is_err();
            Some(entry)
        })
    }

    /// By its place in that order.
    pub fn nth_entry(&self, all: &Collection, index: i128) -> Result<Entry> {
        if let TypeKind::Array(bounds) = Type::character().array(0, all.length).kind() {
            bounds.check(index)?;
        }
        let upto = self.entries(all).take(index as usize + 1);
        upto.last().unwrap_or(Err(CORRUPT))
    }
}

fn per_block(value: &Type) -> u64 {
    (DEQUE_BLOCK_BYTES / value.size()).max(1)
}
