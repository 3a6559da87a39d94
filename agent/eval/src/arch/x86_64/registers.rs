//! The names of registers in expressions.

use gimli::X86_64;
use whyhang_model::debug::EvalError;

use crate::error::Result;
use crate::types::{Real, Type, TypeKind};

/// In the order of their DWARF numbers.
const REGISTERS: [&str; 17] = [
    "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15", "rip",
];

pub fn register_named(name: &str) -> Result<(u16, Type)> {
    let name = name.to_ascii_lowercase();
    let whole = match &name[..] {
        "pc" => "rip".to_owned(),
        "sp" => "rsp".to_owned(),
        "fp" => "rbp".to_owned(),
        half => match half.strip_prefix('e') {
            Some(rest) => format!("r{rest}"),
            None => half.strip_suffix('d').unwrap_or(half).to_owned(),
        },
    };
    let is_half = name.starts_with('e') || name.ends_with('d');
    let vector = name.strip_prefix("xmm").and_then(|n| n.parse::<u16>().ok());
    if let Some(index @ 0..16) = vector {
        return Ok((X86_64::XMM0.0 + index, Type::real(Real::Double).array(0, 2)));
    }
    let Some(number) = REGISTERS.iter().position(|own| *own == whole) else {
        return Err(EvalError::UnknownRegister(name));
    };
    let ty = match &whole[..] {
        _ if is_half => Type::integer(4, true),
        "rip" => Type::from(TypeKind::Function(None)).pointer(),
        "rsp" | "rbp" => Type::from(TypeKind::Void).pointer(),
        _ => Type::integer(8, true),
    };
    Ok((number as u16, ty))
}
