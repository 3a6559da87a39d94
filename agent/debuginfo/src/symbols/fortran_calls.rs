//! The true lines of Fortran's MPI calls.
//!
//! gfortran gives no line to a call through a generic interface whose arguments are all plain
//! variables, such as `call MPI_Barrier(comm, ierr)` under `use mpi`. The line table then names the
//! `subroutine`, `if` or `do` statement around it, and only the source shows which line is meant.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;

use whyhang_model::MpiCall;

pub struct FortranOutline(Vec<(RangeInclusive<u32>, Statement)>);

enum Statement {
    Opens,
    Closes,
    Call(MpiCall),
    Other,
}

impl FortranOutline {
    /// None for another language.
    pub fn new(path: &Path, text: &str) -> Option<Self> {
        let fixed_form = match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "f" | "for" | "ftn" => true,
            "f90" | "f95" | "f03" | "f08" | "f18" => false,
            _ => return None,
        };
        let mut statements = Vec::<(RangeInclusive<u32>, String)>::new();
        for (line, number) in text.lines().zip(1..) {
            let code = line.split('!').next().unwrap_or_default().trim_end();
            if code.is_empty() || (fixed_form && code.starts_with(['c', 'C', '*'])) {
                continue;
            }
            let is_marked = code
                .strip_prefix("     ")
                .is_some_and(|c| !c.starts_with([' ', '0']));
            match statements.last_mut() {
                Some((lines, joined)) if joined.ends_with('&') || (fixed_form && is_marked) => {
                    *lines = *lines.start()..=number;
                    joined.push_str(code);
                }
                _ => statements.push((number..=number, code.to_owned())),
            }
        }
        let classified = statements
            .into_iter()
            .map(|(lines, code)| (lines, classify(&code)));
        Some(Self(classified.collect()))
    }

    /// If a construct opens at `line`, the MPI calls that stand just once directly within it.
    pub fn calls_within(&self, line: u32) -> BTreeMap<MpiCall, u32> {
        let mut statements = self.0.iter().skip_while(|(lines, _)| *lines.end() < line);
        let mut calls = BTreeMap::new();
        let opens = statements.next().filter(|(lines, _)| lines.contains(&line));
        let mut depth = usize::from(matches!(opens, Some((_, Statement::Opens))));
        while let Some((lines, statement)) = statements.next().filter(|_| depth > 0) {
            match statement {
                Statement::Opens => depth += 1,
                Statement::Closes => depth -= 1,
                Statement::Call(call) if depth == 1 => {
                    let first = Some(*lines.start()).filter(|_| !calls.contains_key(call));
                    calls.insert(call.clone(), first);
                }
                _ => {}
            }
        }
        let unique = calls
            .into_iter()
            .filter_map(|(call, line)| Some((call, line?)));
        unique.collect()
    }
}

fn classify(code: &str) -> Statement {
    const CONSTRUCTS: [&str; 8] = [
        "if",
        "do",
        "select",
        "block",
        "associate",
        "subroutine",
        "function",
        "program",
    ];
    let lower = code.to_ascii_lowercase();
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    // A construct may have a name in front.
    let labelled = lower
        .split_once(':')
        .filter(|(name, rest)| name.trim().chars().all(is_name) && !rest.starts_with(':'));
    let body = labelled.map_or(&*lower, |(_, rest)| rest);
    let unquoted = body.split(['"', '\'']).next().unwrap_or_default();
    let words = unquoted
        .split(|c| !is_name(c))
        .filter(|word| !word.is_empty());
    let words: Vec<_> = words.collect();
    let closes = |construct| CONSTRUCTS.contains(&construct);
    match words[..] {
        ["call", name, ..] => MpiCall::from_symbol(name).map_or(Statement::Other, Statement::Call),
        ["end"] => Statement::Closes,
        ["end", construct, ..] if closes(construct) => Statement::Closes,
        ["end", ..] => Statement::Other,
        [first, ..] if first.strip_prefix("end").is_some_and(closes) => Statement::Closes,
        // A loop that ends at a label has no `end do` to match.
        ["do", label, ..] if label.parse::<u32>().is_ok() => Statement::Other,
        ["if", ..] if body.ends_with("then") => Statement::Opens,
        ["do" | "select" | "associate" | "program", ..] | ["block"] => Statement::Opens,
        _ if words.contains(&"subroutine") || words.contains(&"function") => Statement::Opens,
        _ => Statement::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = "\
subroutine swap(comm, &
                rank)
  CALL MPI_BARRIER(comm, ierr)  ! call MPI_Wait(a)
  odd: if (rank == 1) then
    call MPI_Barrier(comm, ierr)
    call MPI_Wait(a, status, ierr)
  else
    call MPI_Wait(b, status, ierr)
  endif odd
  call MPI_Recv(x, 1, kind, 0, 0, &
                comm, status, ierr)
end subroutine
subroutine other()
  call MPI_Finalize(ierr)
end
";

    #[test]
    fn only_a_constructs_own_unambiguous_calls_count() {
        for text in [SOURCE.to_owned(), SOURCE.replace('\n', "\r\n")] {
            let outline = FortranOutline::new(Path::new("a.F90"), &text).unwrap();
            let calls = |line| {
                let calls = outline.calls_within(line).into_iter();
                Vec::from_iter(calls.map(|(call, line)| format!("{} {line}", call.name())))
            };
            assert_eq!(calls(2), ["MPI_Barrier 3", "MPI_Recv 10"]);
            assert_eq!(calls(4), ["MPI_Barrier 5"]);
            assert!(calls(3).is_empty() && calls(11).is_empty());
        }
    }
}
