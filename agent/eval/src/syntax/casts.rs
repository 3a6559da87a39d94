//! Type names, in casts and after `sizeof`.

use super::parser::Parser;
use super::tokens::Token;
use super::{Literal, Node, TypeModifier, TypeName, UnaryOp};
use crate::error::Result;

const KEYWORDS: [&str; 15] = [
    "const", "volatile", "signed", "unsigned", "void", "bool", "_Bool", "char", "short", "int",
    "long", "float", "double", "__int128", "_Complex",
];
const TAGS: [&str; 4] = ["struct", "union", "class", "enum"];
const CASTS: [&str; 3] = ["static_cast", "reinterpret_cast", "const_cast"];

impl Parser<'_> {
    /// A cast or `sizeof`, if one comes next.
    pub fn cast(&mut self) -> Result<Option<Node>> {
        if self.is_fortran {
            return Ok(None);
        } else if self.take_word(|word| word == "sizeof").is_some() {
            let operand = match self.bracketed_type(false) {
                Some(ty) => Node::Type(ty),
                None => self.unary()?,
            };
            return Ok(Some(Node::Unary(UnaryOp::Size, operand.into())));
        } else if self.take_word(|word| CASTS.contains(&word)).is_some() {
            self.expect("<")?;
            let ty = self.type_name().map_or_else(|| self.stuck(), Ok)?;
            self.expect(">").and_then(|()| self.expect("("))?;
            let operand = self.expression()?;
            return self
                .expect(")")
                .map(|()| Some(Node::Cast(ty, operand.into())));
        }
        let ty = self.bracketed_type(true);
        ty.map(|ty| Ok(Node::Cast(ty, self.unary()?.into())))
            .transpose()
    }

    /// `(TYPE)`, unless it may as well be a variable in parentheses.
    fn bracketed_type(&mut self, is_cast: bool) -> Option<TypeName> {
        let start = self.next;
        let ty = self.take("(").then(|| self.type_name()).flatten();
        let ty = ty.filter(|_| self.take(")")).filter(|ty| {
            let is_plain = ty.keywords.is_empty()
                && !ty.is_tag
                && ty
                    .modifiers
                    .iter()
                    .all(|layer| matches!(layer, TypeModifier::Array(_)));
            let Some(name) = ty.name.as_ref().filter(|_| is_plain) else {
                return true;
            };
            let is_ambiguous = matches!(self.sign(), "(" | "+" | "-" | "*" | "&");
            let is_operand = matches!(self.sign(), "" | "!" | "~" | "::") && self.peek().is_some();
            if self.types.contains(name) || (is_cast && is_operand) {
                return true;
            } else if is_ambiguous || !is_cast {
                self.ambiguous_names.push(name.clone());
            }
            false
        });
        if ty.is_none() {
            self.next = start;
        }
        ty
    }

    pub fn type_name(&mut self) -> Option<TypeName> {
        let mut ty = TypeName::default();
        self.keywords(&mut ty);
        if ty
            .keywords
            .iter()
            .all(|word| KEYWORDS[..2].contains(&&word[..]))
        {
            ty.is_tag = self.take_word(|word| TAGS.contains(&word)).is_some();
            ty.name = Some(self.name()? + &self.template_arguments().unwrap_or_default());
            self.keywords(&mut ty);
        }
        ty.modifiers = self.pointers();
        let outer = match self.take("(") {
            true => Some(self.pointers()).filter(|outer| !outer.is_empty() && self.take(")"))?,
            false => Vec::new(),
        };
        let inside = ty.modifiers.len();
        while self.take("[") {
            let Some(&Token::Literal(Literal::Integer { value, .. })) = self.peek() else {
                return None;
            };
            self.next += 1;
            self.take("]").then(|| {
                ty.modifiers
                    .insert(inside, TypeModifier::Array(value as u64))
            })?;
        }
        ty.modifiers.extend(outer);
        Some(ty)
    }

    fn keywords(&mut self, ty: &mut TypeName) {
        let words = std::iter::from_fn(|| self.take_word(|word| KEYWORDS.contains(&word)));
        ty.keywords.extend(words);
    }

    fn pointers(&mut self) -> Vec<TypeModifier> {
        let mut modifiers = Vec::new();
        while self.take("*") {
            modifiers.push(TypeModifier::Pointer);
            self.take_word(|word| word == "const");
        }
        modifiers.extend(self.take("&").then_some(TypeModifier::Reference));
        modifiers
    }

    /// `<...>` as it was written, if its brackets match.
    pub fn template_arguments(&mut self) -> Option<String> {
        let (start, from, mut depth) = (self.next, self.position(), 0);
        while self.peek().is_some() && !self.is_fortran {
            depth += match self.sign() {
                "<" => 1,
                _ if depth == 0 => break,
                ">" => -1,
                ">>" if depth > 1 => -2,
                "" | "::" | "," | "*" | "&" => 0,
                _ => break,
            };
            self.next += 1;
            if depth == 0 {
                return Some(self.text[from..self.position()].trim_end().to_owned());
            }
        }
        self.next = start;
        None
    }
}
