//! Each way of finding a caller, and each way in which a stack ends.

use whyhang_debuginfo::unwind::StackEnd;
use whyhang_model::{MAX_FRAMES, Trust};

use crate::support::*;

#[test]
fn unwind_tables_lead_to_the_outermost_frame() {
    let stack = Folder::after(BUILD_STUCK).backtrace("inlined");
    let frames = (stack.frames.iter()).map(|f| (&*f.function, f.line.clone(), f.is_inlined));
    let expected = [
        ("main", stuck_line("@mode"), false),
        ("inlined", stuck_line("@inlined"), false),
        ("outer_inlined", stuck_line("@outer"), true),
        ("inner_inlined", stuck_line("@inner"), true),
    ];
    assert_eq!(Vec::from_iter(frames.take(4)), expected);
    assert!(stack.frames.iter().all(|frame| frame.trust == Trust::Cfi));
    assert!(stack.is_whole());
}

#[test]
fn without_eh_frame_the_next_best_evidence_is_used_and_named() {
    let folder = Folder::after(BUILD_STUCK);
    for (flags, trust) in [
        ("-g", Trust::Cfi),
        ("-fno-omit-frame-pointer", Trust::FramePointer),
        ("-fomit-frame-pointer", Trust::Scan),
    ] {
        folder.must(&format!(
            "cc -O2 -shared -fPIC -fno-asynchronous-unwind-tables {flags} -o librelay.so relay.c"
        ));
        let stack = folder.backtrace("in_library");
        let expected = ["main", "in_library", "relay", "hidden", "block"];
        assert_eq!(stack.functions(), expected, "{flags}");
        assert_eq!(stack.frame("relay").trust, trust, "{flags}");
        assert_eq!(stack.end, StackEnd::Outermost, "{flags}");
    }
}

#[test]
fn a_signal_frame_leads_to_the_instruction_that_faulted() {
    let folder = Folder::after(BUILD_STUCK);
    for mode in ["in_handler", "on_other_stack"] {
        let stack = folder.backtrace(mode);
        let expected = ["main", mode, "catch_fault", "faulting", "handler", "block"];
        assert_eq!(stack.functions(), expected);
        assert_eq!(stack.frame("faulting").line, stuck_line("@faulting"));
        assert!(stack.frame("faulting").is_interrupted);
        assert!(!stack.frame("catch_fault").is_interrupted);
        assert!(stack.is_whole());
    }
}

#[test]
fn a_frame_that_left_by_a_tail_call_is_put_back() {
    let stack = Folder::after(BUILD_STUCK).backtrace("tail_call");
    assert_eq!(
        stack.functions(),
        ["main", "tail_call", "ends_in_call", "block"]
    );
    assert_eq!(stack.frame("ends_in_call").trust, Trust::TailCall);
    assert_eq!(stack.frame("ends_in_call").line, stuck_line("@tail"));
}

#[test]
fn corrupt_and_endless_stacks_end_with_the_reason() {
    let folder = Folder::after(BUILD_STUCK);
    let corrupt = folder.backtrace("overwrite_return");
    assert_eq!(corrupt.functions(), ["overwrite_return", "block"]);
    assert_eq!(corrupt.end, StackEnd::Corrupt);

    let endless = folder.backtrace("endless");
    assert_eq!(endless.end, StackEnd::TooDeep);
    assert!((MAX_FRAMES - 4..=MAX_FRAMES).contains(&endless.frames.len()));
}
