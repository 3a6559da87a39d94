//! The members of a value of a structure, class, union or derived type.

use whyhang_model::debug::EvalError;

use super::{Object, ObjectReader};
use crate::error::{Result, UNSUPPORTED};
use crate::locations::Location;
use crate::types::containers::is_standard;
use crate::types::records::{Member, MemberPosition};
use crate::types::{Type, TypeKind};

impl ObjectReader<'_> {
    pub fn member(&self, whole: &Object, member: &Member) -> Result<Object> {
        let ty = self
            .deferred_string(whole, member)
            .unwrap_or(member.ty.clone());
        let mut bits = None;
        let location = match member.position {
            MemberPosition::Static => return Ok(self.variable(member.die, None)),
            MemberPosition::Bytes(offset) => whole.location.part(offset, ty.size()),
            MemberPosition::Bits { first, count } => {
                bits = Some((first % 8, count));
                (whole.location).part((first / 8) as i64, (first % 8 + count).div_ceil(8))
            }
            MemberPosition::Computed => {
                let mut evaluator = self.dwarf_evaluator(member.die, whole.frame);
                evaluator.pushed = Some(whole.location.address()?);
                let address = evaluator.property(gimli::DW_AT_data_member_location)?;
                Location::Memory(address.ok_or(UNSUPPORTED)? as u64)
            }
        };
        Ok(Object {
            bits,
            ..self.object(ty, location, whole.frame)
        })
    }

    /// gfortran gives a `character(len=:)` component the length 0, and the real one beside it.
    fn deferred_string(&self, whole: &Object, member: &Member) -> Option<Type> {
        let (TypeKind::Record(record), TypeKind::Pointer(to)) = (whole.ty.kind(), member.ty.kind())
        else {
            return None;
        };
        let TypeKind::Text(0) = to.kind() else {
            return None;
        };
        let path = record.path_to(&format!("_{}_length", member.name?))?;
        let length = self
            .state
            .nested(|| self.whole_number(&self.along(whole, &path)?))
            .ok()?;
        Some(Type::from(TypeKind::Text(length.max(0) as u64)).pointer())
    }

    pub fn along(&self, whole: &Object, path: &[Member]) -> Result<Object> {
        (path.iter()).try_fold(whole.clone(), |outer, member| self.member(&outer, member))
    }

    /// `whole.name`, `whole->name` or `whole%name`.
    pub fn field(&self, whole: Object, name: &str) -> Result<Object> {
        let mut whole = self.referent(whole)?;
        if matches!(whole.ty.kind(), TypeKind::Pointer(_)) {
            whole = self.pointee(&whole)?;
        }
        let record = match whole.ty.kind() {
            TypeKind::Record(record) => record,
            TypeKind::Array(_) if self.state.is_fortran() => {
                return self.field_of_each(&whole, name);
            }
            TypeKind::Array(_) => {
                return self
                    .state
                    .nested(|| self.field(self.pointee(&whole)?, name));
            }
            _ => {
                whole.present()?;
                let ty = whole.ty.name(self.state.language);
                return Err(EvalError::NoMembers {
                    name: name.to_owned(),
                    ty,
                });
            }
        };
        if let Some(path) = record.path_to(name) {
            return Ok(self.fortran_target(self.along(&whole, &path)?));
        } else if let Some(pointer) = self.held_pointer(&whole)? {
            return self.state.nested(|| self.field(pointer, name));
        } else if is_standard(record.die, "optional") {
            return (self.state).nested(|| self.field(self.pointee(&whole)?, name));
        }
        // A base class may be defined in another unit only.
        let bases = record.members().iter().filter(|member| member.is_base);
        let mut opaque =
            bases.filter(|m| matches!(m.ty.kind(), TypeKind::Record(r) if !r.is_complete()));
        let inherited = |base| {
            self.state
                .nested(|| self.field(self.member(&whole, base)?, name))
                .ok()
        };
        if let Some(found) = opaque.find_map(inherited) {
            return Ok(found);
        }
        let ty = whole.ty.name(self.state.language);
        Err(match record.is_complete() {
            true => EvalError::UnknownMember {
                name: name.to_owned(),
                ty,
            },
            false => EvalError::IncompleteType { ty },
        })
    }
}
