//! Loads and stores.

use whyhang_branches::machine_code::aarch64::{Access, Stored};
use yaxpeax_arm::armv8::a64::Operand as Named;

use super::operands::{Output, plain};
use crate::statements::Operand::{self, Unknown};
use crate::statements::{Address, FIRST, Register, SECOND, Statement, THIRD};

fn relative(base: u16, offset: i64) -> Address {
    Address {
        base: Operand::Register(Register(base as u8)),
        index: None,
        offset,
    }
}

fn plus(address: Address, offset: i64) -> Address {
    let offset = address.offset + offset;
    Address { offset, ..address }
}

/// The instruction lies at `own`.
pub fn access(output: &mut Output, access: &Access, own: u64) -> Option<()> {
    let move_base = |output: &mut Output, base, step: i32| {
        let moved = relative(base, step.into());
        (output.0).push(Statement::LoadAddress(Register(base as u8), moved));
    };
    let address = match access.address {
        Named::RegPreIndex(base, offset, false) => relative(base, offset.into()),
        Named::RegPreIndex(base, step, true) => {
            move_base(output, base, step);
            relative(base, 0)
        }
        Named::RegPostIndex(base, _) | Named::RegRegOffset(base, 31, ..) => relative(base, 0),
        Named::RegRegOffset(base, index, size, style, shift) => {
            let index = output.read(Named::RegShift(style, 0, size, index), 64, THIRD)?;
            let Operand::Register(index) = index else {
                return None;
            };
            Address {
                index: Some((index, 1u8.checked_shl(shift.into())?)),
                ..relative(base, 0)
            }
        }
        Named::PCOffset(offset) => Address {
            base: Operand::Address(own.wrapping_add_signed(offset)),
            index: None,
            offset: 0,
        },
        _ => return None,
    };
    match access.is_load {
        true => load(output, access, address),
        false => store(output, access, address),
    }
    if let Named::RegPostIndex(base, step) = access.address {
        move_base(output, base, step);
    }
    Some(())
}

/// The first register of a pair may be the base.
fn load(output: &mut Output, access: &Access, address: Address) {
    let (parts, bytes) = (
        || access.registers().zip([FIRST, SECOND]),
        access.bytes.min(8),
    );
    for ((_, offset), temporary) in parts() {
        (output.0).push(Statement::Load(temporary, plus(address, offset), bytes));
    }
    for ((register, _), temporary) in parts() {
        let loaded = Operand::Register(temporary);
        let value = output.extended(temporary, loaded, 8 * bytes, access.is_signed);
        output.write(register, value);
    }
}

fn store(output: &mut Output, access: &Access, address: Address) {
    for (register, offset) in access.registers() {
        let (address, value) = (plus(address, offset), plain(register).unwrap_or(Unknown));
        (output.0).push(Statement::Store(address, access.bytes.min(8).into(), value));
        if access.bytes > 8 {
            (output.0).push(Statement::Store(plus(address, 8), 8, Unknown));
        }
    }
}

pub fn clobber(output: &mut Output, stored: Stored) {
    match stored {
        Stored::From { base, bytes } => {
            (output.0).push(Statement::Store(relative(base, 0), bytes, Unknown));
        }
        Stored::Around { base } => output.0.extend([
            Statement::Store(relative(base, i32::MIN.into()), u32::MAX, Unknown),
            Statement::StoreAnywhere,
        ]),
    }
}
