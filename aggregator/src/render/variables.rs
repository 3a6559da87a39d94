//! The values of a finding's variables, grouped by rank.

use std::collections::{BTreeMap, BTreeSet};

use whyhang_analysis::wording::english;
use whyhang_model::{RankSet, Reading};

use super::page::{FAINT, PLAIN, Page, WIDTH, fill, pad, width};
use whyhang_diagnosis::findings::ShownVariable;

pub const CAPTION: &str = "These are the present values, which may have changed since the branch.";
/// Further groups are summed up.
const MAX_GROUPS: usize = 4;
const MIN_DIGITS: usize = 4;
/// Enough to tell any two numbers of 64 bits apart.
const MAX_DIGITS: usize = 17;

pub struct VariableRow {
    pub name: String,
    /// Such as `rank 2: 4.3e-07`.
    pub cells: Vec<String>,
}

pub fn write(page: &mut Page, variables: &[ShownVariable]) {
    let rows = rows(variables);
    let Some(name_width) = rows.iter().map(|row| width(&row.name) + 2).max() else {
        return;
    };
    for row in &rows {
        let lines = fill(row.cells.iter(), "  ", WIDTH.saturating_sub(name_width + 4));
        for (index, line) in lines.iter().enumerate() {
            let name = pad(if index == 0 { &row.name } else { "" }, name_width);
            page.line(PLAIN, &format!("    {name}{line}"));
        }
    }
    if has_known_value(variables) {
        page.paragraph(FAINT, "    ", CAPTION);
    }
}

pub fn has_known_value(variables: &[ShownVariable]) -> bool {
    let mut groups = variables.iter().flat_map(|it| &it.groups);
    groups.any(|(reading, _)| reading.is_known())
}

/// Variables that are unknown for the same reason share a row.
pub fn rows(variables: &[ShownVariable]) -> Vec<VariableRow> {
    let mut rows = Vec::<VariableRow>::new();
    let mut row_of_reason = BTreeMap::new();
    for it in variables {
        let name = &it.variable.name;
        let is_ambiguous = variables
            .iter()
            .filter(|it| it.variable.name == *name)
            .count()
            > 1;
        let name = match it.variable.function.as_deref().filter(|_| is_ambiguous) {
            Some(function) => format!("{name} in {function}"),
            None => name.clone(),
        };
        if let [(reading, _)] = it.groups[..]
            && !reading.is_known()
        {
            let reason = (reading, &it.variable.function);
            let at = *row_of_reason.entry(reason).or_insert(rows.len());
            if let Some(row) = rows.get_mut(at) {
                row.name += &format!(", {name}");
                continue;
            }
        }
        let mut cells = cells(it);
        cells.extend(it.is_changing.then(|| "(changing)".to_owned()));
        rows.push(VariableRow { name, cells });
    }
    rows
}

fn cells(variable: &ShownVariable) -> Vec<String> {
    if variable.is_rank_number() {
        return vec!["each rank's own number".to_owned()];
    }
    let groups = &variable.groups;
    let is_long = groups.len() > MAX_GROUPS;
    let (shown, rest) = groups.split_at(if is_long {
        MAX_GROUPS - 1
    } else {
        groups.len()
    });
    // Two groups must not look alike.
    let are_distinct = |&digits: &usize| {
        let texts = shown.iter().map(|&(it, _)| text(variable, it, digits));
        BTreeSet::from_iter(texts).len() == shown.len()
    };
    let digits = (MIN_DIGITS..MAX_DIGITS)
        .find(are_distinct)
        .unwrap_or(MAX_DIGITS);
    let cell = |&(reading, ranks): &(Reading, &RankSet)| {
        format!(
            "{}: {}",
            english::ranks(ranks),
            text(variable, reading, digits)
        )
    };
    let mut cells = Vec::from_iter(shown.iter().map(cell));

    let (numbers, others): (Vec<&(Reading, &RankSet)>, Vec<_>) =
        rest.iter().partition(|(it, _)| number(*it).is_some());
    let by_number = |a: &&&(Reading, _), b: &&&(Reading, _)| {
        let [a, b] = [a, b].map(|it| number(it.0).unwrap_or_default());
        a.total_cmp(&b)
    };
    match (
        numbers.iter().min_by(by_number),
        numbers.iter().max_by(by_number),
    ) {
        (Some(only), _) if numbers.len() == 1 => cells.push(cell(only)),
        (Some(least), Some(most)) => cells.push(format!(
            "{}: {} to {}",
            english::ranks(&RankSet::union_of(numbers.iter().map(|it| it.1))),
            text(variable, least.0, digits),
            text(variable, most.0, digits)
        )),
        _ => {}
    }
    cells.extend(others.into_iter().take(MAX_GROUPS).map(cell));
    cells
}

/// None unless it is finite.
pub fn number(reading: Reading) -> Option<f64> {
    (reading.number()).filter(|it| it.is_finite() && !matches!(reading, Reading::Bool(_)))
}

/// With all the digits that the value has.
pub fn exact_text(variable: &ShownVariable, reading: Reading) -> String {
    text(variable, reading, MAX_DIGITS)
}

fn text(variable: &ShownVariable, reading: Reading, digits: usize) -> String {
    let is_python = variable.variable.line.path.ends_with(".py");
    match reading {
        Reading::Bool(true) if is_python => "True".to_owned(),
        Reading::Bool(false) if is_python => "False".to_owned(),
        Reading::Bool(value) => value.to_string(),
        Reading::Signed(value) => value.to_string(),
        Reading::Unsigned(value) => value.to_string(),
        Reading::Single(bits) => float(f32::from_bits(bits), digits),
        Reading::Double(bits) => float(f64::from_bits(bits), digits),
        Reading::Length(length) => format!("length {length}"),
        Reading::Null => if is_python { "None" } else { "null" }.to_owned(),
        Reading::NotNull => if is_python { "not None" } else { "not null" }.to_owned(),
        Reading::OptimisedOut => "optimised out".to_owned(),
        Reading::FrameReturned => match &variable.variable.function {
            Some(function) => format!("gone, as `{function}` has returned"),
            None => "gone, as the function has returned".to_owned(),
        },
        Reading::OutOfScope => "out of scope".to_owned(),
        Reading::Unreadable => "not readable".to_owned(),
    }
}

/// Like C's `%g`, but with no digits that the value does not need.
pub fn float(value: impl std::fmt::LowerExp, digits: usize) -> String {
    let forms = [format!("{value:e}"), format!("{value:.*e}", digits - 1)];
    let [shortest, rounded] = forms.each_ref().map(|form| form.split_once('e'));
    let Some((shortest, rounded)) = shortest.zip(rounded) else {
        return forms[0].clone();
    };
    let (mantissa, exponent) = std::cmp::min_by_key(shortest, rounded, |form| form.0.len());
    let [mantissa, whole] = [mantissa.to_owned(), format!("{mantissa}e{exponent}")]
        .map(|text| text.parse::<f64>().unwrap_or_default());
    match exponent.parse::<i32>().unwrap_or_default() {
        -4..=5 => whole.to_string(),
        exponent => format!("{mantissa}e{exponent:+03}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_are_short() {
        let texts = [
            4.3e-7,
            0.1,
            50.0,
            1.23456789e10,
            -0.000123456,
            f64::NAN,
            5e-324,
        ];
        assert_eq!(
            texts.map(|value| float(value, 4)),
            [
                "4.3e-07",
                "0.1",
                "50",
                "1.235e+10",
                "-0.0001235",
                "NaN",
                "5e-324"
            ]
        );
        assert_eq!(float(0.1f32, MAX_DIGITS), "0.1");
        assert_eq!(float(0.1 + 0.2, MAX_DIGITS), "0.30000000000000004");
    }
}
