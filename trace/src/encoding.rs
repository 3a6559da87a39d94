//! How values become bytes. Numbers are LEB128, and signed ones are zigzagged first.

/// Takes the bytes of a trace.
pub trait Sink {
    fn put(&mut self, byte: u8);
}

/// A value that a trace can hold. Each takes at least one byte.
pub trait Field<'a>: Copy {
    fn write(&self, sink: &mut impl Sink);
    /// Takes it from the start of `bytes`. None if they hold no such value.
    fn read(bytes: &mut &'a [u8]) -> Option<Self>;
}

impl Field<'_> for u64 {
    #[inline(always)]
    fn write(&self, sink: &mut impl Sink) {
        let mut rest = *self;
        while rest >= 0x80 {
            sink.put(rest as u8 | 0x80);
            rest >>= 7;
        }
        sink.put(rest as u8);
    }

    #[inline(always)]
    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *bytes.split_off_first()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }
}

impl Field<'_> for u32 {
    #[inline(always)]
    fn write(&self, sink: &mut impl Sink) {
        u64::from(*self).write(sink);
    }

    #[inline(always)]
    fn read(bytes: &mut &[u8]) -> Option<Self> {
        u64::read(bytes)?.try_into().ok()
    }
}

impl Field<'_> for i32 {
    #[inline(always)]
    fn write(&self, sink: &mut impl Sink) {
        ((self << 1 ^ self >> 31) as u32).write(sink);
    }

    #[inline(always)]
    fn read(bytes: &mut &[u8]) -> Option<Self> {
        u32::read(bytes).map(|folded| (folded >> 1) as i32 ^ -(folded as i32 & 1))
    }
}

impl Field<'_> for bool {
    #[inline(always)]
    fn write(&self, sink: &mut impl Sink) {
        sink.put(u8::from(*self));
    }

    #[inline(always)]
    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let byte = *bytes.split_off_first()?;
        (byte < 2).then_some(byte == 1)
    }
}

impl<'a> Field<'a> for &'a [u8] {
    fn write(&self, sink: &mut impl Sink) {
        (self.len() as u64).write(sink);
        self.iter().for_each(|&byte| sink.put(byte));
    }

    fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        let length = usize::try_from(u64::read(bytes)?).ok()?;
        bytes.split_off(..length)
    }
}

impl<'a> Field<'a> for &'a str {
    fn write(&self, sink: &mut impl Sink) {
        self.as_bytes().write(sink);
    }

    fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        core::str::from_utf8(Field::read(bytes)?).ok()
    }
}

impl<'a, T: Field<'a>> Field<'a> for Option<T> {
    #[inline(always)]
    fn write(&self, sink: &mut impl Sink) {
        self.is_some().write(sink);
        if let Some(value) = self {
            value.write(sink);
        }
    }

    #[inline(always)]
    fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        match bool::read(bytes)? {
            true => T::read(bytes).map(Some),
            false => Some(None),
        }
    }
}

/// Defines a struct that is written field by field.
macro_rules! encoded_struct {
    ($(#[$about:meta])* pub struct $name:ident $(<$life:lifetime>)? {
        $($(#[$field_about:meta])* pub $field:ident: $type:ty),* $(,)?
    }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name $(<$life>)? { $($(#[$field_about])* pub $field: $type),* }

        impl<'a> $crate::Field<'a> for $name $(<$life>)? {
            #[inline(always)]
            fn write(&self, sink: &mut impl $crate::Sink) {
                $($crate::Field::write(&self.$field, sink);)*
            }

            #[inline(always)]
            fn read(bytes: &mut &'a [u8]) -> Option<Self> {
                Some(Self { $($field: $crate::Field::read(bytes)?),* })
            }
        }
    };
}

/// Defines an enum that is written as the variant's number, from 1, and then its fields. A variant
/// with one unnamed field is given as `Variant(name: Type)`.
macro_rules! encoded_enum {
    ($(#[$about:meta])* pub enum $name:ident $(<$life:lifetime>)? {
        $($(#[$variant_about:meta])* $variant:ident
            $(($inner:ident: $inner_type:ty))?
            $({ $($(#[$field_about:meta])* $field:ident: $type:ty),* $(,)? })?
        ),* $(,)?
    }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name $(<$life>)? {
            $($(#[$variant_about])* $variant
                $(($inner_type))?
                $({ $($(#[$field_about])* $field: $type),* })?
            ),*
        }

        #[allow(non_upper_case_globals)]
        const _: () = {
            enum Number { $($variant),* }

            impl<'a> $crate::Field<'a> for $name $(<$life>)? {
                #[inline(always)]
                fn write(&self, sink: &mut impl $crate::Sink) {
                    match self {
                        $(Self::$variant $(($inner))? $({ $($field),* })? => {
                            sink.put(Number::$variant as u8 + 1);
                            $($crate::Field::write($inner, sink);)?
                            $($($crate::Field::write($field, sink);)*)?
                        })*
                    }
                }

                #[inline(always)]
                fn read(bytes: &mut &'a [u8]) -> Option<Self> {
                    struct Byte;
                    impl Byte { $(const $variant: u8 = Number::$variant as u8 + 1;)* }
                    match *bytes.split_off_first()? {
                        $(Byte::$variant => Some(Self::$variant
                            $((<$inner_type as $crate::Field>::read(bytes)?))?
                            $({ $($field: $crate::Field::read(bytes)?),* })?
                        ),)*
                        _ => None,
                    }
                }
            }
        };
    };
}

pub(crate) use encoded_enum;
pub(crate) use encoded_struct;
