//! What has been learnt of one binary, for all ranks: its scopes, globals and data symbols.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use object::LittleEndian as Le;
use object::elf::{self, Sym64};
use object::read::elf::{SectionHeader, Sym};
use whyhang_debuginfo::binary::Binary;
use whyhang_debuginfo::dwarf::{Die, DieIndex};
use whyhang_debuginfo::elf::Elf;
use whyhang_model::ModuleRole;
use whyhang_target::sync::lock;

use super::FunctionScope;
use super::lookup::LookupKind;
use crate::memo::Memo;

pub struct IndexedBinary {
    pub file: Arc<Binary>,
    /// By address and by the number of inlined functions that are left out.
    pub scopes: Memo<(u64, usize), Option<Arc<FunctionScope>>>,

    pub globals: Memo<(String, LookupKind), Vec<Die>>,
    pub calls_itself: Memo<Die, bool>,
    mentions: Memo<String, bool>,
    entries: OnceLock<&'static DieIndex>,
    data: OnceLock<DataSymbols>,
}

#[derive(Clone, Copy)]
pub struct Symbol {
    pub name: &'static [u8],
    pub value: u64,
    pub size: u64,
    pub is_global: bool,
    pub is_thread_local: bool,
}

struct DataSymbols {
    /// Sorted, with globals before others at one address.
    by_address: Vec<Symbol>,
    by_name: HashMap<&'static [u8], Symbol>,
}

/// By the address of the binary, which each entry keeps alive.
static BINARIES: LazyLock<Mutex<HashMap<usize, &'static IndexedBinary>>> =
    LazyLock::new(Mutex::default);
/// Those whose entries are loaded, by the address of their debug information.
static OWNERS: LazyLock<Mutex<HashMap<usize, &'static IndexedBinary>>> =
    LazyLock::new(Mutex::default);

impl IndexedBinary {
    pub fn of(binary: &Arc<Binary>) -> &'static Self {
        let new = || {
            &*Box::leak(Box::new(Self {
                file: Arc::clone(binary),
                scopes: Memo::default(),

                globals: Memo::default(),
                calls_itself: Memo::default(),
                mentions: Memo::default(),
                entries: OnceLock::new(),
                data: OnceLock::new(),
            }))
        };
        let key = Arc::as_ptr(binary).addr();
        lock(&BINARIES).entry(key).or_insert_with(new)
    }

    /// The binary whose `entries` led to `die`.
    pub fn around(die: Die) -> &'static Self {
        lock(&OWNERS)[&std::ptr::from_ref(die.tree.entries.info).addr()]
    }

    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }

    pub fn is_programs(&self) -> bool {
        self.file.module.role == ModuleRole::Program
    }

    /// Unpacks the debug information.
    pub fn entries(&'static self) -> &'static DieIndex {
        self.entries.get_or_init(|| {
            let info = self.file.debug_info();
            lock(&OWNERS).insert(std::ptr::from_ref(info).addr(), self);
            DieIndex::load(info)
        })
    }

    /// A variable by the name that the linker knows.
    pub fn symbol(&'static self, name: &str) -> Option<Symbol> {
        self.data().by_name.get(name.as_bytes()).copied()
    }

    /// The offset of a `static` thread-local variable of the source file with this last name.
    /// None if two such files have one.
    pub fn private_thread_local(&self, file: &str, name: &str) -> Option<u64> {
        let (symbols, strings) = symbol_table(self.file.debug_file(), ".symtab")?;
        let is_called = |symbol: &Sym64<Le>, name: &str| {
            let tail = strings.get(symbol.st_name(Le) as usize..);
            let rest = tail.and_then(|tail| tail.strip_prefix(name.as_bytes()));
            rest.is_some_and(|rest| rest.first() == Some(&0))
        };
        let mut is_in_file = false;
        let mut found = symbols.iter().take_while(|it| it.is_local()).filter(|it| {
            if it.st_type() == elf::STT_FILE {
                is_in_file = is_called(it, file);
            }
            is_in_file && it.st_type() == elf::STT_TLS && is_called(it, name)
        });
        let first = found.next()?.st_value(Le);
        found.next().is_none().then_some(first)
    }

    /// The variable that holds a link-time address.
    pub fn symbol_around(&'static self, address: u64) -> Option<Symbol> {
        let all = &self.data().by_address;
        let start = all[..all.partition_point(|s| s.value <= address)]
            .last()?
            .value;
        let aliases = all[all.partition_point(|s| s.value < start)..].iter();
        (aliases.take_while(|s| s.value == start).copied()).find(|s| address - start < s.size)
    }

    /// Whether it exports a variable that the source may call `name`, in some scope.
    pub fn mentions(&'static self, name: &str) -> bool {
        self.mentions.get(name.to_owned(), || {
            let mangled = format!("{}{name}", name.len());
            let in_module = format!("_MOD_{}", name.to_ascii_lowercase());
            let mangled = memchr::memmem::Finder::new(&mangled);
            let mut exported = self.data().by_name.values().filter(|s| s.is_global);
            exported.any(|Symbol { name: own, .. }| {
                *own == name.as_bytes()
                    || own.ends_with(in_module.as_bytes())
                    || (own.starts_with(b"_ZN") && mangled.find(own).is_some())
            })
        })
    }

    fn data(&'static self) -> &'static DataSymbols {
        self.data.get_or_init(|| {
            let (elf, debug_file) = (&*self.file.elf, &**self.file.debug_file());
            let tables = [(debug_file, ".symtab"), (elf, ".symtab"), (elf, ".dynsym")];
            let table = tables
                .into_iter()
                .find_map(|(elf, name)| symbol_table(elf, name));
            let (symbols, strings) = table.unwrap_or_default();
            let data = symbols.iter().filter(|symbol| {
                matches!(symbol.st_type(), elf::STT_OBJECT | elf::STT_TLS)
                    && !symbol.is_undefined(Le)
            });
            let mut all = Vec::from_iter(data.filter_map(|symbol| {
                let tail = strings.get(symbol.st_name(Le) as usize..)?;
                Some(Symbol {
                    name: &tail[..memchr::memchr2(0, b'@', tail)?],
                    value: symbol.st_value(Le),
                    size: symbol.st_size(Le),
                    is_global: !symbol.is_local(),
                    is_thread_local: symbol.st_type() == elf::STT_TLS,
                })
            }));
            // Globals follow locals in a table, and so win here.
            let by_name = all.iter().map(|symbol| (symbol.name, *symbol)).collect();
            all.retain(|symbol| !symbol.is_thread_local);
            all.sort_by_key(|symbol| (symbol.value, !symbol.is_global, symbol.name.len()));
            DataSymbols {
                by_address: all,
                by_name,
            }
        })
    }
}

/// A symbol table with its strings.
pub fn symbol_table<'a>(elf: &'a Elf, name: &str) -> Option<(&'a [Sym64<Le>], &'a [u8])> {
    let section = elf.section(name)?;
    let strings = elf.file_range(elf.section_at(section.sh_link(Le))?)?;
    let symbols = object::pod::slice_from_all_bytes(elf.section_bytes(name)?).ok()?;
    Some((symbols, &elf.bytes()[strings]))
}
