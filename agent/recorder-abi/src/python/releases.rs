//! The offsets in the headers of CPython 3.9 to 3.12. They are the same on x86-64 and aarch64,
//! since all come before the first `pthread_mutex_t`, whose size differs.

use crate::python::layout::{CPythonLayout, CodeLayout, FrameLayout};

pub const V3_9: CPythonLayout = CPythonLayout {
    minor: 9,
    free_threaded: false,
    header: 16,
    interpreters: 32,
    next_interpreter: 0,
    threads: 8,
    sys: 872,
    gil: 352,
    next_thread: 8,
    current_frame: 24,
    pthread: 176,
    handled: 144,
    tid: None,
    c_frames: None,
    frame: FrameLayout {
        previous: 24,
        code: 32,
        instruction: 104,
        globals: 48,
        slots: 360,
        owner: None,
        own_bytecode: None,
    },
    code: CodeLayout {
        path: 104,
        name: 112,
        first_line: 40,
        line_table: 120,
        names: 64,
        variables: 28,
        stack_size: 32,
        bytecode: 48,
    },
    tuple_items: 24,
    ascii_data: 48,
};

pub const V3_10: CPythonLayout = CPythonLayout {
    minor: 10,
    c_frames: Some((48, 8)),
    frame: FrameLayout {
        instruction: 96,
        slots: 352,
        ..V3_9.frame
    },
    ..V3_9
};

pub const V3_11: CPythonLayout = CPythonLayout {
    minor: 11,
    interpreters: 40,
    threads: 16,
    sys: 904,
    gil: 360,
    current_frame: 8,
    pthread: 152,
    handled: 120,
    tid: Some(160),
    c_frames: Some((56, 16)),
    frame: FrameLayout {
        previous: 48,
        code: 32,
        instruction: 56,
        globals: 8,
        slots: 72,
        ..V3_9.frame
    },
    code: CodeLayout {
        path: 112,
        name: 128,
        first_line: 72,
        line_table: 136,
        names: 32,
        variables: 76,
        stack_size: 68,
        bytecode: 184,
    },
    ..V3_9
};

pub const V3_12: CPythonLayout = CPythonLayout {
    minor: 12,
    threads: 72,
    sys: 352,
    gil: 384,
    current_frame: 0,
    pthread: 136,
    handled: 104,
    tid: Some(144),
    c_frames: Some((56, 8)),
    frame: FrameLayout {
        previous: 8,
        code: 0,
        globals: 24,
        owner: Some(70),
        ..V3_11.frame
    },
    code: CodeLayout {
        first_line: 68,
        variables: 72,
        stack_size: 64,
        bytecode: 192,
        ..V3_11.code
    },
    ascii_data: 40,
    ..V3_11
};
