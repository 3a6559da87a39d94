//! What the numbers of `CUDBGException_t` mean.

pub const UNKNOWN: u32 = u32::MAX;

pub fn in_words(exception: u32) -> String {
    let words = match exception {
        4 => "illegal instruction",
        5 => "address out of range",
        6 => "misaligned address",
        7 => "invalid address space",
        8 => "invalid program counter",
        9 => "hardware stack overflow",
        10 | 14 => "illegal address",
        12 => "failed assertion",
        17 => "cluster address out of range",
        18 => "cluster's target block not present",
        19 => "overwritten stack canary",
        20 => "illegal access to tensor memory",
        21 => "leak of tensor memory",
        22 => "call that requires a newer driver",
        23 => "misaligned program counter",
        24 => "program counter overflow",
        25 => "misaligned register",
        26 => "illegal instruction encoding",
        27 => "illegal instruction parameter",
        28 => "register out of range",
        29 => "illegal constant address",
        30 => "MMU fault",
        31 => "barrier arrival mismatch",
        32 => "poisoned shared memory",
        33 => "API stack error",
        34 => "block not present",
        35 => "stack overflow",
        UNKNOWN => "unknown exception",
        _ => return format!("CUDA exception {exception}"),
    };
    words.to_owned()
}
