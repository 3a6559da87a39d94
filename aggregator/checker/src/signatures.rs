//! Type signatures, which are compared without being expanded.
//!
//! A sequence of basic types has a polynomial digest, from which those of its repetitions and its
//! prefixes follow in logarithmic time. Digests that differ prove that the sequences do.

use std::cell::RefCell;

use foldhash::HashMap;
use whyhang_model::check::{self, DifferentElement, TypeMismatch};

use crate::budget::Budget;
use crate::table::Table;

pub type TypeId = u32;
/// A count of a type.
pub type DataId = u32;

pub const UNKNOWN_DATA: DataId = u32::MAX;

const MODULUS: u64 = (1 << 61) - 1;
const BASE: u64 = 0x0b5a_d4ec_eda1_ce2b;
/// For all descents into nested types together.
const MAX_STEPS: u64 = 50_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Digest {
    elements: u64,
    bytes: u64,
    value: u64,
    /// `BASE` to the power of `elements`.
    shift: u64,
}

impl Digest {
    const EMPTY: Self = Self {
        elements: 0,
        bytes: 0,
        value: 0,
        shift: 1,
    };

    fn then(self, next: Self) -> Option<Self> {
        let product = |a: u64, b: u64| (u128::from(a) * u128::from(b) % u128::from(MODULUS)) as u64;
        Some(Self {
            elements: self.elements.checked_add(next.elements)?,
            bytes: self.bytes.checked_add(next.bytes)?,
            value: (product(self.value, next.shift) + next.value) % MODULUS,
            shift: product(self.shift, next.shift),
        })
    }

    fn times(self, count: u64) -> Option<Self> {
        let mut bits = (0..u64::BITS - count.leading_zeros()).rev();
        bits.try_fold(Self::EMPTY, |all, bit| match count >> bit & 1 {
            0 => all.then(all),
            _ => all.then(all)?.then(self),
        })
    }
}

struct Type {
    digest: Digest,
    /// Of a predefined type.
    name: Option<String>,
    /// Each with the digest of those before it. None is empty.
    parts: Vec<(Digest, TypeId)>,
    has_packed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rule {
    /// A message may be shorter than its receive.
    Prefix,
    Equal,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agreement {
    Agrees,
    Unknown,
    DiffersInLength,
    /// With the basic types that were sent and expected.
    DiffersAt(u64, [TypeId; 2]),
}

pub struct Signatures {
    types: Vec<Type>,
    by_name: HashMap<String, TypeId>,
    by_digest: HashMap<Digest, TypeId>,
    data: Table<(u64, TypeId)>,
    compared: RefCell<HashMap<(DataId, DataId, Rule), Agreement>>,
    budget: Budget,
}

impl Default for Signatures {
    fn default() -> Self {
        let mut signatures = Self {
            types: Vec::new(),
            by_name: HashMap::default(),
            by_digest: HashMap::default(),
            data: Table::default(),
            compared: RefCell::default(),
            budget: Budget::new(MAX_STEPS),
        };
        signatures.derived([]);
        signatures
    }
}

impl Signatures {
    const EMPTY_TYPE: TypeId = 0;

    /// None for a type without a standard name, such as one of `MPI_Type_create_f90_real`.
    pub fn basic(&mut self, name: &str, size: u64) -> Option<TypeId> {
        // The standard gives these two names each.
        let name = match name {
            "MPI_LONG_LONG_INT" => "MPI_LONG_LONG",
            "MPI_C_COMPLEX" => "MPI_C_FLOAT_COMPLEX",
            "MPI_LB" | "MPI_UB" => return Some(Self::EMPTY_TYPE),
            _ => name,
        };
        let is_word = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        if !name.starts_with("MPI") || name.len() > 64 || !name.bytes().all(is_word) {
            return None;
        }
        Some(*self.by_name.entry(name.to_owned()).or_insert_with(|| {
            let id = self.types.len() as TypeId;
            let digest = Digest {
                elements: 1,
                bytes: size,
                value: id.into(),
                shift: BASE,
            };
            self.types.push(Type {
                digest,
                name: Some(name.to_owned()),
                parts: Vec::new(),
                has_packed: name == "MPI_PACKED",
            });
            id
        }))
    }

    /// None if a part is unknown, or the whole has 2⁶⁴ bytes.
    pub fn derived(
        &mut self,
        given: impl IntoIterator<Item = (u64, Option<TypeId>)>,
    ) -> Option<TypeId> {
        let (mut digest, mut parts, mut has_packed) = (Digest::EMPTY, Vec::new(), false);
        for (count, id) in given.into_iter().filter(|&(count, _)| count > 0) {
            let part = &self.types[id? as usize];
            if part.digest.elements > 0 {
                parts.push((digest, id?));
                digest = digest.then(part.digest.times(count)?)?;
                has_packed |= part.has_packed;
            }
        }
        Some(*self.by_digest.entry(digest).or_insert_with(|| {
            self.types.push(Type {
                digest,
                name: None,
                parts,
                has_packed,
            });
            self.types.len() as TypeId - 1
        }))
    }

    pub fn data(&mut self, count: u64, datatype: Option<TypeId>) -> DataId {
        match datatype.or((count == 0).then_some(Self::EMPTY_TYPE)) {
            Some(datatype) => self.data.add((count, datatype)),
            None => UNKNOWN_DATA,
        }
    }

    /// Whether it is known to have an element.
    pub fn has_elements(&self, data: DataId) -> bool {
        data != UNKNOWN_DATA && self.elements(data) > 0
    }

    fn elements(&self, data: DataId) -> u64 {
        let (count, id) = self.data[data];
        count.saturating_mul(self.types[id as usize].digest.elements)
    }

    #[inline]
    pub fn compare(&self, sent: DataId, expected: DataId, rule: Rule) -> Agreement {
        if sent == UNKNOWN_DATA || expected == UNKNOWN_DATA {
            return Agreement::Unknown;
        }
        let ((count, id), (room, other)) = (self.data[sent], self.data[expected]);
        if id == other && (count == room || count < room && rule == Rule::Prefix) {
            return Agreement::Agrees;
        }
        let compare = || self.compare_digests(sent, expected, rule);
        *(self.compared.borrow_mut().entry((sent, expected, rule)))
            .or_insert_with(|| compare().unwrap_or(Agreement::Unknown))
    }

    fn compare_digests(&self, sent: DataId, expected: DataId, rule: Rule) -> Option<Agreement> {
        let ((count, sent), (room, expected)) = (self.data[sent], self.data[expected]);
        let types = [sent, expected].map(|id| &self.types[id as usize]);
        let (one, other) = (types[0].digest.times(count)?, types[1].digest.times(room)?);
        let by_length = |length: u64, room: u64, rule| match length > room {
            false if rule == Rule::Prefix || length == room => Agreement::Agrees,
            _ => Agreement::DiffersInLength,
        };
        // Packed data matches any type, and its size may be an upper bound from `MPI_Pack_size`.
        if types[0].has_packed != types[1].has_packed || types[0].has_packed && sent != expected {
            return Some(match types[0].has_packed && rule == Rule::Equal {
                true => Agreement::Agrees,
                false => by_length(one.bytes, other.bytes, Rule::Prefix),
            });
        }
        let agree = |length| Some(self.prefix(sent, length)?.0 == self.prefix(expected, length)?.0);
        let (mut equal, mut unequal) = (0, one.elements.min(other.elements));
        if unequal == 0 || agree(unequal)? {
            return Some(by_length(one.elements, other.elements, rule));
        }
        while unequal - equal > 1 {
            let middle = equal.midpoint(unequal);
            *(if agree(middle)? {
                &mut equal
            } else {
                &mut unequal
            }) = middle;
        }
        let next = [self.prefix(sent, equal)?.1, self.prefix(expected, equal)?.1];
        Some(Agreement::DiffersAt(equal, next))
    }

    /// The digest of the first elements of a type that repeats, and the basic type after them.
    fn prefix(&self, mut id: TypeId, mut length: u64) -> Option<(Digest, TypeId)> {
        let mut digest = Digest::EMPTY;
        while self.budget.spend(8) {
            let whole = &self.types[id as usize];
            let repeats = length.checked_div(whole.digest.elements)?;
            digest = digest.then(whole.digest.times(repeats)?)?;
            length %= whole.digest.elements;
            let after = (whole.parts).partition_point(|(before, _)| before.elements <= length);
            let Some(&(before, part)) = whole.parts[..after].last() else {
                return Some((digest, id));
            };
            (digest, length, id) = (digest.then(before)?, length - before.elements, part);
        }
        None
    }

    /// The facts of a comparison that found a difference, with the sender first.
    pub fn mismatch(&self, [sent, expected]: [DataId; 2], found: Agreement) -> TypeMismatch {
        let name = |id: TypeId| self.types[id as usize].name.clone();
        let data = |data: DataId, is_sent| check::Data {
            is_sent,
            count: self.data[data].0,
            datatype: name(self.data[data].1),
            elements: self.elements(data),
        };
        let element = match found {
            Agreement::DiffersAt(index, [first, second]) => Some(DifferentElement {
                index,
                first: name(first).unwrap_or_default(),
                second: name(second).unwrap_or_default(),
            }),
            _ => None,
        };
        TypeMismatch {
            is_collective: false,
            first: data(sent, true),
            second: data(expected, false),
            element,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn digests_agree_with_expanded_signatures(
            definitions in vec(vec((0..3u64, 0..9usize), 0..4), 4),
            [(count, sent), (room, expected)] in [(0..4u64, 0..6usize), (0..4u64, 0..6usize)],
            rule in prop_oneof![Just(0), Just(1)],
        ) {
            let mut signatures = Signatures::default();
            let basic = ["MPI_INT", "MPI_FLOAT"].map(|name| signatures.basic(name, 4).unwrap());
            let mut types = Vec::from(basic.map(|id| (id, vec![id])));
            for parts in definitions {
                let parts = parts.iter().map(|&(count, at)| (count, &types[at % types.len()]));
                let id = signatures.derived(parts.clone().map(|(count, it)| (count, Some(it.0))));
                let expanded = parts.flat_map(|(count, it)| it.1.repeat(count as usize)).collect();
                types.push((id.unwrap(), expanded));
            }
            let rule = [Rule::Prefix, Rule::Equal][rule];
            let one = types[sent].1.repeat(count as usize);
            let other = types[expected].1.repeat(room as usize);
            let truth = match one.iter().zip(&other).position(|(a, b)| a != b) {
                Some(at) => Agreement::DiffersAt(at as u64, [one[at], other[at]]),
                None if one.len() == other.len() => Agreement::Agrees,
                None if one.len() < other.len() && rule == Rule::Prefix => Agreement::Agrees,
                None => Agreement::DiffersInLength,
            };
            let sent = signatures.data(count, Some(types[sent].0));
            let expected = signatures.data(room, Some(types[expected].0));
            prop_assert_eq!(signatures.compare(sent, expected, rule), truth);
        }
    }

    #[test]
    fn finds_the_one_wrong_element_among_a_thousand_billion() {
        let mut signatures = Signatures::default();
        let [int, float] = ["MPI_INT", "MPI_FLOAT"].map(|name| signatures.basic(name, 4));
        let pair = signatures.derived([(1, int), (1, float)]);
        let nearly = signatures.derived([(499_999_999_999, pair), (2, int)]);
        let (sent, expected) = (
            signatures.data(500_000_000_000, pair),
            signatures.data(1, nearly),
        );
        assert_eq!(
            signatures.compare(sent, expected, Rule::Prefix),
            Agreement::DiffersAt(999_999_999_999, [float.unwrap(), int.unwrap()])
        );
    }
}
