//! What breakpoints and steps need of a source file: its statements, functions and imports.

use crate::source::scopes::MODULE;
use crate::source::statements;
use crate::source::tokens::Token;

#[derive(Default)]
pub struct Outline {
    /// Those that have code, in the order of the file.
    pub statements: Vec<Statement>,
    pub functions: Vec<Function>,
    /// Each as a path without `.py`, with the number of its leading dots. Some name no module.
    pub imports: Vec<(usize, String)>,
}

/// A simple statement, or the header of a compound one.
#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    /// The first and the last.
    pub lines: [u32; 2],
    /// With its classes, as in `Grid.step`.
    pub function: String,
}

#[derive(Debug, PartialEq)]
pub struct Function {
    pub name: String,
    /// From its first decorator, where its code object begins, to the end of its `def`.
    pub header: [u32; 2],
    /// That of its first statement.
    pub start: u32,
}

impl Outline {
    /// Empty for a text that is not Python.
    pub fn of(source: &str) -> Self {
        let mut outline = Self::default();
        outline.add(&statements::parse(source).unwrap_or_default(), MODULE);
        outline
    }

    fn add(&mut self, block: &[statements::Statement], scope: &str) {
        let mut decorated = None;
        for statement in block {
            let (keyword, first) = (statement.keyword(), statement.line());
            let last = statement.tokens.last().map_or(first, last_line);
            if has_code(statement) {
                let (lines, function) = ([first, last], scope.to_owned());
                self.statements.push(Statement { lines, function });
            }
            let name = match (statement.tokens.get(1), scope) {
                (Some(own), MODULE) if statement.is_definition() => own.text.to_owned(),
                (Some(own), _) if statement.is_definition() => format!("{scope}.{}", own.text),
                _ => scope.to_owned(),
            };
            let inner = self.statements.len();
            self.add(&statement.body, &name);
            match keyword {
                "@" => decorated = decorated.or(Some(first)),
                "def" => self.functions.push(Function {
                    name,
                    header: [decorated.take().unwrap_or(first), last],
                    start: self.statements.get(inner).map_or(last, |it| it.lines[0]),
                }),
                "import" | "from" => self.add_imports(&statement.tokens),
                _ => decorated = None,
            }
        }
    }

    fn add_imports(&mut self, tokens: &[Token]) {
        let Some(at) = tokens.iter().position(|it| it.text == "import") else {
            return;
        };
        let path = |tokens: &[Token]| {
            let own = tokens.iter().take_while(|it| it.text != "as");
            Vec::from_iter(own.filter(|it| it.is_name()).map(|it| it.text)).join("/")
        };
        let from = tokens.get(1..at).unwrap_or_default();
        let dots = from.iter().take_while(|it| it.text == ".").count();
        for names in tokens[at + 1..].split(|it| it.text == ",") {
            let whole = format!("{}/{}", path(from), path(names));
            let whole = whole.trim_matches('/');
            let ends = whole.match_indices('/').map(|it| it.0).chain([whole.len()]);
            (self.imports).extend(ends.map(|end| (dots, whole[..end].to_owned())));
        }
    }

    /// The lines of the statement that has this one.
    pub fn statement_around(&self, line: u32) -> [u32; 2] {
        let all = self.statements.iter().map(|it| it.lines);
        let around = all.filter(|&[first, last]| (first..=last).contains(&line));
        around.fold([line; 2], |all, it| [all[0].min(it[0]), all[1].max(it[1])])
    }
}

fn last_line(token: &Token) -> u32 {
    token.line + token.text.matches('\n').count() as u32
}

fn has_code(statement: &statements::Statement) -> bool {
    let is_text = |it: &Token| it.text.ends_with(['"', '\'']);
    !matches!(
        statement.keyword(),
        "else" | "finally" | "global" | "nonlocal"
    ) && !statement.tokens.iter().all(is_text)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = "import a.b as c, d
from ..e import (f,
                 g as h)
class Grid:
    @cached
    def step(self,
             n):
        '''Two
        lines.'''
        global total
        if n: return 1
        else:
            return g(1,
                     2)
";

    #[test]
    fn statements_without_code_are_left_out() {
        let outline = Outline::of(SOURCE);
        let in_step = outline
            .statements
            .iter()
            .filter(|it| it.function == "Grid.step");
        assert_eq!(
            Vec::from_iter(in_step.map(|it| it.lines)),
            [[11, 11], [11, 11], [13, 14]]
        );
        assert_eq!(outline.statement_around(14), [13, 14]);
        assert_eq!(outline.statement_around(9), [9, 9]);
        let (name, header, start) = ("Grid.step".to_owned(), [5, 7], 11);
        assert_eq!(
            outline.functions,
            [Function {
                name,
                header,
                start
            }]
        );
    }

    #[test]
    fn imports_name_each_package_and_what_may_be_a_submodule() {
        let imports = Outline::of(SOURCE).imports;
        let shown = Vec::from_iter(imports.iter().map(|(dots, path)| format!("{dots}{path}")));
        assert_eq!(shown, ["0a", "0a/b", "0d", "2e", "2e/f", "2e", "2e/g"]);
    }
}
