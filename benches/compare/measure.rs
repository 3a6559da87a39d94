use std::path::Path;
use std::process::Command;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

pub const REPEATS: usize = 15;

/// Runs a command without a shell. Gives its output, and the CPU seconds of all its processes.
pub fn cpu(words: &str) -> (String, f64) {
    cpu_with(words, &[])
}

/// The same, with further variables in its environment.
pub fn cpu_with(words: &str, variables: &[(&str, &Path)]) -> (String, f64) {
    let used = || {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
        (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
    };
    let (mut split, before) = (words.split(' '), used());
    let mut command = Command::new(split.next().unwrap());
    let output = command
        .args(split)
        .env("DEBUGINFOD_URLS", "")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    assert!(output.status.success(), "{words}: {output:?}");
    (String::from_utf8(output.stdout).unwrap(), used() - before)
}

/// The median of each figure, over runs in which the rivals take turns.
pub fn medians<const N: usize>(mut run: impl FnMut() -> [f64; N]) -> [f64; N] {
    let mut runs: Vec<_> = (0..REPEATS).map(|_| run()).collect();
    std::array::from_fn(|figure| {
        runs.sort_by(|a, b| a[figure].total_cmp(&b[figure]));
        runs[REPEATS / 2][figure]
    })
}

pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
    None,
}

pub fn row(what: &str, value: f64, unit: &str, target: Goal) {
    let judge = |words: &str, bound: f64, met: bool| {
        format!("{words} {bound}: {}", if met { "met" } else { "MISSED" })
    };
    let verdict = match target {
        Goal::AtLeast(bound) => judge("at least", bound, value >= bound),
        Goal::AtMost(bound) => judge("at most", bound, value <= bound),
        Goal::None => String::new(),
    };
    println!("  {what:<52}{value:>10.2} {unit:<4} {verdict}");
}
