//! Splitting Python's source into logical lines of tokens.

/// The longest first.
const OPERATORS: [&str; 23] = [
    "**=", "//=", ">>=", "<<=", "**", "//", ">>", "<<", "<=", ">=", "==", "!=", ":=", "->", "+=",
    "-=", "*=", "/=", "%=", "&=", "|=", "^=", "@=",
];
const KEYWORDS: &str = "False None True and as assert async await break class continue def del \
    elif else except finally for from global if import in is lambda nonlocal not or pass raise \
    return try while with yield";
const TAB_WIDTH: usize = 8;
/// Some 200,000 lines.
const MAX_TOKENS: usize = 1 << 21;

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub text: &'a str,
    pub line: u32,
    /// How many brackets are open around it. A bracket is not inside itself.
    pub depth: u32,
}

pub struct LogicalLine<'a> {
    pub indent: usize,
    pub tokens: Vec<Token<'a>>,
}

impl Token<'_> {
    pub fn is_name(&self) -> bool {
        self.text.starts_with(|c: char| !c.is_ascii_digit())
            && self.text.chars().all(is_in_word)
            && !KEYWORDS.split(' ').any(|word| word == self.text)
    }

    pub fn is_assignment(&self) -> bool {
        self.text.ends_with('=') && !matches!(self.text, "==" | "!=" | "<=" | ">=")
    }
}

/// The first `text` that is in no bracket which opens among `tokens`.
pub fn find(tokens: &[Token], text: &str) -> Option<usize> {
    let depth = tokens.first()?.depth;
    (tokens.iter()).position(|token| token.text == text && token.depth == depth)
}

fn is_in_word(c: char) -> bool {
    c == '_' || c.is_ascii_alphanumeric() || !c.is_ascii()
}

/// None if a bracket or a string is not closed.
pub fn logical_lines(source: &str) -> Option<Vec<LogicalLine<'_>>> {
    let (mut lines, mut tokens) = (Vec::new(), Vec::new());
    let (mut rest, mut line, mut depth, mut indent, mut count) = (source, 1u32, 0u32, 0, 0);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '#' => rest.find('\n').unwrap_or(rest.len()),
            '\\' => rest.find('\n')? + 1,
            '\n' if depth == 0 => {
                let tokens = std::mem::take(&mut tokens);
                lines.push(LogicalLine { indent, tokens });
                lines.pop_if(|last| last.tokens.is_empty());
                indent = 0;
                1
            }
            ' ' | '\t' if tokens.is_empty() => {
                let step = if first == ' ' { 1 } else { TAB_WIDTH };
                indent += step - indent % step;
                1
            }
            _ if first.is_ascii_whitespace() => 1,
            _ => {
                let text = rest.get(..token_length(rest, first)?)?;
                depth = depth.checked_sub(matches!(text, ")" | "]" | "}").into())?;
                tokens.push(Token { text, line, depth });
                depth += u32::from(matches!(text, "(" | "[" | "{"));
                count += 1;
                (count <= MAX_TOKENS).then_some(text.len())?
            }
        };
        line += rest[..length].matches('\n').count() as u32;
        rest = &rest[length..];
    }
    lines.extend((!tokens.is_empty()).then_some(LogicalLine { indent, tokens }));
    (depth == 0).then_some(lines)
}

fn token_length(text: &str, first: char) -> Option<usize> {
    if (text.strip_prefix('.').unwrap_or(text)).starts_with(|c: char| c.is_ascii_digit()) {
        let is_exponent = |at: usize| text[..at].ends_with(['e', 'E']) && !text.starts_with("0x");
        let mut characters = text.char_indices();
        let end = characters
            .find(|&(at, c)| !(is_in_word(c) || c == '.' || ("+-".contains(c) && is_exponent(at))));
        return Some(end.map_or(text.len(), |(at, _)| at));
    }
    let word = text.find(|c| !is_in_word(c)).unwrap_or(text.len());
    let is_prefix = word <= 2 && text[..word].chars().all(|c| "bfrtuBFRTU".contains(c));
    if is_prefix && text[word..].starts_with(['"', '\'']) {
        return Some(word + string_length(&text.as_bytes()[word..])?);
    }
    let operator = OPERATORS.iter().find(|it| text.starts_with(**it));
    Some(operator.map_or(word.max(first.len_utf8()), |it| it.len()))
}

fn string_length(text: &[u8]) -> Option<usize> {
    let is_long = text.starts_with(&[text[0]; 3]);
    let quote = &text[..if is_long { 3 } else { 1 }];
    let mut at = quote.len();
    while !text.get(at..)?.starts_with(quote) {
        at += if *text.get(at)? == b'\\' { 2 } else { 1 };
    }
    Some(at + quote.len())
}
