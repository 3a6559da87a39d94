//! The source language of a debug entry.

use gimli::DwLang;
use whyhang_debuginfo::dwarf::Die;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    C,
    Cpp,
    Fortran,
}

impl Language {
    pub fn of(die: Die) -> Option<Self> {
        // Fortran 2018 and 2023; C++17, C++20, HIP and C++23.
        const NEWER: [&[u16]; 2] = [&[0x2d, 0x45], &[0x2a, 0x2b, 0x30, 0x3a]];
        let language: DwLang = die.original().language().or_else(|| die.language())?;
        let name = language.static_string().unwrap_or_default();
        Some(
            if name.contains("Fortran") || NEWER[0].contains(&language.0) {
                Self::Fortran
            } else if name.contains("plus_plus") || NEWER[1].contains(&language.0) {
                Self::Cpp
            } else {
                Self::C
            },
        )
    }
}
