//! The words for looking at values, beyond `print`.

use whyhang::session::debugger::command::Command;

use super::parse::{Line, first_word};

/// gdb's, which scripts often begin with. Values have one layout here.
const IDLE_SETTINGS: [&str; 7] = [
    "pretty",
    "object",
    "static-members",
    "vtbl",
    "demangle",
    "thread-events",
    "inferior-events",
];

/// What follows `set print`.
pub fn print_setting(text: &str) -> Result<Line, String> {
    let text = text.to_lowercase();
    let (name, value) = first_word(&text);
    if IDLE_SETTINGS.contains(&name) {
        return Ok(Line::Print(format!(
            "`set print {name}` has no effect in whyhang."
        )));
    }
    let count = match (is_elements(name), value, value.parse()) {
        (true, "unlimited", _) | (true, _, Ok(0)) => Some(u32::MAX),
        (true, "default", _) => None,
        (true, _, Ok(count)) => Some(count),
        _ => return Err("Write it as: set print elements N|unlimited|default".to_owned()),
    };
    Ok(Line::Command(Command::PrintElements(count)))
}

fn is_elements(name: &str) -> bool {
    !name.is_empty() && "elements".starts_with(name)
}

/// Whether `text` begins with `print` as the name of a group of settings, and what follows then.
pub fn after_print(text: &str) -> Option<&str> {
    let (name, rest) = first_word(text);
    let is_print = ["print", "p", "pr"]
        .iter()
        .any(|it| it.eq_ignore_ascii_case(name));
    (is_print && !rest.contains('=')).then_some(rest)
}

/// Where the name at the end of `line` begins, with all that it is a member of, as in `a[i + 1].b`.
pub fn operand_start(line: &str) -> usize {
    let (mut depth, mut start) = (0, line.len());
    for (at, letter) in line.char_indices().rev() {
        match letter {
            ')' | ']' => depth += 1,
            '(' | '[' if depth > 0 => depth -= 1,
            _ if depth > 0 || letter.is_alphanumeric() || "_:.%".contains(letter) => {}
            '>' if line[..at].ends_with('-') => {}
            '-' if line[at..].starts_with("->") => {}
            _ => break,
        }
        start = at;
    }
    start
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operand_reaches_back_over_members_and_subscripts() {
        for (line, operand) in [
            ("print g%ka", "g%ka"),
            ("p sum(g%cells(i, 2)%", "g%cells(i, 2)%"),
            ("p 1-a[i + 1]->b.c", "a[i + 1]->b.c"),
            ("p a>b", "b"),
            ("p (*p).", "(*p)."),
            ("p ", ""),
        ] {
            assert_eq!(&line[operand_start(line)..], operand);
        }
    }

    #[test]
    fn no_elements_mean_all() {
        let count = |count| Ok(Line::Command(Command::PrintElements(count)));
        assert_eq!(print_setting("Elem 0"), count(Some(u32::MAX)));
        assert_eq!(print_setting("elements default"), count(None));
        assert!(print_setting("elements -1").is_err());
        assert_eq!(after_print("p = 3"), None);
    }
}
