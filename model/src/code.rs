//! Places in a program, named so that they are equal across ranks and hosts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::MpiCall;
use crate::join::keep_greatest;

/// A digest of a binary's build-id, or of its content where it has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ModuleId(#[serde(with = "postcard::fixint::le")] pub u64);

impl ModuleId {
    /// Stands for code that belongs to no file, such as a JIT compiler's.
    pub const UNKNOWN: Self = Self(0);
}

/// An executable, a shared library, or a Python source file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Module {
    pub path: String,
    #[serde(with = "serde_bytes")]
    pub build_id: Vec<u8>,
    pub role: ModuleRole,
}

impl Module {
    pub fn name(&self) -> &str {
        file_name(&self.path)
    }
}

/// Whose code a module holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ModuleRole {
    /// The user's executable and libraries.
    Program,
    /// A library of the distribution that the program chose to use, such as HDF5.
    Library,
    /// A library that exports MPI calls.
    Mpi,
    /// The C library, language runtimes, and what MPI libraries are built on.
    Runtime,
    /// What only carries Python's calls: the interpreter, its own extensions, and mpi4py's.
    Interpreter,
}

/// An instruction, by its link-time address in a module; or a digest of a Python function and line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CodeAddress {
    pub module: ModuleId,
    pub offset: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SourceLine {
    pub path: String,
    pub line: u32,
}

impl SourceLine {
    pub fn file_name(&self) -> &str {
        file_name(&self.path)
    }

    /// Whether the line comes from a compiler's or a package's files and was only compiled into
    /// the program, as the C++ and Rust standard libraries are.
    pub fn is_borrowed(&self) -> bool {
        const PREFIXES: [&str; 4] = ["/usr/include/", "/usr/lib/", "/rustc/", "/rust/deps/"];
        const PARTS: [&str; 8] = [
            "-linux/include/",
            "/include/crt/",
            "/include/hip/",
            "/lib/clang/",
            "/include/c++/",
            "/lib/gcc/",
            "/registry/src/",
            "/rustlib/",
        ];
        PREFIXES.iter().any(|prefix| self.path.starts_with(prefix))
            || PARTS.iter().any(|part| self.path.contains(part))
    }
}

/// One function as the source has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceFrame {
    pub source: Option<SourceLine>,
    pub function: Option<String>,
}

/// What an instruction belongs to. Of two readings, the better informed one compares greater.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Location {
    pub outer: SourceFrame,
    /// The functions inlined into `outer` at this instruction, outermost first.
    pub inlined: Vec<SourceFrame>,
}

impl Location {
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = &SourceFrame> {
        std::iter::once(&self.outer).chain(&self.inlined)
    }
}

/// The meaning of every address that a snapshot mentions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Symbols {
    pub modules: BTreeMap<ModuleId, Module>,
    pub locations: BTreeMap<CodeAddress, Location>,
    /// Text of the program's own lines, so that a report needs no source files.
    pub excerpts: BTreeMap<SourceLine, String>,
    /// Where MPI calls really stand that the compiler gave the line of the construct around them.
    pub call_lines: BTreeMap<SourceLine, BTreeMap<MpiCall, SourceLine>>,
}

impl Symbols {
    pub fn role(&self, address: CodeAddress) -> ModuleRole {
        let module = self.modules.get(&address.module);
        module.map_or(ModuleRole::Program, |module| module.role)
    }

    pub fn location(&self, address: CodeAddress) -> &Location {
        static UNKNOWN: Location = Location {
            outer: SourceFrame {
                source: None,
                function: None,
            },
            inlined: Vec::new(),
        };
        self.locations.get(&address).unwrap_or(&UNKNOWN)
    }

    pub fn merge(&mut self, other: Self) {
        keep_greatest(&mut self.modules, other.modules);
        keep_greatest(&mut self.locations, other.locations);
        keep_greatest(&mut self.excerpts, other.excerpts);
        keep_greatest(&mut self.call_lines, other.call_lines);
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
