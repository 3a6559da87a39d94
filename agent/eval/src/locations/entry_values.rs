//! What a parameter held when its function was entered, from what the caller says it passed.

use gimli::{Operation, Register, UnitOffset};
use whyhang_debuginfo::dwarf::Die;
use whyhang_model::Trust;

use super::dwarf_expression::{Bytecode, DwarfEvaluator, code};
use crate::arch;
use crate::error::{OPTIMIZED_OUT, Result};
use crate::scopes::binary::IndexedBinary;
use crate::scopes::lookup::LookupKind;
use crate::scopes::{FunctionScope, call_sites};
use crate::types::names::qualified;

const MAX_TAIL_CALLEES: usize = 64;

impl DwarfEvaluator<'_> {
    /// The bits of a register or of what it pointed to, and the type that they are wanted in.
    pub fn entry_value(self, inner: Bytecode) -> Result<(u64, UnitOffset)> {
        let mut operations = inner.operations(self.die.tree.encoding());
        let mut next = || operations.next().ok().flatten();
        let value = [gimli::DW_AT_call_value, gimli::DW_AT_GNU_call_site_value];
        let data = [
            gimli::DW_AT_call_data_value,
            gimli::DW_AT_GNU_call_site_data_value,
        ];
        let (register, base_type, names) = match (next(), next()) {
            (Some(Operation::Register { register }), None) => (register, UnitOffset(0), value),
            (
                Some(Operation::RegisterOffset {
                    register,
                    offset: 0,
                    base_type,
                }),
                then,
            ) => match then {
                None => (register, base_type, value),
                Some(Operation::Deref { base_type, .. }) => (register, base_type, data),
                Some(_) => return Err(OPTIMIZED_OUT),
            },
            _ => return Err(OPTIMIZED_OUT),
        };
        let bits = self.passed(names, |passed| register_of(passed) == Some(register))?;
        Ok((bits, base_type))
    }

    /// For a parameter that the optimiser took out of the call.
    pub fn passed_for(self, parameter: Die) -> Result<u64> {
        let names = [gimli::DW_AT_call_value, gimli::DW_AT_GNU_call_site_value];
        self.passed(names, |passed| {
            let meant = passed.reference(gimli::DW_AT_call_parameter);
            meant.unwrap_or(passed).original() == parameter.original()
        })
    }

    fn passed(self, names: [gimli::DwAt; 2], is_wanted: impl Fn(Die) -> bool) -> Result<u64> {
        let site = self.call_site().ok_or(OPTIMIZED_OUT)?;
        let die = site.die.children().find(|&die| is_wanted(die));
        let passed = DwarfEvaluator {
            die: die.ok_or(OPTIMIZED_OUT)?,
            ..site
        };
        passed
            .bits(names[0])
            .or_else(|_| passed.bits(names[1]))
            .map_err(|_| OPTIMIZED_OUT)
    }

    /// The call that made this frame, if it is sure that no unseen jump came between.
    fn call_site(self) -> Option<Self> {
        let (state, above) = (self.state, Some(self.frame? + 1));
        let (own, caller) = (state.place(self.frame)?, state.place(above)?);
        let function = FunctionScope::at(own, 0)?.physical;
        let reach = match state.frame(above)?.trust {
            Trust::TailCall => arch::max_jump_bytes(state.space.architecture()),
            _ => 1,
        };
        let after = caller.offset + 1..=caller.offset + reach;
        let scope = FunctionScope::at(caller, 0)?;
        let &(_, site) = scope
            .call_sites()
            .iter()
            .find(|(at, _)| after.contains(at))?;
        let site = DwarfEvaluator::new(state, site, above, self.read_integer);
        let is_ours = match callee(site.die) {
            Some(callee) => is_same(callee, function),
            None => {
                let address = (site.bits(gimli::DW_AT_call_target))
                    .or_else(|_| site.bits(gimli::DW_AT_GNU_call_site_target));
                let called = state.space.place(address.ok()?)?;
                FunctionScope::at(&called, 0)?.physical == function
            }
        };
        (is_ours && !may_jump_to_itself(function)).then_some(site)
    }
}

fn register_of(passed: Die) -> Option<Register> {
    let bytes = passed.expression(passed.own(gimli::DW_AT_location)?, None)?;
    match code(bytes).operations(passed.tree.encoding()).next() {
        Ok(Some(Operation::Register { register })) => Some(register),
        _ => None,
    }
}

fn callee(site: Die) -> Option<Die> {
    let origin = (site.own(gimli::DW_AT_call_origin)).or(site.own(gimli::DW_AT_abstract_origin));
    site.tree.follow(origin?)
}

fn is_same(one: Die, other: Die) -> bool {
    let name = |die: Die| die.linkage_name().or(die.name());
    // Fortran declares an external procedure without the name that the linker knows.
    let is_declared = one.is_declaration() && one.linkage_name().is_none();
    one.original() == other.original()
        || (name(one).is_some() && name(one) == name(other))
        || (is_declared && one.name().is_some() && one.name() == other.name())
}

/// If tail calls can lead back to a function, its caller may have passed other values.
fn may_jump_to_itself(function: Die) -> bool {
    let binary = IndexedBinary::around(function);
    binary.calls_itself.get(function, || {
        let (mut seen, mut next) = (vec![function], 0);
        while let Some(&from) = seen.get(next) {
            let is_jump = |site: &Die| {
                site.has(gimli::DW_AT_call_tail_call) || site.has(gimli::DW_AT_GNU_tail_call)
            };
            for site in call_sites(from).filter(is_jump) {
                let Some(to) = callee(site).filter(|&to| !is_same(to, function)) else {
                    return true;
                };
                let defined = match to.ranges().is_empty() {
                    true => binary.find(&qualified(to), LookupKind::Value).pop(),
                    false => Some(to),
                };
                seen.extend(defined.filter(|to| !seen.contains(to)));
            }
            if seen.len() > MAX_TAIL_CALLEES {
                return true;
            }
            next += 1;
        }
        false
    })
}
