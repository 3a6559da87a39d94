//! libFuzzer on the parser that `WHYHANG_FUZZ` names. `scripts/fuzz` builds and runs it.
#![no_main]

#[path = "../fast/parsers/targets.rs"]
mod targets;

use std::sync::LazyLock;

static PARSER: LazyLock<targets::Parser> = LazyLock::new(|| {
    let wanted = std::env::var("WHYHANG_FUZZ").expect("WHYHANG_FUZZ names a parser");
    let found = targets::PARSERS.iter().find(|(name, _)| *name == wanted);
    found.expect("there is such a parser").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    PARSER(input);
});
