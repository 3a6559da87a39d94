//! From a function's name, or a file and a line, to addresses.

use std::collections::BTreeMap;
use std::path::{Component, Path};
use std::sync::Arc;

use rayon::prelude::*;
use whyhang_model::SourceLine;

use super::code::{ScopeKind, UnitCode};
use super::line_table::{FileLine, LineTable};
use super::{DebugInfo, FunctionName, Unit, lines, threads, units};

/// Where a breakpoint goes in one binary.
#[derive(Clone)]
pub struct BreakpointAddress {
    pub offset: u64,
    /// How many functions are inlined there below the one that was meant.
    pub hidden: usize,
    /// The line that was meant. Optimised code has several at one address.
    pub source: Option<SourceLine>,
}

impl DebugInfo {
    /// The first statement of each copy, inlined or not, of the functions that are `wanted`.
    pub fn function_targets(
        &self,
        wanted: impl Fn(&FunctionName) -> bool + Sync,
    ) -> Vec<BreakpointAddress> {
        let has_one = |unit: Unit| {
            let scopes = self.read_scopes(unit, &LineTable::default()).0;
            scopes.iter().any(|scope| wanted(&scope.name))
        };
        let units = self.units_where(|unit| {
            (self.with_split_unit(unit, has_one)).unwrap_or_else(|| has_one(unit))
        });
        let mut targets = Vec::new();
        for code in units {
            for (index, scope) in code.scopes.iter().enumerate() {
                if scope.kind == ScopeKind::Block || !wanted(&scope.name) {
                    continue;
                }
                let offset = code.after_prologue(scope);
                let functions = code.functions_at(offset);
                let own = functions.iter().position(|&it| it == index);
                // GCC moves a function's tail into a part of the same name, which is no new call.
                let is_part = own.is_some_and(|own| {
                    own > 0 && Arc::ptr_eq(&code.scopes[functions[own - 1]].name, &scope.name)
                });
                targets.extend((!is_part).then(|| BreakpointAddress {
                    offset,
                    hidden: own.map_or(0, |own| functions.len() - 1 - own),
                    source: None,
                }));
            }
        }
        targets
    }

    /// The path of a source file that the binary was built from.
    pub fn source_path(&self, file: &str) -> Option<String> {
        let starts = units::unit_starts(&self.dwarf());
        threads::start();
        starts.into_par_iter().find_map_first(|start| {
            let paths = self.with_unit(start, lines::file_paths)?;
            paths.into_iter().flatten().find(|it| is_named(it, file))
        })
    }

    /// The line's first statement in each block and copy. A line without code stands for the next
    /// that has some.
    pub fn line_targets(&self, file: &str, number: u32) -> Vec<BreakpointAddress> {
        let units = self.units_where(|unit| {
            (lines::file_paths(unit).iter().flatten()).any(|path| is_named(path, file))
        });
        let mut statements = Vec::new();
        for code in &units {
            let rows = code.lines.rows().iter().filter(|row| row.starts_statement);
            let rows = rows.filter_map(|row| Some((code, row.address, row.line?)));
            statements.extend(rows.filter(|&(_, _, line)| {
                line.number >= number && is_named(code.lines.path(line), file)
            }));
        }
        let best = statements.iter().map(|(_, _, line)| line.number).min();
        let mut by_block = BTreeMap::new();
        for (code, address, line) in statements {
            if Some(line.number) == best
                && let Some((block, target)) = statement_target(code, address, line)
            {
                by_block.entry((Arc::as_ptr(code), block)).or_insert(target);
            }
        }
        by_block.into_values().collect()
    }

    fn units_where(&self, wanted: impl Fn(Unit) -> bool + Sync) -> Vec<Arc<UnitCode>> {
        threads::start();
        let starts = units::unit_starts(&self.dwarf()).into_par_iter();
        let starts = starts.filter(|&start| self.with_unit(start, &wanted) == Some(true));
        starts.map(|start| self.code_of(start)).collect()
    }
}

/// Also gives the block that the statement belongs to.
fn statement_target(
    code: &UnitCode,
    address: u64,
    line: FileLine,
) -> Option<(usize, BreakpointAddress)> {
    let function = &code.scopes[code.scopes_at(address).next()?];
    let offset = match function.entry == address {
        true => code.after_prologue(function),
        false => address,
    };
    let functions = code.functions_at(offset);
    // A caller's statement begins at the same address as the code that is inlined into it.
    let is_callers = |&depth: &usize| {
        let (caller, callee) = (functions[depth - 1], functions[depth]);
        let first = code.scopes[caller].name.line.unwrap_or(0);
        (code.scopes[callee].call).is_some_and(|call| {
            call.is_in_file_of(line) && (first..=call.number.into()).contains(&line.number.into())
        })
    };
    let first_hidden = (1..functions.len()).rfind(is_callers);
    let scopes = code.scopes_at(offset);
    let shown = scopes.take_while(|&index| first_hidden.is_none_or(|at| functions[at] != index));
    let target = BreakpointAddress {
        offset,
        hidden: first_hidden.map_or(0, |at| functions.len() - at),
        source: (offset == address).then(|| code.lines.source(line)),
    };
    Some((shown.last()?, target))
}

/// Whether `file` is the end of `path`, by whole names.
pub fn is_named(path: &str, file: &str) -> bool {
    if path.rsplit('/').next() != file.rsplit('/').next() {
        return false;
    }
    fn parts(path: &str) -> Vec<Component<'_>> {
        let mut parts = Vec::new();
        for part in Path::new(path).components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => drop(parts.pop()),
                name => parts.push(name),
            }
        }
        parts
    }
    parts(path).ends_with(&parts(file))
}

#[cfg(test)]
mod tests {
    use super::is_named;

    #[test]
    fn a_file_is_named_by_whole_parts_of_its_path() {
        let path = "/home/u/build/../src/solver.c";
        for file in [
            "solver.c",
            "./solver.c",
            "../src/solver.c",
            "/home/u/src/solver.c",
        ] {
            assert!(is_named(path, file), "{file}");
        }
        for file in ["olver.c", "lib/solver.c", "/src/solver.c"] {
            assert!(!is_named(path, file), "{file}");
        }
    }
}
