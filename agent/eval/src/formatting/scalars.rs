//! Numbers, characters, enumerations and pointers.

use whyhang_debuginfo::dwarf::Die;

use super::Printer;
use crate::error::Result;
use crate::objects::Object;
use crate::objects::scalar::Scalar;
use crate::types::integers::{unsigned, wrap};
use crate::types::names::qualified;
use crate::types::{BaseClass, Type, TypeKind, floats};

impl Printer<'_> {
    pub(super) fn scalar(&mut self, object: &Object) -> Result<()> {
        let (ty, bytes) = (&object.ty, self.objects.bytes(object)?);
        let is_fortran = self.objects.state.is_fortran();
        let value = wrap(unsigned(&bytes) as i128, ty.size() * 8, ty.is_signed());
        let text = match (ty.kind(), ty.class(), self.format) {
            (_, Some(BaseClass::Complex(real)), _) => {
                let (re, im) = bytes.split_at(bytes.len() / 2);
                let (re, im) = (floats::text(real, re), floats::text(real, im));
                if is_fortran {
                    format!("({re},{im})")
                } else {
                    format!("{re} + {im}i")
                }
            }
            (.., Some(format)) => {
                self.formatted(ty, &bytes, format);
                return Ok(());
            }
            (TypeKind::Pointer(to), ..) => {
                self.pointer(value as u64, to);
                return Ok(());
            }
            (TypeKind::Enum { values, .. }, ..) => enumerator(value, values, ty),
            (_, Some(BaseClass::Real(real)), _) => floats::text(real, &bytes),
            (_, Some(BaseClass::Boolean), _) => match (value, is_fortran) {
                (0, true) => ".FALSE.".to_owned(),
                (_, true) => ".TRUE.".to_owned(),
                (0 | 1, _) => (value == 1).to_string(),
                _ => value.to_string(),
            },
            _ => match ty.character_width() {
                Some(width) => format!(
                    "{value} {}",
                    super::strings::character(unsigned(&bytes) as u32, width)
                ),
                None if ty.is_signed() => value.to_string(),
                None => (value as u128).to_string(),
            },
        };
        self.text += &text;
        Ok(())
    }

    /// Like gdb, it shows the bits of a float.
    fn formatted(&mut self, ty: &Type, bytes: &[u8], format: char) {
        let bits = unsigned(bytes);
        self.text += &match format {
            'a' => return self.address(bits as u64),
            'x' => format!("{bits:#x}"),
            'z' => format!("0x{bits:00$x}", bytes.len() * 2),
            'o' if bits > 0 => format!("0{bits:o}"),
            't' => format!("{bits:b}"),
            'd' => wrap(bits as i128, ty.size() * 8, true).to_string(),
            'c' => {
                let value = match Scalar::decode(ty, bytes) {
                    Scalar::Integer(value) => value,
                    other => other.parts().0 as i128,
                };
                let is_signed = ty.is_signed() || matches!(ty.class(), Some(BaseClass::Real(_)));
                let letter = super::strings::character(u32::from(value as u8), 1);
                format!("{} {letter}", wrap(value, 8, is_signed))
            }
            _ => bits.to_string(),
        };
    }

    pub(super) fn address(&mut self, address: u64) {
        self.text += &format!("{address:#x}");
        if let Some(label) = self.objects.state.label(address) {
            self.text += &format!(" <{label}>");
        }
    }

    pub(super) fn pointer(&mut self, address: u64, to: &Type) {
        self.address(address);
        if let Some(width) = to.character_width().filter(|_| address != 0) {
            self.text.push(' ');
            self.terminated_string(address, width);
        }
    }
}

fn enumerator(value: i128, values: &[(i128, Die)], ty: &Type) -> String {
    let is_it = |own: i128| wrap(own, ty.size() * 8, ty.is_signed()) == value;
    if let Some(&(_, die)) = values.iter().find(|(own, _)| is_it(*own)) {
        return qualified(die);
    }
    let are_flags = values.iter().all(|(own, _)| own.count_ones() <= 1);
    if !are_flags || value <= 0 {
        return value.to_string();
    }
    let (mut names, mut rest) = (Vec::new(), value);
    for &(flag, die) in values {
        if rest & flag != 0 {
            names.push(qualified(die));
            rest &= !flag;
        }
    }
    names.extend((rest != 0).then(|| format!("unknown: {rest:#x}")));
    format!("({})", names.join(" | "))
}
