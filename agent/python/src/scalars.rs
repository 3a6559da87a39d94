//! Numbers and lengths: of Python's own types, and of NumPy's.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::Reading;
use whyhang_target::memory::Memory;

use super::attributes::{IS_HEAP_TYPE, IS_INT, IS_TUPLE};
use super::objects::ObjectReader;

const MAX_NAME_BYTES: usize = 32;
const DIGIT_BITS: usize = 30;
const DIGIT_MASK: u32 = (1 << DIGIT_BITS) - 1;
/// NumPy's own limit.
const MAX_DIMENSIONS: u64 = 64;

pub struct ScalarReader<'a, M> {
    pub objects: ObjectReader<'a, M>,
    pub space: &'a AddressSpace,
}

impl<M: Memory> ScalarReader<'_, M> {
    /// [`Reading::NotNull`] for an object that is neither a number nor has a length.
    pub fn read(&self, object: u64) -> Option<Reading> {
        let (objects, header) = (&self.objects, self.objects.layout.header);
        let class = objects.type_of(object)?;
        let flags = objects.flags(class)?;
        Some(match &*self.native_name(class)? {
            "NoneType" => Reading::Null,
            "bool" => Reading::Bool(self.integer(object)? != Reading::Signed(0)),
            "float" => Reading::Double(objects.word(object, header)?),
            "list"
            | "str"
            | "bytes"
            | "bytearray"
            | "dict"
            | "array.array"
            | "collections.deque"
            | "collections.OrderedDict"
            | "collections.defaultdict" => Reading::Length(objects.length(object)?),
            "set" | "frozenset" => Reading::Length(objects.word(object, header + 8)?),
            "range" => match self.integer(objects.word(object, header + 24)?)? {
                Reading::Signed(length) => Reading::Length(length.try_into().ok()?),
                _ => return None,
            },
            "numpy.ndarray" => match self.shape(object)?.first() {
                Some(&length) => Reading::Length(length),
                None => self.element(object, 0)?,
            },
            _ if flags & IS_INT != 0 => self.integer(object)?,
            _ if flags & IS_TUPLE != 0 => Reading::Length(objects.length(object)?),
            name => {
                (self.numpy_number(name, object.checked_add(header)?)).unwrap_or(Reading::NotNull)
            }
        })
    }

    /// Of a list or a tuple.
    pub fn item(&self, sequence: u64, index: i64) -> Option<u64> {
        let (objects, layout) = (&self.objects, self.objects.layout);
        let (items, offset) = match &*self.native_name(objects.type_of(sequence)?)? {
            "list" => (objects.word(sequence, layout.header + 8)?, 0),
            "tuple" => (sequence, layout.tuple_items),
            _ => return None,
        };
        let index = position(index, objects.length(sequence)?)?;
        objects.pointer(items, index.checked_mul(8)?.checked_add(offset)?)
    }

    /// None unless it is an array.
    pub fn shape(&self, array: u64) -> Option<Vec<u64>> {
        let (objects, header) = (&self.objects, self.objects.layout.header);
        (self.native_name(objects.type_of(array)?)? == "numpy.ndarray").then_some(())?;
        let count = u64::try_from(objects.int(array, header + 8)?).ok();
        let count = count.filter(|&count| count <= MAX_DIMENSIONS)?;
        objects.words(objects.word(array, header + 16)?, 0, count)
    }

    /// Of an array with at most one dimension.
    pub fn element(&self, array: u64, index: i64) -> Option<Reading> {
        let (objects, header) = (&self.objects, self.objects.layout.header);
        let offset = match self.shape(array)?[..] {
            [] => 0,
            [length] => {
                let stride = objects.word(objects.word(array, header + 24)?, 0)?;
                position(index, length)?.wrapping_mul(stride)
            }
            _ => return None,
        };
        let dtype = objects.word(array, header + 40)?;
        let [byte_order] = objects.field(dtype, header + 10)?;
        let name = self.native_name(objects.word(dtype, header)?)?;
        let address = objects.word(array, header)?.wrapping_add(offset);
        (self.numpy_number(&name, address)).filter(|_| byte_order != b'>')
    }

    fn numpy_number(&self, class: &str, address: u64) -> Option<Reading> {
        let unsigned = |bytes: u64| {
            let bytes = self.objects.exactly(address, 0, bytes)?;
            Some((bytes.iter().rev()).fold(0, |all, &byte| all << 8 | u64::from(byte)))
        };
        let name = class.strip_prefix("numpy.")?.replace("longlong", "int64");
        let (kind, bits) = name.split_at(name.find(char::is_numeric).unwrap_or(name.len()));
        let bits = bits.parse().ok().filter(|it| [8, 16, 32, 64].contains(it));
        Some(match (kind, bits) {
            ("bool" | "bool_", _) => Reading::Bool(unsigned(1)? != 0),
            ("float", Some(32)) => Reading::Single(unsigned(4)? as u32),
            ("float", Some(64)) => Reading::Double(unsigned(8)?),
            ("uint", Some(bits)) => Reading::Unsigned(unsigned(bits / 8)?),
            ("int", Some(bits)) => {
                Reading::Signed((unsigned(bits / 8)? << (64 - bits)) as i64 >> (64 - bits))
            }
            _ => return None,
        })
    }

    /// None if it needs more than 64 bits.
    fn integer(&self, object: u64) -> Option<Reading> {
        let value = self.wide_integer(object)?;
        let signed = value.try_into().map(Reading::Signed);
        signed.or(value.try_into().map(Reading::Unsigned)).ok()
    }

    /// None if it needs more than 120 bits.
    pub fn wide_integer(&self, object: u64) -> Option<i128> {
        let (objects, layout) = (&self.objects, self.objects.layout);
        let tag = objects.length(object)?;
        let (count, is_negative) = match layout.minor {
            ..12 => ((tag as i64).unsigned_abs(), (tag as i64) < 0),
            _ => (tag >> 3, tag & 3 == 2),
        };
        let digits = objects.exactly(
            object,
            layout.header + 8,
            4 * (count <= 4).then_some(count)?,
        )?;
        let digits = digits
            .as_chunks()
            .0
            .iter()
            .map(|&it| u32::from_le_bytes(it));
        let size = digits.rfold(0, |all, digit| {
            all << DIGIT_BITS | i128::from(digit & DIGIT_MASK)
        });
        Some(if is_negative { -size } else { size })
    }

    /// Empty for a class that was written in Python, which may have any name.
    pub fn native_name(&self, class: u64) -> Option<String> {
        let address = self.objects.type_name(class)?;
        let mut name = self.objects.memory.string(address, MAX_NAME_BYTES);
        // A core leaves out what is read-only.
        if name.is_empty() {
            let file = self.space.maps.find(address)?.file.as_ref()?;
            let elf = &self.space.binary(file).elf;
            let bytes = elf.bytes_at(address.wrapping_sub(self.space.bias(file, elf)?));
            let bytes = bytes[..bytes.len().min(MAX_NAME_BYTES)].split(|&it| it == 0);
            name = String::from_utf8_lossy(bytes.into_iter().next()?).into_owned();
        }
        if self.objects.flags(class)? & IS_HEAP_TYPE != 0 && !name.contains('.') {
            name.clear();
        }
        Some(name)
    }
}

/// A negative index counts from the end.
pub fn position(index: i64, length: u64) -> Option<u64> {
    let start = if index < 0 { length } else { 0 };
    start.checked_add_signed(index).filter(|&at| at < length)
}
