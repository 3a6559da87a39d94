//! Finding the interpreter in a process, by the symbols that even a stripped one exports.

use std::ffi::CStr;
use std::sync::Arc;

use whyhang_debuginfo::address_space::{AddressSpace, SymbolScope};
use whyhang_debuginfo::binary::{Binary, role};
use whyhang_model::gap::SamplingReason;
use whyhang_model::{Gap, GapKind, ModuleId, ModuleRole};
use whyhang_recorder_abi::python::layout::{CPythonLayout, NEWEST_MINOR, OLDEST_MINOR};
use whyhang_target::memory::Memory;
use whyhang_target::process::maps::MappedFile;

pub struct Interpreter {
    pub layout: CPythonLayout,
    pub binary: Arc<Binary>,
    /// What the process adds to the binary's addresses.
    bias: u64,
    /// The addresses of `_PyRuntime` and of some types.
    pub runtime: u64,
    pub code_type: u64,
    pub dict_type: u64,
    pub str_type: u64,
    pub int_type: u64,
    /// Floats and iterators: the word after their header is their value or position.
    pub counter_types: Vec<u64>,
}

fn is_library(file: &MappedFile) -> bool {
    let name = file.name();
    name.starts_with("libpython") || name.starts_with("libpypy")
}

impl Interpreter {
    /// By the names of its files alone.
    pub fn is_likely(space: &AddressSpace) -> bool {
        let mut files = space.maps.code().map(|(_, file)| file);
        (files.next()).is_some_and(|first| role::of(&first.path) == ModuleRole::Interpreter)
            || files.any(|file| is_library(file))
    }

    /// None if there is no Python in the process.
    pub fn find(space: &AddressSpace) -> Option<Result<Self, (ModuleId, Gap)>> {
        let scope = space.scope(is_library);
        let binary = scope.binaries().find(|binary| {
            let mut marks = ["Py_GetVersion", "PyPy_GetVersion"].into_iter();
            marks.any(|name| binary.symbols().address(name).is_some())
        })?;
        let unrecognised = || {
            let reason = SamplingReason::UnsupportedPython {
                path: binary.module.path.clone(),
                oldest: OLDEST_MINOR,
                newest: NEWEST_MINOR,
            };
            Gap::new(GapKind::Symbols, reason)
        };
        Some(
            Self::recognise(binary, &scope, &space.memory)
                .ok_or_else(|| (binary.id, unrecognised())),
        )
    }

    /// A C string of the interpreter's own, which a core leaves out.
    pub fn constant(&self, address: u64) -> Option<String> {
        let bytes = self.binary.elf.bytes_at(address.wrapping_sub(self.bias));
        Some(
            CStr::from_bytes_until_nul(bytes)
                .ok()?
                .to_string_lossy()
                .into_owned(),
        )
    }

    fn recognise(binary: &Arc<Binary>, scope: &SymbolScope, memory: &impl Memory) -> Option<Self> {
        let minor = match scope.symbol("Py_Version") {
            Some(address) => {
                // A core leaves out what is read-only.
                let in_file = || {
                    let at = binary.symbols().address("Py_Version")?;
                    binary.elf.bytes_at(at).first_chunk().copied()
                };
                CPythonLayout::minor_of(in_file().or_else(|| memory.array(address))?)?
            }
            // Each of these came with that release.
            None if scope.symbol("Py_NewRef").is_some() => 10,
            None => scope.symbol("PyCMethod_New").map(|_| 9)?,
        };
        // Up to 3.12, a build that traces references has larger objects.
        (minor > 12 || scope.symbol("_Py_ForgetReference").is_none()).then_some(())?;
        let runtime = scope.symbol("_PyRuntime")?;
        let counters = ["Float", "RangeIter", "ListIter", "TupleIter", "Enum"];
        let counters = counters.map(|name| scope.symbol(&format!("Py{name}_Type")));
        Some(Self {
            layout: CPythonLayout::of(minor, |word| {
                memory.word(runtime.checked_add(8 * word as u64)?)
            })?,
            binary: Arc::clone(binary),
            bias: (scope.symbol("Py_GetVersion")?)
                .wrapping_sub(binary.symbols().address("Py_GetVersion")?),
            runtime,
            code_type: scope.symbol("PyCode_Type")?,
            dict_type: scope.symbol("PyDict_Type")?,
            str_type: scope.symbol("PyUnicode_Type")?,
            int_type: scope.symbol("PyLong_Type")?,
            counter_types: counters.into_iter().flatten().collect(),
        })
    }
}

#[cfg(test)]
impl Interpreter {
    /// A 3.9 whose runtime is at address zero.
    pub fn of_test() -> Self {
        let catalog = whyhang_debuginfo::binary::Catalog::default();
        Self {
            layout: CPythonLayout::of(OLDEST_MINOR, |_| None).unwrap(),
            binary: catalog.adopt(Default::default(), Default::default()),
            bias: 0,
            runtime: 0,
            code_type: 1,
            dict_type: 2,
            str_type: 3,
            int_type: 4,
            counter_types: Vec::new(),
        }
    }
}
