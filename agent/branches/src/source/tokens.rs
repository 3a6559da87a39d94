//! The words, numbers and operators of C, C++ and Fortran.

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    C,
    Fortran,
}

#[derive(Clone)]
pub struct Token {
    pub text: String,
    pub line: u32,
    /// White space comes before it.
    pub is_spaced: bool,
}

const PAIRS: &str = "-> :: ++ -- == != <= >= && || += -= *= /= %= |= &= ^= =>";

impl Token {
    /// Fortran's keywords have any case.
    pub fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    /// `list` is separated by spaces.
    pub fn is_in(&self, list: &str) -> bool {
        list.split(' ').any(|text| self.is(text))
    }

    pub fn is_name(&self) -> bool {
        (self.text).starts_with(|c: char| c.is_alphabetic() || c == '_')
    }

    pub fn is_number(&self) -> bool {
        self.text.starts_with(|c: char| c.is_ascii_digit())
    }
}

/// `text` begins in line `line`. Comments are left out.
pub fn split(mut text: &str, mut line: u32, language: Language) -> Vec<Token> {
    let (mut tokens, mut is_spaced) = (Vec::new(), true);
    while !text.is_empty() {
        let blank = blank_length(text, language);
        let (piece, rest) = text.split_at(blank.unwrap_or_else(|| token_length(text, language)));
        if blank.is_none() {
            tokens.push(Token {
                text: piece.to_owned(),
                line,
                is_spaced,
            });
        }
        line = line.saturating_add(piece.matches('\n').count() as u32);
        (text, is_spaced) = (rest, blank.is_some());
    }
    tokens
}

fn blank_length(text: &str, language: Language) -> Option<usize> {
    let to_line_end = || text.find('\n').unwrap_or(text.len());
    match (text.as_bytes(), language) {
        ([b'/', b'/', ..], Language::C) | ([b'!', ..], Language::Fortran) => Some(to_line_end()),
        ([b'/', b'*', ..], Language::C) => Some(text[2..].find("*/").map_or(text.len(), |n| n + 4)),
        _ => Some(text.len() - text.trim_start().len()).filter(|&length| length > 0),
    }
}

fn token_length(text: &str, language: Language) -> usize {
    let is_fortran = language == Language::Fortran;
    match text.as_bytes() {
        [b'R', b'"', ..] if !is_fortran => raw_string_length(text).unwrap_or(1),
        [quote @ (b'"' | b'\''), ..] => string_length(text, *quote, !is_fortran),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number_length(text, is_fortran),
        [b'.', ..] if is_fortran => dotted_length(text.as_bytes()).unwrap_or(1),
        _ if PAIRS.split(' ').any(|pair| text.starts_with(pair)) => 2,
        _ => {
            let word = text.find(|c: char| !c.is_alphanumeric() && c != '_');
            let first = text.chars().next().map_or(1, char::len_utf8);
            word.unwrap_or(text.len()).max(first)
        }
    }
}

fn raw_string_length(text: &str) -> Option<usize> {
    let open = text.bytes().take(20).position(|byte| byte == b'(')?;
    let close = format!("){}\"", text.get(2..open)?);
    Some(text.find(&close).map_or(text.len(), |at| at + close.len()))
}

/// A string that is not closed ends with its line.
fn string_length(text: &str, quote: u8, has_escapes: bool) -> usize {
    let mut bytes = text.bytes().enumerate().skip(1);
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' if has_escapes => drop(bytes.next()),
            b'\n' => return at,
            _ if byte == quote => return at + 1,
            _ => {}
        }
    }
    text.len()
}

fn number_length(text: &str, is_fortran: bool) -> usize {
    let bytes = text.as_bytes();
    let goes_on = |at: usize| match bytes[at] {
        b'.' => !is_fortran || dotted_length(&bytes[at..]).is_none(),
        b'+' | b'-' => b"eEdDpP".contains(&bytes[at - 1]),
        b'\'' => !is_fortran,
        byte => byte.is_ascii_alphanumeric() || byte == b'_',
    };
    ((1..bytes.len()).find(|&at| !goes_on(at))).unwrap_or(bytes.len())
}

/// Of an operator such as `.and.`.
fn dotted_length(bytes: &[u8]) -> Option<usize> {
    let letters = (bytes[1..].iter()).position(|byte| !byte.is_ascii_alphabetic())?;
    (letters > 0 && bytes[letters + 1] == b'.').then_some(letters + 2)
}

pub fn text_of(tokens: &[Token]) -> String {
    let mut text = String::new();
    for token in tokens {
        text.extend((token.is_spaced && !text.is_empty()).then_some(' '));
        text.push_str(&token.text);
    }
    text
}

/// If `tokens` begin with a bracket: what it encloses, and what follows.
pub fn bracketed(tokens: &[Token]) -> Option<(&[Token], &[Token])> {
    tokens.first().filter(|first| first.is_in("( [ {"))?;
    let mut depth = 0;
    let close = tokens.iter().position(|token| {
        match token.text.as_str() {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth -= 1,
            _ => {}
        }
        depth == 0
    })?;
    Some((&tokens[1..close], &tokens[close + 1..]))
}

/// The first token outside all brackets that is wanted.
pub fn position(tokens: &[Token], is_wanted: impl Fn(&Token) -> bool) -> Option<usize> {
    let mut rest = tokens;
    while !is_wanted(rest.first()?) {
        rest = match rest[0].is_in("( [ {") {
            true => bracketed(rest)?.1,
            false => &rest[1..],
        };
    }
    Some(tokens.len() - rest.len())
}

/// The pieces between the `separator`s outside all brackets.
pub fn pieces<'a>(mut tokens: &'a [Token], separator: &str) -> Vec<&'a [Token]> {
    let mut pieces = Vec::new();
    while let Some(at) = position(tokens, |token| token.is(separator)) {
        pieces.push(&tokens[..at]);
        tokens = &tokens[at + 1..];
    }
    pieces.push(tokens);
    pieces
}
