//! Integers of all widths, from bytes and from attributes.

use gimli::AttributeValue;
pub use whyhang_arrays::floats::unsigned;
use whyhang_debuginfo::dwarf::Attribute;

/// What is left of `value` in an integer of so many bits.
pub fn wrap(value: i128, bits: u64, is_signed: bool) -> i128 {
    match (128 - bits.min(128), is_signed) {
        (128, _) => 0,
        (spare, true) => value << spare >> spare,
        (spare, false) => ((value as u128) << spare >> spare) as i128,
    }
}

/// Compilers write negative numbers in the signed form only.
pub fn constant(value: Attribute) -> Option<i128> {
    match value {
        AttributeValue::Sdata(value) => Some(value.into()),
        AttributeValue::Data16(value) => Some(value as i128),
        _ => value.udata_value().map(i128::from),
    }
}
