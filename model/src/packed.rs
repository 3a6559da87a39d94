//! Long lists of small numbers as one string of bytes, so that no encoding spends a tag on each.
//!
//! A list that is stored like this cannot gain a field.

use std::fmt;
use std::marker::PhantomData;

use postcard::ser_flavors::{Flavor, StdVec};
use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Deserializer, Serialize, Serializer, ser};

pub fn serialize<S: Serializer>(
    items: impl IntoIterator<Item = impl Serialize>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let output = StdVec::new();
    let mut packer = postcard::Serializer { output };
    for item in items {
        item.serialize(&mut packer).map_err(ser::Error::custom)?;
    }
    serializer.serialize_bytes(&packer.output.finalize().map_err(ser::Error::custom)?)
}

pub fn deserialize<'de, D: Deserializer<'de>, A: DeserializeOwned, B: DeserializeOwned>(
    deserializer: D,
) -> Result<Vec<(A, B)>, D::Error> {
    deserializer.deserialize_bytes(Pairs(PhantomData))
}

struct Pairs<T>(PhantomData<T>);

impl<T: DeserializeOwned> Visitor<'_> for Pairs<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("packed pairs of numbers")
    }

    fn visit_bytes<E: de::Error>(self, mut bytes: &[u8]) -> Result<Vec<T>, E> {
        // Only the last byte of a number has its top bit clear.
        let numbers = bytes.iter().filter(|&&byte| byte < 0x80).count();
        let mut pairs = Vec::with_capacity(numbers / 2);
        while !bytes.is_empty() {
            let (pair, rest) = postcard::take_from_bytes(bytes).map_err(E::custom)?;
            pairs.push(pair);
            bytes = rest;
        }
        Ok(pairs)
    }
}
