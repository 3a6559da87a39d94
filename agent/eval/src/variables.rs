//! A frame's locals and arguments, and the value that a call has returned to it.

use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_debuginfo::dwarf::Die;
use whyhang_model::debug::EvalError;
use whyhang_model::{Value, printable};

use crate::error::Result;
use crate::formatting;
use crate::formatting::ValueStyle;
use crate::objects::ObjectReader;
use crate::state::{FrameContext, RankState};

#[derive(Clone, Copy)]
pub enum Variables {
    Locals,
    Arguments,
}

/// Those in scope, each with its name, in gdb's order.
pub fn variables(which: Variables, context: &FrameContext) -> Result<Vec<(String, Value)>> {
    let state = RankState::new(context);
    let objects = ObjectReader { state: &state };
    let listed = in_scope(which, &state)?.into_iter().map(|(name, die)| {
        let object = objects.fortran_target(objects.variable(die, state.chosen()));
        let value = formatting::value_or_error(&objects, object, None, ValueStyle::Listed, name);
        (printable(name), value)
    });
    Ok(listed.collect())
}

/// Of the locals and the arguments.
pub fn variable_names(context: &FrameContext) -> Result<Vec<String>> {
    let state = RankState::new(context);
    let mut all = in_scope(Variables::Locals, &state)?;
    all.extend(in_scope(Variables::Arguments, &state)?);
    Ok(all.into_iter().map(|(name, _)| printable(name)).collect())
}

pub(crate) fn in_scope(which: Variables, state: &RankState) -> Result<Vec<(&'static str, Die)>> {
    let scope = state.scope.as_ref().ok_or(EvalError::NoDebugInfo)?;
    let is_wanted = |die: &Die| match (which, die.tag) {
        (Variables::Arguments, tag) => tag == gimli::DW_TAG_formal_parameter,
        (Variables::Locals, gimli::DW_TAG_formal_parameter) => false,
        (Variables::Locals, _) => !die.is_declaration() && !is_from_mpi_header(*die),
    };
    let entry = |die: Die| {
        let name = die
            .name()
            .filter(|name| !name.starts_with('.') && !name.starts_with("__vla_expr"))?;
        Some((name, die))
    };
    let mut all = Vec::from_iter(scope.variables().filter(is_wanted));
    if let Variables::Arguments = which {
        // An inlined copy may list them in any order.
        let declared = Vec::from_iter(scope.function.original().children());
        let in_source = |die: &Die| {
            die.origins()
                .find_map(|o| declared.iter().position(|&d| d == o))
        };
        all.sort_by_cached_key(in_source);
    }
    Ok(all.into_iter().filter_map(entry).collect())
}

/// `mpif.h` puts hundreds of constants into each procedure that includes it.
fn is_from_mpi_header(die: Die) -> bool {
    let is_shared = || {
        die.parent()
            .is_some_and(|p| p.tag == gimli::DW_TAG_common_block)
    };
    let is_mpis = |name: &str| {
        ["mpi_", "mpix_", "ompi_"]
            .iter()
            .any(|start| name.starts_with(start))
    };
    die.name().is_some_and(is_mpis) && (die.tag == gimli::DW_TAG_constant || is_shared())
}

/// What the function at `callee` gave back. `context` is its caller's, just after the return.
/// `passed` is where it was told to put a large result, if that is known.
pub fn returned(
    callee: &BinaryAddress,
    passed: Option<u64>,
    context: &FrameContext,
) -> Option<Value> {
    let state = RankState::new(context);
    let objects = ObjectReader { state: &state };
    let result = objects.fortran_target(objects.result_of(callee, passed)?);
    Some(formatting::value_or_error(
        &objects,
        result,
        None,
        ValueStyle::Alone,
        "",
    ))
}
