//! Types as `whatis` and `ptype` write them.

use gimli::AttributeValue;
use whyhang_debuginfo::dwarf::Die;

use super::language::Language;
use super::names::{parameters, qualified};
use super::records::{Member, MemberPosition, Record};
use super::{Array, BaseClass, Type, TypeKind};

const MAX_MEMBERS: usize = 1000;
/// Of members whose types have no names, and so are written out.
const MAX_NESTING: usize = 4;
const MAX_BYTES: usize = 64 << 10;
const INDENT: &str = "    ";

/// Completes a type that one unit only declares.
type Complete<'a> = &'a dyn Fn(&Type) -> Type;

/// One that only has a name.
fn called(name: &str) -> Type {
    Type::base(name, BaseClass::Signed, 0)
}

impl Type {
    /// Without the typedefs and qualifiers at its top.
    pub fn resolved(&self) -> Self {
        match self.written() {
            TypeKind::Typedef(_, inner) | TypeKind::Qualified(_, inner) => inner.resolved(),
            _ => self.clone(),
        }
    }

    /// The same pointers, arrays and qualifiers around what `core` makes of the type inside them.
    fn around(&self, skips_typedefs: bool, core: &dyn Fn(&Self) -> Self) -> Self {
        let inner = |inner: &Self| inner.around(skips_typedefs, core);
        Self::from(match self.written() {
            TypeKind::Typedef(_, ty) if skips_typedefs => return inner(ty),
            TypeKind::Qualified(word, ty) => TypeKind::Qualified(word, inner(ty)),
            TypeKind::Pointer(ty) => TypeKind::Pointer(inner(ty)),
            TypeKind::Reference(ty) => TypeKind::Reference(inner(ty)),
            TypeKind::Dynamic(die, ty) => TypeKind::Dynamic(*die, inner(ty)),
            TypeKind::Array(array) => TypeKind::Array(Array {
                element: inner(&array.element),
                ..array.clone()
            }),
            _ => return core(self),
        })
    }

    /// In C or C++, with the members of the structure or enumeration inside it.
    pub fn definition(&self, language: Language, complete: Complete) -> String {
        let core = |ty: &Self| complete(ty).written_out(language, 0);
        self.around(true, &core).name(language)
    }

    fn written_out(&self, language: Language, depth: usize) -> Self {
        match self.kind() {
            TypeKind::Record(record) => called(&structure(record, language, depth)),
            TypeKind::Enum { die, values, .. } => called(&enumeration(*die, values)),
            _ => self.clone(),
        }
    }

    /// `declared` is the type before its bounds were read. `name` is that of a component.
    pub fn in_fortran(&self, declared: &Self, name: Option<&str>) -> String {
        let mut bounds = Vec::from_iter(self.dimensions().map(|it| match (it.lower, it.upper()) {
            (1, Some(upper)) => upper.to_string(),
            (1, None) => "*".to_owned(),
            (lower, Some(upper)) => format!("{lower}:{upper}"),
            (lower, None) => format!("{lower}:*"),
        }));
        bounds.reverse();
        let mut element = self.dimensions().last().map_or(self, |it| &it.element);
        if let TypeKind::Dynamic(die, inner) = self.kind()
            && die.tag == gimli::DW_TAG_array_type
        {
            (element, bounds) = (
                inner,
                vec![":".to_owned(); super::arrays::dimensions(*die).len()],
            );
        }
        let mut text = element.fortran_scalar();
        text += match declared.kind() {
            TypeKind::Dynamic(die, _) if die.has(gimli::DW_AT_allocated) => ", allocatable",
            TypeKind::Dynamic(die, _) if die.has(gimli::DW_AT_associated) => ", pointer",
            _ => "",
        };
        match (name, bounds.is_empty()) {
            (Some(name), true) => format!("{text} :: {name}"),
            (Some(name), false) => format!("{text} :: {name}({})", bounds.join(",")),
            (None, true) => text,
            (None, false) => format!("{text} ({})", bounds.join(",")),
        }
    }

    fn fortran_scalar(&self) -> String {
        let size = self.size();
        match (self.kind(), self.class()) {
            (_, Some(BaseClass::Signed | BaseClass::Unsigned)) => format!("integer(kind={size})"),
            (_, Some(BaseClass::Real(_))) if size != 16 => format!("real(kind={size})"),
            (_, Some(BaseClass::Complex(_))) if size != 32 => format!("complex(kind={})", size / 2),
            (_, Some(BaseClass::Boolean)) => format!("logical(kind={size})"),
            (TypeKind::Record(record), _) => format!("Type {}", record.die.name().unwrap_or("")),
            (TypeKind::Pointer(to), _) => format!("PTR TO -> ( {} )", to.in_fortran(to, None)),
            (TypeKind::Dynamic(..), _) => "character*(*)".to_owned(),
            _ => self.name(Language::Fortran),
        }
    }
}

/// `components` are the lines between its first and its last. `outer` may be an array of it.
pub fn derived_type(outer: &str, record: &Record, components: Vec<String>) -> String {
    let name = format!("Type {}", record.die.name().unwrap_or_default());
    let lines = components.iter().take(MAX_MEMBERS);
    let lines = String::from_iter(lines.map(|it| format!("\n{INDENT}{it}")));
    outer.replacen(&name, &format!("{name}{lines}\nEnd {name}"), 1)
}

fn enumeration(die: Die, values: &[(i128, Die)]) -> String {
    let mut next = 0;
    let names = values.iter().take(MAX_MEMBERS).map(|&(value, die)| {
        match value == std::mem::replace(&mut next, value.wrapping_add(1)) {
            true => qualified(die),
            false => format!("{} = {value}", qualified(die)),
        }
    });
    let class = if die.has(gimli::DW_AT_enum_class) {
        "class "
    } else {
        ""
    };
    let name = die.name().map_or(String::new(), |_| qualified(die) + " ");
    format!("enum {class}{name}{{{}}}", Vec::from_iter(names).join(", "))
}

fn access(die: Die, record: &Record) -> &'static str {
    match die.own(gimli::DW_AT_accessibility) {
        Some(AttributeValue::Accessibility(gimli::DW_ACCESS_public)) => "public",
        Some(AttributeValue::Accessibility(gimli::DW_ACCESS_protected)) => "protected",
        Some(_) => "private",
        None if record.die.tag == gimli::DW_TAG_class_type => "private",
        None => "public",
    }
}

fn structure(record: &Record, language: Language, depth: usize) -> String {
    let mut text = match record.die.tag {
        gimli::DW_TAG_union_type => "union ",
        gimli::DW_TAG_class_type => "class ",
        _ => "struct ",
    }
    .to_owned();
    text.extend(record.die.name().map(|_| qualified(record.die) + " "));
    let (bases, fields): (Vec<_>, Vec<_>) = record.members().iter().partition(|it| it.is_base);
    let bases = Vec::from_iter(bases.iter().map(|base| {
        let way = if base.die.has(gimli::DW_AT_virtuality) {
            " virtual"
        } else {
            ""
        };
        format!(
            "{}{way} {}",
            access(base.die, record),
            base.ty.name(language)
        )
    }));
    if !bases.is_empty() {
        text += &format!(": {} ", bases.join(", "));
    }
    text += "{\n";
    let is_written = |die: Die| !die.has(gimli::DW_AT_artificial);
    let fields = fields.into_iter().filter(|it| is_written(it.die));
    let fields = fields.map(|it| (it.die, field(it, language, depth)));
    let methods = record.die.children_tagged(gimli::DW_TAG_subprogram);
    let methods = methods.filter(|&it| is_written(it));
    let methods = methods.map(|it| (it, method(it, language)));
    let mut section = (record.die.tag != gimli::DW_TAG_class_type).then_some("public");
    let (margin, empty) = (INDENT.repeat(depth), text.len());
    for (index, (die, line)) in fields.chain(methods).enumerate() {
        if index == MAX_MEMBERS || text.len() > MAX_BYTES {
            text += &format!("{margin}{INDENT}...\n");
            break;
        }
        let own = access(die, record);
        if section.replace(own) != Some(own) {
            text += &format!("{margin}  {own}:\n");
        }
        text += &format!("{margin}{INDENT}{line};\n");
    }
    if text.len() == empty {
        let lack = if record.is_complete() {
            "no data fields"
        } else {
            "incomplete type"
        };
        text += &format!("{margin}{INDENT}<{lack}>\n");
    }
    text + &margin + "}"
}

fn field(member: &Member, language: Language, depth: usize) -> String {
    let core = |ty: &Type| match ty.written() {
        TypeKind::Record(Record { die, .. }) | TypeKind::Enum { die, .. }
            if die.name().is_none() && depth < MAX_NESTING =>
        {
            ty.written_out(language, depth + 1)
        }
        _ => ty.clone(),
    };
    let name = member.name.unwrap_or_default().to_owned();
    let text = member.ty.around(false, &core).declare(name, language, 0);
    match member.position {
        MemberPosition::Static => format!("static {text}"),
        MemberPosition::Bits { count, .. } => format!("{text} : {count}"),
        _ => text,
    }
}

fn method(die: Die, language: Language) -> String {
    let name = die.name().unwrap_or_default();
    let mut own = die.children_tagged(gimli::DW_TAG_formal_parameter);
    let this = own.next().filter(|it| it.has(gimli::DW_AT_artificial));
    let class = this.and_then(|it| Type::of_variable(it, language).pointee());
    let is_const = class.is_some_and(|it| matches!(it.written(), TypeKind::Qualified("const", _)));
    let text = format!("{name}({})", parameters(die, language, 0, false));
    let class_name = die.parent().and_then(|it| it.name()?.split('<').next());
    let text = match Some(name.trim_start_matches('~')) == class_name {
        true => text,
        false => Type::of_variable(die, language).declare(text, language, 0),
    };
    let before = match (die.has(gimli::DW_AT_virtuality), this) {
        (true, _) => "virtual ",
        (_, None) => "static ",
        _ => "",
    };
    format!("{before}{text}{}", if is_const { " const" } else { "" })
}
