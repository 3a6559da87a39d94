//! Makes values of any type through its `Deserialize`, and lists the fields and variants it meets.
//!
//! Each enum takes its variants in turn, so enough values have them all. `serde-reflection` would
//! have to be told of each nested enum, and would miss the one that somebody forgets to name.

use std::any::type_name;
use std::collections::{BTreeMap, BTreeSet};

use serde::de::value::{Error, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Visitor};

/// Options and lists are empty below this depth, so that a recursive type ends.
const MAX_DEPTH: usize = 20;

#[derive(Default)]
pub struct Sampler {
    /// A line for each field and variant, with its type.
    pub schema: BTreeSet<String>,
    /// All numbers are below this, and no two sets of ranks overlap.
    pub counter: u32,
    /// For each enum, how often it was met and how many variants it has.
    turns: BTreeMap<&'static str, (usize, usize)>,
    new_lines: Vec<String>,
    /// The type of the field or variant that is being made.
    shape: String,
    depth: usize,
}

impl Sampler {
    /// Values that together have every variant.
    pub fn samples<T: DeserializeOwned>(&mut self) -> Vec<T> {
        let mut samples = Vec::new();
        loop {
            (self.new_lines, self.shape, self.depth) = Default::default();
            let counter = self.counter;
            // An enum without variants has no value.
            let sample = T::deserialize(&mut *self);
            let sample = sample.inspect_err(|error| assert_eq!(error.to_string(), "no variants"));
            match sample {
                Ok(sample)
                    if self
                        .new_lines
                        .iter()
                        .any(|line| !self.schema.contains(line)) =>
                {
                    self.schema.extend(self.new_lines.drain(..));
                    samples.push(sample);
                }
                _ => self.counter = counter,
            }
            if self.turns.values().all(|&(met, count)| met >= 3 * count) {
                return samples;
            }
        }
    }

    fn number(&mut self, shape: &str) -> u32 {
        self.shape += shape;
        self.counter += 1;
        self.counter - 1
    }

    /// Notes what `make` makes as a line of its own.
    fn line<T>(&mut self, name: String, make: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::take(&mut self.shape);
        self.depth += 1;
        let value = make(self);
        self.depth -= 1;
        let shape = std::mem::replace(&mut self.shape, outer);
        if !shape.contains('?') {
            self.new_lines.push(format!("{name}: {shape}"));
        }
        value
    }

    fn within<T>(&mut self, [open, close]: [&str; 2], make: impl FnOnce(&mut Self) -> T) -> T {
        self.shape += open;
        let value = make(self);
        self.shape += close;
        value
    }

    /// How many items an option, list or map gets.
    fn length(&mut self) -> usize {
        if self.depth < MAX_DEPTH {
            return 1;
        }
        self.shape += "?";
        0
    }

    fn items(&mut self, count: usize) -> Items<'_> {
        Items(self, 0..count)
    }
}

macro_rules! numbers {
    ($($method:ident $visit:ident $type:ty,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.number(stringify!($type)) as $type)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Sampler {
    type Error = Error;

    numbers! {
        deserialize_u8 visit_u8 u8, deserialize_i8 visit_i8 i8,
        deserialize_u16 visit_u16 u16, deserialize_i16 visit_i16 i16,
        deserialize_u32 visit_u32 u32, deserialize_i32 visit_i32 i32,
        deserialize_u64 visit_u64 u64, deserialize_i64 visit_i64 i64,
        deserialize_u128 visit_u128 u128, deserialize_i128 visit_i128 i128,
        deserialize_f32 visit_f32 f32, deserialize_f64 visit_f64 f64,
    }

    serde::forward_to_deserialize_any!(identifier ignored_any);

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        panic!("postcard cannot read {}", type_name::<V::Value>())
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.number("bool").wrapping_mul(0x9e37_79b9) >> 31 == 1)
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_char(char::from(self.number("char") as u8))
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(&self.number("string").to_string())
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    /// These bytes are also a set of one rank, and a rank with its pid.
    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bytes(&postcard::to_stdvec(&vec![(self.number("bytes"), 0u32)]).unwrap())
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.within(["(", ")"], |_| visitor.visit_unit())
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.length() {
            0 => visitor.visit_none(),
            _ => self.within(["option<", ">"], |this| visitor.visit_some(this)),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let length = self.length();
        self.within(["[", "]"], |this| visitor.visit_seq(this.items(length)))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let length = self.length();
        self.within(["{", "}"], |this| visitor.visit_map(this.items(length)))
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.within(["(", ")"], |this| visitor.visit_seq(this.items(length)))
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.within(["(", ")"], |_| visitor.visit_unit())
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.shape += name;
        visitor.visit_map(Fields(self, name, fields))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.shape += name;
        let turn = self.turns.entry(type_name::<V::Value>());
        let (met, count) = turn.or_insert((0, variants.len()));
        let index = met.checked_rem(*count);
        *met += 1;
        let variant = variants[index.ok_or(<Error as de::Error>::custom("no variants"))?];
        let path = format!("{name}::{variant}");
        self.line(path.clone(), |this| {
            visitor.visit_enum(Variant(this, &path, variant))
        })
    }
}

struct Items<'a>(&'a mut Sampler, std::ops::Range<usize>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let item = self.1.next().map(|index| {
            self.0.shape += if index > 0 { ", " } else { "" };
            seed.deserialize(&mut *self.0)
        });
        item.transpose()
    }
}

impl<'de> de::MapAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.0.within([": ", ""], |this| seed.deserialize(this))
    }
}

/// The name of a struct, and the fields that are yet to come.
struct Fields<'a>(&'a mut Sampler, &'a str, &'static [&'static str]);

impl<'de> de::MapAccess<'de> for Fields<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        (self
            .2
            .first()
            .map(|name| seed.deserialize(StrDeserializer::new(name))))
        .transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let field = *self.2.split_off_first().unwrap();
        self.0
            .line(format!("{}.{field}", self.1), |this| match field {
                // A stack that comes first has none before it to share frames with.
                "shared_frames" => this.within(["u8", ""], |_| {
                    seed.deserialize(de::value::U8Deserializer::new(0))
                }),
                _ => seed.deserialize(this),
            })
    }
}

/// Its path, and its own name.
struct Variant<'a>(&'a mut Sampler, &'a str, &'static str);

impl<'de> de::EnumAccess<'de> for Variant<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        Ok((seed.deserialize(StrDeserializer::new(self.2))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        self.0.within(["unit", ""], |_| Ok(()))
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.0)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        de::Deserializer::deserialize_tuple(self.0, length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.0.within(["struct", ""], |this| {
            visitor.visit_map(Fields(this, self.1, fields))
        })
    }
}
