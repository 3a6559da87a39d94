//! Finding the right names and lines, wherever the build has put them.

use whyhang_model::gap::BinaryReason;

use crate::support::*;

const INLINED: [&str; 5] = ["main", "inlined", "outer_inlined", "inner_inlined", "block"];
const SPLIT_OFF: &str = "objcopy --only-keep-debug app app.debug && strip app";
const LINK: &str = "objcopy --add-gnu-debuglink=app.debug app";

fn built(flags: &str, script: &str) -> Folder {
    Folder::after(&format!("{BUILD_STUCK} {flags} && {script}"))
}

#[track_caller]
fn assert_lines_after(flags: &str, script: &str) {
    let stack = built(flags, script).backtrace("inlined");
    assert_eq!(stack.functions(), INLINED, "{flags}; {script}");
    let line = &stack.frame("inner_inlined").line;
    assert_eq!(*line, stuck_line("@inner"), "{flags}; {script}");
    assert!(stack.is_whole(), "{flags}; {script}");
}

#[test]
fn compressed_debug_information_is_read() {
    for method in ["zlib", "zlib-gnu", "zstd"] {
        assert_lines_after(
            "",
            &format!("objcopy --compress-debug-sections={method} app"),
        );
    }
}

#[test]
fn separate_debug_files_are_found() {
    assert_lines_after("", &format!("{SPLIT_OFF} && {LINK}"));
    let hidden = "mkdir .debug && mv app.debug .debug";
    assert_lines_after(
        "-Wl,--build-id=none",
        &format!("{SPLIT_OFF} && {LINK} && {hidden}"),
    );
    assert_lines_after(
        "",
        "cp app twin && dwz -m common.debug -M common.debug app twin",
    );
}

#[test]
fn split_dwarf_is_found() {
    assert_lines_after("-gsplit-dwarf", "ls *.dwo");
    assert_lines_after(
        "-gsplit-dwarf -gdwarf-4",
        "llvm-dwp -e app -o app.dwp && rm *.dwo",
    );
}

#[test]
fn other_compilers_versions_and_link_modes_are_read() {
    for flags in [
        "-flto",
        "-no-pie -gdwarf-3",
        "-gdwarf-4",
        "-gdwarf-5",
        "-O0",
    ] {
        assert_lines_after(flags, "true");
    }
    assert_lines_after("", "clang -O2 -g -rdynamic -o app stuck.c -ldl");
}

#[test]
fn a_debug_file_of_another_build_is_not_used() {
    let other = "cc -O1 -g -o app.debug stuck.c -ldl";
    let folder = built("", &format!("{SPLIT_OFF} && {LINK} && {other}"));
    let stack = folder.backtrace("inlined");
    assert_eq!(stack.functions(), ["main", "inlined", "block"]);
    assert!(stack.frames.iter().all(|frame| frame.line.is_none()));
    let path = folder.path("app").display().to_string();
    assert_eq!(stack.gaps, [BinaryReason::NoLineInfo { path }.gap()]);
}

#[test]
fn symbols_packed_into_a_stripped_binary_name_its_functions() {
    let library = "cc -O2 -shared -fPIC -o librelay.so relay.c";
    let strip = "objcopy --only-keep-debug librelay.so symbols && strip librelay.so";
    let folder = built("", &format!("{library} && {strip}"));
    let stripped = folder.backtrace("in_library");
    assert_eq!(
        stripped.functions(),
        ["main", "in_library", "relay", "??", "block"]
    );

    folder.must("xz symbols && objcopy --add-section .gnu_debugdata=symbols.xz librelay.so");
    let packed = folder.backtrace("in_library");
    assert_eq!(
        packed.functions(),
        ["main", "in_library", "relay", "hidden", "block"]
    );
}
