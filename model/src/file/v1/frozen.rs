//! Declaring a type of format 1 together with its conversion to the live type.

use std::collections::BTreeMap;

use serde::Deserialize;

pub trait Migrate {
    type Live;

    fn migrate(self) -> Self::Live;
}

/// `Old => Live { field: Type, ...; new_field = value }`. Each field keeps its name.
macro_rules! frozen_structs {
    ($($name:ident => $live:ty {
        $($field:ident: $type:ty),* $(,)? $(; $new:ident = $value:expr)*
    })*) => {$(
        #[derive(serde::Deserialize)]
        pub struct $name { $($field: $type),* }

        impl Migrate for $name {
            type Live = $live;

            // A few fields are stored in another form than they are read in.
            #[allow(clippy::useless_conversion)]
            fn migrate(self) -> $live {
                Self::Live { $($field: Into::into(self.$field.migrate()),)* $($new: $value),* }
            }
        }
    )*};
}

/// `Old => Live { Unit, Tuple(name: Type), Struct { field: Type, ...; new_field = value } }`.
macro_rules! frozen_enums {
    ($($name:ident => $live:ty {$(
        $variant:ident
        $(($inner:ident: $inner_type:ty))?
        $({ $($field:ident: $type:ty),* $(; $new:ident = $value:expr)* })?
    ),* $(,)?})*) => {$(
        #[derive(serde::Deserialize)]
        pub enum $name { $($variant $(($inner_type))? $({ $($field: $type),* })?),* }

        impl Migrate for $name {
            type Live = $live;

            fn migrate(self) -> $live {
                type Live = $live;
                match self {$(
                    Self::$variant $(($inner))? $({ $($field),* })? => Live::$variant
                        $(($inner.migrate()))?
                        $({ $($field: $field.migrate(),)* $($new: $value),* })?
                ),*}
            }
        }
    )*};
}

/// `Old(Type) => Live = function;`, for a type that wraps one value.
macro_rules! frozen_wrappers {
    ($($name:ident($type:ty) => $live:ty = $make:expr;)*) => {$(
        #[derive(serde::Deserialize)]
        pub struct $name($type);

        impl Migrate for $name {
            type Live = $live;

            fn migrate(self) -> $live {
                ($make)(self.0.migrate())
            }
        }
    )*};
}

pub(super) use frozen_enums;
pub(super) use frozen_structs;
pub(super) use frozen_wrappers;

macro_rules! unchanged {
    ($($type:ty),*) => {$(
        impl Migrate for $type {
            type Live = Self;

            fn migrate(self) -> Self {
                self
            }
        }
    )*};
}

unchanged!(
    bool,
    u8,
    u32,
    u64,
    i32,
    [u8; 8],
    String,
    std::time::Duration
);

/// Postcard writes a map as the list of its entries.
#[derive(Deserialize)]
pub struct Map<K, V>(Vec<(K, V)>);

impl<K: Migrate<Live: Ord>, V: Migrate> Migrate for Map<K, V> {
    type Live = BTreeMap<K::Live, V::Live>;

    fn migrate(self) -> Self::Live {
        self.0.into_iter().map(Migrate::migrate).collect()
    }
}

impl<T: Migrate> Migrate for Vec<T> {
    type Live = Vec<T::Live>;

    fn migrate(self) -> Self::Live {
        self.into_iter().map(T::migrate).collect()
    }
}

impl<T: Migrate> Migrate for Option<T> {
    type Live = Option<T::Live>;

    fn migrate(self) -> Self::Live {
        self.map(T::migrate)
    }
}

impl<T: Migrate> Migrate for Box<T> {
    type Live = Box<T::Live>;

    fn migrate(self) -> Self::Live {
        Box::new((*self).migrate())
    }
}

impl<A: Migrate, B: Migrate> Migrate for (A, B) {
    type Live = (A::Live, B::Live);

    fn migrate(self) -> Self::Live {
        (self.0.migrate(), self.1.migrate())
    }
}
