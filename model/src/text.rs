//! Text from a target on its way to a terminal.

/// Control characters, and those that reorder or break a line.
pub fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Writes the characters that steer a terminal as visible escapes.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if steers_terminal(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_only_what_a_terminal_would_obey() {
        assert_eq!(
            printable("é \"a\"\x1b[2J\n\u{9b}\u{202e}"),
            r#"é "a"\u{1b}[2J\n\u{9b}\u{202e}"#
        );
    }
}
