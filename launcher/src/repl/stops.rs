//! The arguments of `catch` and `dprintf`.

use std::iter::Peekable;
use std::str::Chars;

use whyhang_model::debug::{Catch, Conversion, ExceptionEvent, LogPart};

use super::words;

const EXAMPLE: &str = r#"Write it as: dprintf solver.c:141,"i is %d\n", i"#;

pub fn catch((event, pattern): (&str, &str)) -> Result<Catch, String> {
    let pattern = Some(pattern.to_owned()).filter(|it| !it.is_empty());
    let event = match words::find(words::EVENTS, event, "event to catch")?.name {
        "throw" => ExceptionEvent::Throw,
        "rethrow" => ExceptionEvent::Rethrow,
        "catch" => ExceptionEvent::Catch,
        _ if pattern.is_some() => return Err("Only `if EXPR` may follow `catch nan`.".to_owned()),
        _ => return Ok(Catch::Nan),
    };
    Ok(Catch::Exception(event, pattern))
}

/// Gives the text of the location too.
pub fn dprintf(text: &str) -> Result<(&str, Vec<LogPart>), String> {
    // A file's name may be quoted as well.
    let is_format = |&at: &usize| text[..at].ends_with([',', ' ', '\t']);
    let start = text.match_indices('"').map(|it| it.0).find(is_format);
    let (location, rest) = text.split_at(start.ok_or(EXAMPLE)?);
    let location = location.trim_end().trim_end_matches(',').trim_end();
    Ok((location, message(&rest[1..], EXAMPLE)?))
}

/// A format, from after its first quote, and its arguments.
pub fn message(text: &str, usage: &str) -> Result<Vec<LogPart>, String> {
    let mut rest = text.chars().peekable();
    let format = string_literal(&mut rest)?;
    let rest = String::from_iter(rest);
    let arguments = match rest.trim() {
        "" => Vec::new(),
        list => split_arguments(list.strip_prefix(',').ok_or(usage)?),
    };
    log_parts(&format, &arguments)
}

/// From after its first quote.
fn string_literal(rest: &mut Peekable<Chars>) -> Result<String, String> {
    let mut text = String::new();
    loop {
        text.push(
            match rest.next().ok_or("The format lacks its closing quote.")? {
                '"' => return Ok(text),
                '\\' => match rest.next().unwrap_or('\\') {
                    'n' => '\n',
                    't' => '\t',
                    'r' => continue,
                    plain @ ('"' | '\'' | '\\' | '?') => plain,
                    other => {
                        return Err(format!("The format cannot have \\{other}. Leave it out."));
                    }
                },
                plain => plain,
            },
        );
    }
}

/// At the commas that lie outside brackets and quotes.
fn split_arguments(text: &str) -> Vec<&str> {
    let (mut depth, mut quote, mut is_escaped) = (0usize, None, false);
    let is_separator = |it: char| {
        match (quote, it) {
            _ if std::mem::take(&mut is_escaped) => {}
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) => quote = quote.filter(|_| it != open),
            (None, '"' | '\'') => quote = Some(it),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth = depth.saturating_sub(1),
            (None, _) => return it == ',' && depth == 0,
        }
        false
    };
    text.split(is_separator).map(str::trim).collect()
}

fn log_parts(format: &str, arguments: &[&str]) -> Result<Vec<LogPart>, String> {
    let (mut rest, mut parts, mut used) = (format.chars().peekable(), Vec::new(), 0);
    while let Some(next) = rest.next() {
        if next == '%' && rest.next_if_eq(&'%').is_none() {
            let expression = arguments.get(used).copied().unwrap_or_default();
            parts.push(LogPart::Value(expression.into(), conversion(&mut rest)?));
            used += 1;
        } else if let Some(LogPart::Text(text)) = parts.last_mut() {
            text.push(next);
        } else {
            parts.push(LogPart::Text(next.into()));
        }
    }
    let given = arguments.iter().filter(|it| !it.is_empty()).count();
    match used == given && given == arguments.len() {
        true => Ok(parts),
        false => Err(format!(
            "Give one expression for each conversion: the format has {used}, and {given} follow."
        )),
    }
}

/// From after its `%`. None for `%V`.
fn conversion(rest: &mut Peekable<Chars>) -> Result<Option<Conversion>, String> {
    let mut run_of = |set: &str, most: usize| {
        String::from_iter(std::iter::from_fn(|| rest.next_if(|it| set.contains(*it))).take(most))
    };
    let number = |digits: String| {
        let number = format!("0{digits}").parse::<u8>();
        number.map_err(|_| "A width or a precision can be at most 255.")
    };
    let flags = run_of("-+ #0", 5);
    let width = number(run_of("0123456789", 9))?;
    let precision = match run_of(".", 1).is_empty() {
        true => None,
        false => Some(number(run_of("0123456789", 9))?),
    };
    let bits = match run_of("hlLzjtq", 2).as_str() {
        "" => 32,
        "h" => 16,
        "hh" => 8,
        _ => 64,
    };
    match rest.next() {
        Some('V') => Ok(None),
        Some(letter) if "diuxXocfFeEgGaAsp".contains(letter) => Ok(Some(Conversion {
            flags,
            width,
            precision,
            bits,
            letter,
        })),
        other => Err(format!(
            "`%{}` is no conversion. Use %d, %u, %x, %c, %f, %e, %g, %s, %p, or %V for any value.",
            String::from_iter(other)
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_format_is_taken_apart_and_commas_in_an_argument_stay_in_it() {
        let (location, parts) = dprintf(r#"a.f90:3 , "%% \"%-8.3lf\"%V\n", u(i, j), ','"#).unwrap();
        let conversion = Conversion {
            flags: "-".into(),
            width: 8,
            precision: Some(3),
            bits: 64,
            letter: 'f',
        };
        let expected = [
            LogPart::Text("% \"".into()),
            LogPart::Value("u(i, j)".into(), Some(conversion)),
            LogPart::Text("\"".into()),
            LogPart::Value("','".into(), None),
            LogPart::Text("\n".into()),
        ];
        assert_eq!((location, &parts[..]), ("a.f90:3", &expected[..]));
        let again = format!("f,{}", LogPart::as_typed(&parts));
        assert_eq!(dprintf(&again), Ok(("f", parts)));
        assert_eq!(dprintf(r#""a b.c":3 "x""#).unwrap().0, r#""a b.c":3"#);
    }

    #[test]
    fn a_wrong_format_is_refused() {
        for text in [
            "f",
            r#"f,"a"#,
            r#"f,"%d""#,
            r#"f,"a", i"#,
            r#"f,"%d" i"#,
            r#"f,"%d",, i"#,
            r#"f,"%n", i"#,
            r#"f,"%*d", i"#,
            r#"f,"%999d", i"#,
            r#"f,"%"#,
        ] {
            assert!(dprintf(text).is_err(), "{text}");
        }
    }
}
