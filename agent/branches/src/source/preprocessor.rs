//! Leaving out the preprocessor's directives, and the lines that they kept from the compiler.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

const MAX_NESTING: usize = 64;
const MAX_CONDITION_CHARS: usize = 128;

/// The lines between two directives of one `#if`.
struct Arm {
    /// The text of the `#if`, and how many arms come before this one.
    condition: (String, usize),
    lines: Range<usize>,
}

/// All other lines keep their numbers. Macros are not known, so an arm counts as compiled if one of
/// `lines_with_code` lies in it, or in another arm with the same condition.
pub fn compiled(text: &str, lines_with_code: &BTreeSet<u32>) -> String {
    let mut lines = Vec::from_iter(text.lines());
    let (mut open, mut arms, mut goes_on) = (Vec::<Arm>::new(), Vec::new(), false);
    for (index, line) in lines.iter_mut().enumerate() {
        let directive = line.trim().strip_prefix('#').map(str::trim_start);
        match directive.filter(|_| !goes_on) {
            Some(text) if text.starts_with("if") && open.len() < MAX_NESTING => open.push(Arm {
                condition: (text.chars().take(MAX_CONDITION_CHARS).collect(), 0),
                lines: index..index,
            }),
            Some(text) if text.starts_with("el") || text.starts_with("endif") => {
                if let Some(mut arm) = open.pop() {
                    open.extend(text.starts_with("el").then(|| Arm {
                        condition: (arm.condition.0.clone(), arm.condition.1 + 1),
                        lines: index..index,
                    }));
                    arm.lines.end = index;
                    arms.push(arm);
                }
            }
            _ => {}
        }
        if directive.is_some() || goes_on {
            goes_on = line.trim_end().ends_with('\\');
            // A comment that begins here may go on in the next line.
            let comment = line.rfind("/*").filter(|&at| !line[at..].contains("*/"));
            *line = if comment.is_some() && !goes_on {
                "/*"
            } else {
                ""
            };
        }
    }
    let has_code = |arm: &&Arm| {
        let mut numbers = lines_with_code.range(arm.lines.start as u32 + 1..=arm.lines.end as u32);
        numbers.next().is_some()
    };
    let compiled = HashSet::<_>::from_iter(arms.iter().filter(has_code).map(|arm| &arm.condition));
    for arm in arms.iter().filter(|arm| !compiled.contains(&arm.condition)) {
        lines[arm.lines.clone()].fill("");
    }
    lines.join("\n")
}
