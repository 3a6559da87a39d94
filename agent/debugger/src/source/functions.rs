//! From a function's name, as users write it, to its first statements in one binary.

use std::sync::Arc;

use whyhang_debuginfo::binary::{Binary, BinaryAddress};
use whyhang_debuginfo::dwarf::FunctionName;
use whyhang_debuginfo::dwarf::breakpoints::BreakpointAddress;
use whyhang_debuginfo::{demangle, symbols};

use super::{code_at, is_programs};

pub fn function_targets(binary: &Arc<Binary>, wanted: &str) -> Vec<BreakpointAddress> {
    let last = without_arguments(wanted);
    let last = last.rsplit("::").next().unwrap_or_default();
    let is_meant = |name: &FunctionName| {
        let language = name.language.and_then(|language| language.static_string());
        let any_case = language.is_some_and(|language| language.contains("Fortran"));
        let could_be = |plain: &String| without_arguments(plain).eq_ignore_ascii_case(last);
        name.linkage.as_deref() == Some(wanted)
            || (name.plain.as_ref().is_some_and(could_be)
                && symbols::source_name(name, None).is_some_and(|it| names(&it, wanted, any_case)))
    };
    let mut addresses = match is_programs(binary.module.role) {
        true => binary.debug_info().function_targets(is_meant),
        false => Vec::new(),
    };
    let symbols = binary.symbols();
    // The optimiser's parts of a function are reached only through its beginning.
    let is_part = |name: &[u8]| {
        ([".cold", ".part."].iter())
            .any(|mark| memchr::memmem::find(name, mark.as_bytes()).is_some())
    };
    addresses.retain(|address| {
        let symbol = symbols
            .function(address.offset)
            .filter(|it| is_part(it.name));
        symbol.is_none_or(|it| first_statement(binary, it.start).offset != address.offset)
    });
    if addresses.is_empty() {
        let (lower, is_fortran) = (last.to_ascii_lowercase(), symbols.is_fortran());
        let similar = symbols.functions_with(last);
        let similar = similar.chain(symbols.functions_with(&lower).filter(|_| is_fortran));
        let meant = similar.filter(|function| {
            let symbol = String::from_utf8_lossy(function.name);
            let readable = || demangle::readable(&symbol, is_fortran);
            !is_part(function.name) && (symbol == wanted || names(&readable(), wanted, is_fortran))
        });
        addresses.extend(meant.map(|function| first_statement(binary, function.start)));
    }
    addresses.sort_by_key(|address| (address.offset, std::cmp::Reverse(address.hidden)));
    addresses.dedup_by_key(|address| address.offset);
    addresses
}

/// The first statement of the function that starts at `start`.
pub fn first_statement(binary: &Arc<Binary>, start: u64) -> BreakpointAddress {
    let binary = Arc::clone(binary);
    let first = code_at(&BinaryAddress {
        binary,
        offset: start,
    })
    .and_then(|code| {
        let offset = code.after_prologue(&code.scopes[code.scopes_at(start).next()?]);
        Some((offset, code.functions_at(offset).len().saturating_sub(1)))
    });
    let (offset, hidden) = first.unwrap_or((start, 0));
    BreakpointAddress {
        offset,
        hidden,
        source: None,
    }
}

/// Whether `wanted` is the function's name, with any of its outer scopes left out.
fn names(function: &str, wanted: &str, any_case: bool) -> bool {
    let is_generic = !wanted.contains('<');
    let plain = |name: &str| {
        let name = match is_generic {
            true => without_arguments(name),
            false => name.to_owned(),
        };
        let name = format!("::{}", name.replace(' ', "").trim_start_matches("::"));
        if any_case { name.to_lowercase() } else { name }
    };
    plain(function).ends_with(&plain(wanted))
}

/// Drops template arguments and parameter lists.
pub fn without_arguments(name: &str) -> String {
    let (name, operator) = name.split_at(name.find("operator").unwrap_or(name.len()));
    let mut depth = 0usize;
    let outside = name.chars().filter(|character| {
        let was_outside = depth == 0;
        match character {
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        was_outside && depth == 0
    });
    outside.chain(operator.chars()).collect()
}

#[cfg(test)]
mod tests {
    use super::names;

    #[test]
    fn outer_scopes_and_template_arguments_may_be_left_out() {
        let function = "mesh::Grid<std::pair<int, int> >::swap";
        for wanted in [
            "swap",
            "Grid::swap",
            "swap(int)",
            "Grid<std::pair<int,int>>::swap",
        ] {
            assert!(names(function, wanted, false), "{wanted}");
        }
        for wanted in ["wap", "mesh::swap", "Swap", "Grid<int>::swap"] {
            assert!(!names(function, wanted, false), "{wanted}");
        }
        assert!(names("halo::swap", "HALO::Swap", true));
        assert!(names("Grid::operator()", "operator()", false));
    }
}
