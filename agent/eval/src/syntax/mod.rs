//! From the text of an expression to its tree, in C and C++ or in Fortran.

mod casts;
mod parser;
mod tokens;

use whyhang_model::debug::EvalError;

use crate::error::Result;

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Literal(Literal),
    /// With its scopes, as in `mesh::cells`.
    Name(String),
    /// `$rank` or a register.
    Dollar(String),
    Unary(UnaryOp, Box<Node>),
    Binary(BinaryOp, Box<Node>, Box<Node>),
    Choice(Box<[Node; 3]>),
    Member(Box<Node>, String),
    /// With brackets.
    Index(Box<Node>, Box<Node>),
    /// With parentheses: a call, or Fortran's subscripts.
    Call(Box<Node>, Vec<Node>),
    /// A subscript `first:last:step`.
    Range(Box<[Option<Node>; 3]>),
    Cast(TypeName, Box<Node>),
    Type(TypeName),
    /// `=`, or `+=` and its like.
    Assign(Option<BinaryOp>, Box<Node>, Box<Node>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Integer {
        value: i128,
        size: u64,
        is_signed: bool,
    },
    Real {
        value: f64,
        size: u64,
    },
    Character(u8),
    Text(Vec<u8>),
    Truth(bool),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UnaryOp {
    Plus,
    Minus,
    Not,
    Complement,
    Contents,
    Address,
    Size,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BinaryOp {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
    ShiftLeft,
    ShiftRight,
    BitAnd,
    BitOr,
    BitXor,
    Equal,
    Unequal,
    Less,
    Greater,
    AtMost,
    AtLeast,
    And,
    Or,
    Equivalent,
    Inequivalent,
    /// `first@count`
    Repeat,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TypeName {
    /// Such as `unsigned`, `long` and `const`.
    pub keywords: Vec<String>,
    pub name: Option<String>,
    /// The name follows `struct` or the like.
    pub is_tag: bool,
    /// From the named type outwards.
    pub modifiers: Vec<TypeModifier>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TypeModifier {
    Pointer,
    Reference,
    Array(u64),
}

#[derive(Clone)]
pub struct Parsed {
    pub tree: Node,
    /// Names that were read as variables, but would make a cast if they were types: `(a)-b`.
    pub ambiguous_names: Vec<String>,
}

pub use parser::{parse, parse_type};

impl Node {
    /// Whether a member or a subscript can follow its text without parentheses.
    pub fn is_postfix(&self) -> bool {
        matches!(
            self,
            Self::Name(_) | Self::Member(..) | Self::Index(..) | Self::Call(..)
        )
    }

    /// An argument without a Fortran keyword such as `mask=`.
    pub fn without_keyword(&self) -> &Self {
        let is_keyword = |name: &str| {
            ["dim", "mask"]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(name))
        };
        match self {
            Self::Assign(None, name, value) if matches!(&**name, Self::Name(it) if is_keyword(it)) => {
                value
            }
            _ => self,
        }
    }

    pub fn children(&self) -> Vec<&Self> {
        match self {
            Self::Literal(_) | Self::Name(_) | Self::Dollar(_) | Self::Type(_) => Vec::new(),
            Self::Unary(_, only) | Self::Member(only, _) | Self::Cast(_, only) => vec![only],
            Self::Binary(_, left, right)
            | Self::Index(left, right)
            | Self::Assign(_, left, right) => {
                vec![left, right]
            }
            Self::Choice(parts) => parts.iter().collect(),
            Self::Range(parts) => parts.iter().flatten().collect(),
            Self::Call(callee, arguments) => [&**callee].into_iter().chain(arguments).collect(),
        }
    }
}

fn syntax_error<T>(rest: &str) -> Result<T> {
    Err(match rest.trim() {
        "" => EvalError::UnexpectedEnd,
        near => EvalError::SyntaxError {
            near: near.to_owned(),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_same(text: &str, bracketed: &str, is_fortran: bool) -> bool {
        let tree = |text| parse(text, is_fortran, &[]).unwrap().tree;
        tree(text) == tree(bracketed)
    }

    #[test]
    fn operators_bind_as_in_the_language() {
        for (text, bracketed) in [
            ("a - b - c * d", "(a - b) - (c * d)"),
            ("*p@n + 1", "(*p)@(n + 1)"),
            ("a & 1 == 2 || !b && c", "(a & (1 == 2)) || ((!b) && c)"),
            ("a = b ? c : d ? e : f", "a = (b ? c : (d ? e : f))"),
            ("(long)-a[1].b", "(long)(-((a[1]).b))"),
            ("(a < b) > c", "((a) < (b)) > c"),
        ] {
            assert!(is_same(text, bracketed, false), "{text}");
        }
        for (text, bracketed) in [
            ("-2**3**2", "-(2**(3**2))"),
            (
                ".NOT. a.eq.1.and.1.lt.2.",
                "(.not. (a == 1)) .and. (1 < 2.0)",
            ),
            ("a%b(1) /= 1D0", "((a%b)(1)) .ne. 1.0_8"),
            ("a(::2)", "a( : : 2)"),
            ("a(i::2)", "a(i : : 2)"),
        ] {
            assert!(is_same(text, bracketed, true), "{text}");
        }
    }

    #[test]
    fn a_name_in_parentheses_is_a_cast_once_it_is_known_as_a_type() {
        let ambiguous = parse("(real)-x", false, &[]).unwrap();
        assert!(matches!(
            ambiguous.tree,
            Node::Binary(BinaryOp::Subtract, ..)
        ));
        let settled = parse("(real)-x", false, &ambiguous.ambiguous_names).unwrap();
        assert!(matches!(settled.tree, Node::Cast(..)));
    }

    #[test]
    fn bad_and_huge_input_is_refused() {
        let (deep, long) = ("(".repeat(100_000), "1+".repeat(100_000) + "1");
        let huge = "9".repeat(50);
        for text in [
            "", "1 +", "a b", "a[", "\"open", "0x", "1.2.3", "é", &deep, &long, &huge,
        ] {
            for is_fortran in [false, true] {
                assert!(parse(text, is_fortran, &[]).is_err(), "{text}");
            }
        }
    }
}
