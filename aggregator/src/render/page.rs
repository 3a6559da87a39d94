//! Laying out text. All of it passes through here, so no control character reaches a terminal.

use anstyle::{AnsiColor, Style};
use whyhang_model::printable;

pub const WIDTH: usize = 100;

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const CULPRIT: Style = AnsiColor::Red.on_default().bold();

#[derive(Default)]
pub struct Page(pub String);

impl Page {
    pub fn blank(&mut self) {
        self.0.push('\n');
    }

    pub fn line(&mut self, style: Style, text: &str) {
        self.spans(&[(style, text)]);
    }

    pub fn spans(&mut self, spans: &[(Style, &str)]) {
        for (style, text) in spans {
            self.0 += &format!("{style}{}{style:#}", printable(text));
        }
        self.blank();
    }

    /// Breaks `text` at spaces. Lines after the first are indented as far as `lead` reaches.
    pub fn paragraph(&mut self, style: Style, lead: &str, text: &str) {
        let lines = fill(text.split(' '), " ", WIDTH.saturating_sub(width(lead)));
        let indent = " ".repeat(width(lead));
        for (index, line) in lines.iter().enumerate() {
            self.spans(&[
                (PLAIN, if index == 0 { lead } else { &indent }),
                (style, line),
            ]);
        }
    }
}

pub fn width(text: &str) -> usize {
    printable(text).chars().count()
}

pub fn pad(text: &str, to: usize) -> String {
    format!("{text}{}", " ".repeat(to.saturating_sub(width(text))))
}

/// Joins as many items as fit on each line. An item is never broken.
pub fn fill(items: impl Iterator<Item = impl AsRef<str>>, joint: &str, room: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for item in items {
        let item = item.as_ref();
        match lines.last_mut() {
            Some(line) if width(line) + width(joint) + width(item) <= room => {
                line.extend([joint, item]);
            }
            _ => lines.push(item.to_owned()),
        }
    }
    lines
}

/// Keeps a template's name from filling the screen: `Grid<…>::swap`.
pub fn short_name(name: &str) -> String {
    const ROOM: usize = 60;
    if name.len() <= ROOM {
        return name.to_owned();
    }
    let (mut short, mut depth) = (String::new(), 0usize);
    for character in name.chars() {
        // `operator<<` opens nothing, and neither does Rust's `<T as Trait>`.
        let is_operator = short
            .trim_end_matches(['<', '>', '-'])
            .ends_with("operator");
        let opens = character == '<' && (depth > 0 || !(is_operator || short.is_empty()));
        match (depth, character) {
            (0, _) if opens => short.push_str("<…"),
            (0, _) | (1, '>') => short.push(character),
            _ => {}
        }
        depth = (depth + usize::from(opens)).saturating_sub(usize::from(character == '>'));
    }
    short
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_template_arguments_are_dropped() {
        let long = "std::vector<std::pair<int, double>, std::allocator<std::pair<int, double> > >";
        assert_eq!(short_name("Grid<double>::swap"), "Grid<double>::swap");
        assert_eq!(
            short_name(&format!("{long}::operator<<")),
            "std::vector<…>::operator<<"
        );
    }
}
