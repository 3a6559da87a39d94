//! Whose an invalid floating-point operation is. Libraries make them on purpose, as LAPACK does to
//! probe the arithmetic and NumPy does with missing values.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::arch::operations;
use whyhang_debuginfo::binary::{BinaryAddress, role};
use whyhang_debuginfo::unwind;
use whyhang_model::ModuleRole;
use whyhang_model::debug::InvalidOperation;
use whyhang_target::arch::Registers;

use crate::source;

/// These compute what the user's own expression says.
const MATH_LIBRARIES: [&str; 5] = ["libm", "libmvec", "libquadmath", "libimf", "libsvml"];
const COMPILER_LIBRARIES: [&str; 2] = ["libgfortran", "libgcc_s"];
/// Their other functions print NaNs, or make them on request.
const INTRINSICS: [&str; 9] = [
    "_gfortran_matmul",
    "_gfortran_norm2",
    "_gfortran_pow",
    "_gfortran_product",
    "_gfortran_sum",
    "matmul_",
    "__mul",
    "__div",
    "__pow",
];
/// LAPACK's probe, wherever that has been linked.
const PROBE: &[u8] = b"ieeeck";
const MAX_MATH_FRAMES: usize = 8;

/// For a thread that has trapped. None unless the operation is the user's.
pub fn of_user(registers: Registers, space: &AddressSpace) -> Option<InvalidOperation> {
    let innermost = space.place(registers.pc())?;
    let operation = operations::invalid_operation(space.architecture(), innermost.code());
    if !computes_for_caller(&innermost) {
        return is_users(&innermost).then_some(operation);
    }
    let frames = unwind::innermost(MAX_MATH_FRAMES, registers, space, &space.memory).frames;
    let places = Vec::from_iter(frames.iter().map_while(|frame| frame.place.as_ref()));
    let caller = places.iter().position(|it| !computes_for_caller(it))?;
    let entry = places.get(caller.checked_sub(1)?)?;
    is_users(places[caller]).then_some(())?;
    match is_in(&MATH_LIBRARIES, entry) {
        true => Some(InvalidOperation::InFunction),
        false => {
            // A stripped library's helper has no name, and may have been entered by a jump.
            let name = entry.function().map(|function| function.name);
            let is_intrinsic =
                |name: &[u8]| INTRINSICS.iter().any(|it| name.starts_with(it.as_bytes()));
            name.is_none_or(is_intrinsic).then_some(operation)
        }
    }
}

fn computes_for_caller(place: &BinaryAddress) -> bool {
    is_in(&MATH_LIBRARIES, place) || is_in(&COMPILER_LIBRARIES, place)
}

fn is_in(libraries: &[&str], place: &BinaryAddress) -> bool {
    libraries.contains(&role::stem(place.binary.module.name()))
}

/// A library that lies outside the system's folders is the user's only if it has lines.
fn is_users(place: &BinaryAddress) -> bool {
    let module = &place.binary.module;
    module.role == ModuleRole::Program
        && (!module.name().contains(".so") || source::code_at(place).is_some())
        && !place
            .function()
            .is_some_and(|it| it.name.starts_with(PROBE))
}
