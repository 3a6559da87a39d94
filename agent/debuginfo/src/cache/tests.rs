//! Each lookup opens its files afresh, as a new agent would.

use std::cell::OnceCell;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;

use super::CachedLayouts;
use crate::dwarf::DebugInfo;
use crate::elf::{Elf, FileLocation, SymbolTable, debug_files};

const COMPRESS: &str = "objcopy --compress-debug-sections=zlib";
const CACHED: bool = true;
const READ: bool = false;

struct Library(TempDir);

impl Library {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn must(&self, script: &str) {
        let mut shell = Command::new("sh");
        let output = shell.args(["-ec", script]).current_dir(&self.0).output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    }

    /// As `new.so`, with the function `first` at `line` and `second` below it.
    fn build(&self, line: usize, flags: &str) {
        // So that compression is worth it.
        let fields = String::from_iter((0..line + 50).map(|it| format!("int field_{it};")));
        let source = format!(
            "struct state {{ {fields} }} state;{}int first(void) {{ return 1; }}\n\
             int second(void) {{ return 2; }}\n",
            "\n".repeat(line - 1)
        );
        fs::write(self.path("lib.c"), source).unwrap();
        self.must(&format!(
            "cc -g -fPIC {flags} -c lib.c && cc -shared {flags} -o new.so lib.o"
        ));
    }

    fn open(&self, name: &str) -> Arc<Elf> {
        Arc::new(Elf::open(&self.path(name)).unwrap().0)
    }

    /// The line of a function of `lib.so`, whether DWARF names it, and whether the cache had that.
    fn look_up(&self, function: &str) -> (Option<u32>, bool, bool) {
        let (elf, mut site) = (self.open("lib.so"), FileLocation::default());
        site.path = self.path("lib.so");
        let file = debug_files::separate(&elf, &site).unwrap_or(Arc::clone(&elf));
        let shared = debug_files::supplementary(&file, &site);
        let files = Vec::from_iter([&file].into_iter().chain(&shared));
        let address = SymbolTable::new(&elf, &file).address(function).unwrap();
        let info = OnceCell::new();
        let load = || info.get_or_init(|| DebugInfo::of_files(&file, shared.as_ref(), &site));
        let found = super::frames(Some(&self.path("cache")), &files, &[address], load);
        let frame = found.get(&address).and_then(|frames| frames.first());
        let line = frame.and_then(|it| Some(it.source.as_ref()?.line));
        let is_named = frame.is_some_and(|it| it.name.plain.as_deref() == Some(function));
        (line, is_named, info.get().is_none())
    }

    fn line(&self, function: &str) -> (Option<u32>, bool) {
        let (line, _, was_cached) = self.look_up(function);
        (line, was_cached)
    }
}

#[test]
fn addresses_add_up_and_a_damaged_cache_is_made_again() {
    let library = Library::new();
    library.build(3, "");
    library.must(&format!("{COMPRESS} new.so lib.so"));
    assert_eq!(library.look_up("first"), (Some(3), true, READ));
    assert_eq!(library.line("second"), (Some(4), READ));
    assert_eq!(library.line("state"), (None, READ));
    assert_eq!(library.look_up("first"), (Some(3), true, CACHED));
    assert_eq!(library.line("second"), (Some(4), CACHED));
    assert_eq!(library.line("state"), (None, CACHED));
    library.must("sed -i s/lib.c/lie.c/ cache/*");
    assert_eq!(library.line("first"), (Some(3), READ));
    assert_eq!(library.line("first"), (Some(3), CACHED));
    library.must("rm -r cache && touch cache");
    assert_eq!(library.line("first"), (Some(3), READ));
}

#[test]
fn a_library_that_is_rebuilt_in_place_gets_its_new_lines_whatever_its_build_id_and_time() {
    for id in ["sha1", "none", "0x0123456789abcdef"] {
        let library = Library::new();
        for line in [3, 4] {
            library.build(line, &format!("-Wl,--build-id={id}"));
            library.must(&format!(
                "{COMPRESS} new.so && cat new.so >lib.so && touch -d @1 lib.so"
            ));
            assert_eq!(library.line("first"), (Some(line as u32), READ), "{id}");
            assert_eq!(library.line("first"), (Some(line as u32), CACHED), "{id}");
        }
    }
}

#[test]
fn a_debug_file_counts_only_while_it_is_installed() {
    let library = Library::new();
    library.build(3, "");
    library.must(&format!(
        "{COMPRESS} --only-keep-debug new.so lib.debug
         objcopy --strip-debug --add-gnu-debuglink=lib.debug new.so lib.so && mv lib.debug away"
    ));
    assert_eq!(library.line("first"), (None, READ));
    library.must("mv away lib.debug");
    assert_eq!(library.line("first"), (Some(3), READ));
    assert_eq!(library.line("first"), (Some(3), CACHED));
    library.must("rm lib.debug");
    assert_eq!(library.line("first"), (None, READ));
}

#[test]
fn so_does_the_file_that_debug_files_share() {
    let library = Library::new();
    library.build(3, "");
    library.must(&format!(
        "cp new.so twin.so && dwz -m shared -M shared new.so twin.so && {COMPRESS} new.so lib.so"
    ));
    assert_eq!(library.look_up("second"), (Some(4), true, READ));
    library.must("mv shared away");
    assert_eq!(library.look_up("second"), (Some(4), false, READ));
    library.must("mv away shared");
    assert!(library.look_up("second").1);
}

#[test]
fn split_and_uncompressed_debug_information_is_not_cached() {
    let library = Library::new();
    library.build(3, "-gz=none");
    library.must("cp new.so lib.so");
    assert_eq!(library.line("first"), (Some(3), READ));
    library.build(3, "-gsplit-dwarf");
    // A skeleton alone is too small to be compressed.
    library.must(&format!(
        "cc -g -fPIC -Dfirst=a -Dsecond=b -Dstate=c -c -o whole.o lib.c
         cc -shared -o new.so lib.o whole.o && {COMPRESS} new.so lib.so"
    ));
    let file = library.open("lib.so");
    assert!(crate::dwarf::stored_sections(&file).any(|it| it.is_compressed));
    assert_eq!(library.look_up("first"), (Some(3), true, READ));
    assert!(!library.path("cache").exists());
}

#[test]
fn layouts_are_kept_for_the_file_that_they_came_from() {
    let library = Library::new();
    let size = || {
        let mut types = CachedLayouts::new(Some(&library.path("cache")), &library.open("new.so"));
        assert!(types.layout("other").is_none());
        let found = (types.layout("state").unwrap(), types.has_read_its_file());
        types.save();
        (found.0.size, !found.1)
    };
    for line in [3, 4] {
        library.build(line, "");
        let expected = 4 * (line as u64 + 50);
        assert_eq!([size(), size()], [(expected, READ), (expected, CACHED)]);
    }
}
