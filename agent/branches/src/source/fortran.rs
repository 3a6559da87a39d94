//! The flow graph of a Fortran procedure.

use std::mem::take;

use super::builder::{Builder, Construct, ConstructKind};
use super::expressions;
use super::tokens::{self, Language, Token, bracketed};
use crate::graph::{Exit, FlowGraph, NodeKind, Test};

/// They begin statements that do nothing when the program runs.
const DECLARATIONS: &str = "character common complex data dimension double external format \
    implicit include integer logical parameter real save use";

/// The statements of a file, without its interface blocks.
pub fn statements(text: &str, is_fixed_form: bool) -> Vec<Vec<Token>> {
    let (mut joined, mut goes_on) = (Vec::<Vec<Token>>::new(), false);
    for (mut code, line) in text.lines().zip(1..) {
        if is_fixed_form && code.starts_with(['c', 'C', '*']) {
            continue;
        }
        let is_digit = |rest: &&str| rest.starts_with(|c| matches!(c, '1'..='9'));
        let after_tab = code.strip_prefix('\t').filter(is_digit);
        let marked = (code.strip_prefix("     ").or(after_tab)).filter(|_| is_fixed_form);
        if let Some(rest) = marked.and_then(|it| it.strip_prefix(|c| !" 0\t".contains(c))) {
            (code, goes_on) = (rest, true);
        }
        let mut tokens = tokens::split(code, line, Language::Fortran);
        // The mark may lie in a string that the next line goes on with.
        let Some(is_continued) = tokens.last().map(|it| it.text.trim_end().ends_with('&')) else {
            continue;
        };
        tokens.retain(|token| !token.is("&"));
        match joined.last_mut().filter(|_| goes_on) {
            Some(statement) => statement.extend(tokens),
            None => joined.push(tokens),
        }
        goes_on = is_continued;
    }
    let mut interfaces = 0_usize;
    let is_wanted = |statement: &&[Token]| {
        let words = keywords(statement);
        let opens = words.starts_with("interface") || words.starts_with("abstractinterface");
        interfaces += usize::from(opens);
        let is_outside = interfaces == 0;
        interfaces = interfaces.saturating_sub(usize::from(words.starts_with("endinterface")));
        is_outside && !statement.is_empty()
    };
    let all = joined.iter().flat_map(|it| it.split(|token| token.is(";")));
    all.filter(is_wanted).map(<[Token]>::to_vec).collect()
}

/// The words that a statement begins with, in lower case and without spaces, which Fortran lets
/// one leave out of `end do`. An assignment has none, whatever its variable is called.
fn keywords(statement: &[Token]) -> String {
    let statement = without_label(statement).1;
    let mut rest = statement.get(1..).unwrap_or_default();
    loop {
        rest = match rest {
            [first, ..] if first.is_in("= =>") => return String::new(),
            [first, _, after @ ..] if first.is("%") => after,
            _ => match bracketed(rest) {
                Some((_, after)) => after,
                None => break,
            },
        }
    }
    let words = statement.iter().take_while(|token| token.is_name());
    String::from_iter(words.map(|word| word.text.to_ascii_lowercase()))
}

fn without_label(statement: &[Token]) -> (Option<&str>, &[Token]) {
    match statement {
        [label, rest @ ..] if label.is_number() => (Some(label_of(label)), rest),
        _ => (None, statement),
    }
}

fn label_of(token: &Token) -> &str {
    token.text.trim_start_matches('0')
}

fn ends_procedure(statement: &[Token]) -> bool {
    const UNITS: &str = "subroutine function program module procedure submodule";
    let words = keywords(statement);
    let ends_unit = |rest: &str| rest.is_empty() || UNITS.split(' ').any(|it| rest.starts_with(it));
    words == "contains" || words.strip_prefix("end").is_some_and(ends_unit)
}

/// The graph of the procedure that holds `line`.
pub fn graph(file: &[Vec<Token>], line: u32) -> Option<FlowGraph> {
    let last_line = |statements: &[Vec<Token>]| Some(statements.last()?.last()?.line);
    let mut procedures = file.split_inclusive(|statement| ends_procedure(statement));
    let (header, body) = (procedures.find(|it| last_line(it) >= Some(line))?).split_first()?;
    let mut parser = Parser {
        builder: Builder::new(Language::Fortran),
        last_labels: Vec::new(),
    };
    parser.builder.first_line = Some(header.first()?.line);
    for statement in body {
        parser.labelled(statement)?;
    }
    parser.builder.finish()
}

struct Parser {
    builder: Builder,
    /// For each open loop, the label of the statement that ends it, if it names one.
    last_labels: Vec<Option<String>>,
}

impl Parser {
    fn labelled(&mut self, statement: &[Token]) -> Option<()> {
        self.builder.stand_at(statement);
        let (label, statement) = without_label(statement);
        label.inspect(|label| self.builder.label(label));
        match statement {
            [name, colon, rest @ ..] if colon.is(":") => {
                self.statement(rest)?;
                self.builder.constructs.last_mut()?.name = Some(name.text.clone());
            }
            _ => self.statement(statement)?,
        }
        let is_last = |last: &mut Option<String>| label.is_some() && last.as_deref() == label;
        while self.last_labels.pop_if(is_last).is_some() {
            self.builder.end()?;
        }
        Some(())
    }

    fn statement(&mut self, tokens: &[Token]) -> Option<()> {
        let words = keywords(tokens);
        let begins = |list: &str| list.split(' ').any(|start| words.starts_with(start));
        let open = tokens.iter().position(|token| token.is("("));
        let parenthesised = open.and_then(|open| bracketed(&tokens[open..]));
        let builder = &mut self.builder;
        match words.as_str() {
            "if" => self.conditional(parenthesised?)?,
            "elseif" => {
                self.next_arm()?;
                self.test_arm(parenthesised?.0)?;
            }
            _ if begins("elsewhere") => {}
            _ if begins("else") => self.next_arm()?,
            _ if begins("enddo") => {
                self.last_labels.pop()?;
                builder.end()?;
            }
            _ if begins("endif endselect endblock endassociate") => builder.end()?,
            "block" | "associate" => drop(builder.begin(ConstructKind::Block)),
            "selectcase" | "selecttype" | "selectrank" => builder.begin_switch(parenthesised?.0),
            "case" | "typeis" | "classis" | "rank" => self.case(false)?,
            _ if begins("casedefault classdefault rankdefault") => self.case(true)?,
            _ if !words.is_empty() && tokens[0].is_in("do dowhile") => self.do_loop(tokens)?,
            _ => self.action(tokens)?,
        }
        Some(())
    }

    /// A statement that may follow `if (...)` on its line.
    fn action(&mut self, tokens: &[Token]) -> Option<()> {
        let (builder, words) = (&mut self.builder, keywords(tokens));
        let Some((first, rest)) = tokens.split_first().filter(|_| !words.is_empty()) else {
            builder.evaluate(tokens);
            return Some(());
        };
        let is_meant = |construct: &Construct| match rest {
            [name] => construct.name.as_ref().is_some_and(|own| name.is(own)),
            _ => construct.head().is_some(),
        };
        match first.text.to_ascii_lowercase().as_str() {
            "exit" => builder.leave(is_meant)?,
            "cycle" => builder.skip_round(is_meant)?,
            "return" => builder.exit(Exit::Return),
            "stop" | "error" => builder.open.clear(),
            "go" | "goto" => {
                let rest = &rest[usize::from(first.is("go")).min(rest.len())..];
                match bracketed(rest) {
                    Some((labels, selector)) => self.choose(selector, labels),
                    None => {
                        builder.may_go_to(label_of(rest.first()?));
                        builder.open.clear();
                    }
                }
            }
            "call" if !rest.last()?.is(")") => builder.call(&rest.last()?.text),
            "call" => builder.evaluate(rest),
            "read" | "open" | "write" | "close" => {
                builder.evaluate(rest);
                let is_jump = |it: &&[Token]| it[0].is_in("end err eor") && it[2].is_number();
                let labels = rest.windows(3).filter(is_jump).map(|it| it[2].clone());
                self.choose(&[], &Vec::from_iter(labels));
            }
            _ if first.is_in(DECLARATIONS) || tokens.iter().any(|token| token.is("::")) => {}
            _ if ends_procedure(tokens) => {}
            _ => builder.evaluate(rest),
        }
        Some(())
    }

    /// A computed `go to`, or another statement that may go to one of several labels.
    fn choose(&mut self, selector: &[Token], labels: &[Token]) {
        if labels.is_empty() {
            return;
        }
        self.builder.add(NodeKind::Test(Test {
            operands: expressions::operands(selector, Language::Fortran),
            ..Test::default()
        }));
        for label in labels.iter().filter(|token| token.is_number()) {
            self.builder.may_go_to(label_of(label));
        }
    }

    fn conditional(&mut self, (condition, rest): (&[Token], &[Token])) -> Option<()> {
        if rest.first()?.is_number() {
            self.choose(condition, rest);
            self.builder.open.clear();
            return Some(());
        }
        self.builder.begin(ConstructKind::Block);
        self.test_arm(condition)?;
        if !matches!(rest, [then] if then.is("then")) {
            self.action(rest)?;
            self.builder.end()?;
        }
        Some(())
    }

    fn test_arm(&mut self, condition: &[Token]) -> Option<()> {
        let otherwise = (self.builder).branch(condition, self.builder.test_of(condition));
        self.builder.constructs.last_mut()?.pending = otherwise;
        Some(())
    }

    fn next_arm(&mut self) -> Option<()> {
        self.builder.leave(|_| true)?;
        self.builder.open = take(&mut self.builder.constructs.last_mut()?.pending);
        Some(())
    }

    fn case(&mut self, is_default: bool) -> Option<()> {
        self.builder.leave(|_| true)?;
        self.builder.case(is_default)
    }

    fn do_loop(&mut self, tokens: &[Token]) -> Option<()> {
        let (last_label, control) = without_label(&tokens[1..]);
        self.last_labels.push(last_label.map(str::to_owned));
        let control = &control[usize::from(control.first().is_some_and(|it| it.is(",")))..];
        let builder = &mut self.builder;
        match control {
            [counter, equals, bounds @ ..] if equals.is("=") => {
                builder.calls(bounds);
                builder.begin_loop();
                builder.count_with(counter.text.clone(), true);
                let test = Test {
                    operands: expressions::operands(control, Language::Fortran),
                    bounds: Some(expressions::operands(bounds, Language::Fortran)),
                    ..Test::default()
                };
                builder.go_on_if(&control[..1], test)
            }
            _ => {
                let open = control.iter().position(|token| token.is("("));
                let inside = open.and_then(|open| bracketed(&control[open..]));
                let condition = inside.map_or(&[][..], |(inside, _)| inside);
                builder.begin_loop();
                builder.go_on_if(condition, builder.test_of(condition))
            }
        }
    }
}
