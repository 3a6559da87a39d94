//! A long list of small numbers as one string of postcard bytes, so that the snapshot file spends
//! no tag on each. The items of such a list cannot gain a field.

use std::borrow::Cow;

use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

/// A list of up to this many bytes needs no allocation.
const SHORT_BYTES: usize = 32;

pub fn serialize<S: Serializer>(list: &[impl Serialize], output: S) -> Result<S::Ok, S::Error> {
    match postcard::to_slice(list, &mut [0; SHORT_BYTES]) {
        Ok(bytes) => output.serialize_bytes(bytes),
        Err(_) => {
            let room = Vec::with_capacity(size_of_val(list));
            output.serialize_bytes(&postcard::to_extend(list, room).map_err(ser::Error::custom)?)
        }
    }
}

pub fn deserialize<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    input: D,
) -> Result<Vec<T>, D::Error> {
    let bytes: Cow<[u8]> = serde_bytes::deserialize(input)?;
    postcard::from_bytes(&bytes).map_err(de::Error::custom)
}

/// Reads such a list without keeping it. `take` refuses an item by giving nothing.
pub fn for_each<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    input: D,
    mut take: impl FnMut(T) -> Option<()>,
) -> Result<(), D::Error> {
    let bytes: Cow<[u8]> = serde_bytes::deserialize(input)?;
    let mut items = postcard::Deserializer::from_bytes(&bytes);
    for _ in 0..usize::deserialize(&mut items).map_err(de::Error::custom)? {
        let item = T::deserialize(&mut items).map_err(de::Error::custom)?;
        take(item).ok_or_else(|| de::Error::custom("a number is out of range"))?;
    }
    Ok(())
}
