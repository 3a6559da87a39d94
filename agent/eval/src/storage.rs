//! From a register or a place in memory to the variable that lies there.

use gimli::Operation;
use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_debuginfo::demangle;
use whyhang_debuginfo::dwarf::Die;

use crate::locations::dwarf_expression::code;
use crate::scopes::FunctionScope;
use crate::scopes::binary::IndexedBinary;

#[derive(Clone, Copy)]
pub enum Storage {
    /// By its DWARF number.
    Register(u16),
    /// One place, counted from a register and, if that is known, from the canonical frame address.
    Frame {
        base: u16,
        from_base: i64,
        from_cfa: Option<i64>,
    },
    /// A link-time address.
    Static(u64),
}

/// The names of the variables that begin in `storage` while the instruction at `place` runs.
pub fn variables_in(place: &BinaryAddress, inlined_below: usize, storage: Storage) -> Vec<String> {
    let Some(scope) = FunctionScope::at(place, inlined_below) else {
        return Vec::new();
    };
    let only_step = |die: Die, attribute| {
        let (owner, value) = die.attribute(attribute)?;
        let bytes = owner.expression(value, Some(place.offset))?;
        let mut steps = code(bytes).operations(owner.tree.encoding());
        let first = steps.next().ok()?;
        first.filter(|_| matches!(steps.next(), Ok(None)))
    };
    let frame_base = only_step(scope.physical, gimli::DW_AT_frame_base);
    let lies_there = |&die: &Die| match (only_step(die, gimli::DW_AT_location), storage) {
        (Some(Operation::Register { register }), Storage::Register(number)) => register.0 == number,
        (Some(Operation::FrameOffset { offset }), Storage::Frame { from_cfa, .. })
            if frame_base == Some(Operation::CallFrameCFA) =>
        {
            from_cfa == Some(offset)
        }
        (
            Some(step),
            Storage::Frame {
                base, from_base, ..
            },
        ) => match (step, &frame_base) {
            (
                Operation::RegisterOffset {
                    register, offset, ..
                },
                _,
            )
            | (Operation::FrameOffset { offset }, &Some(Operation::Register { register })) => {
                (register.0, offset) == (base, from_base)
            }
            _ => false,
        },
        (Some(Operation::Address { address }), Storage::Static(own)) => address == own,
        _ => false,
    };
    let locals = scope.variables().filter(lies_there).filter_map(Die::name);
    let mut names = Vec::from_iter(locals.map(str::to_owned));
    if let Storage::Static(address) = storage
        && let Some(symbol) = IndexedBinary::of(&place.binary).symbol_around(address)
        && names.is_empty()
        && symbol.value == address
    {
        names.push(demangle::readable(
            &String::from_utf8_lossy(symbol.name),
            false,
        ));
    }
    names
}
