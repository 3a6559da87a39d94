//! The values that an expression has in many ranks, in a few lines.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashMap;
use whyhang_model::debug::array::Occurrences;
use whyhang_model::{RankSet, Value};

use crate::array_values;
use whyhang_analysis::wording::{arrays, english, refusals};

/// Up to this many groups have a line each.
const MAX_GROUPS: usize = 8;
const MAX_OUTLIERS: usize = 5;
/// A set with more ranges is shortened.
const MAX_RANGES: usize = 32;
/// Outliers lie more than this many interquartile ranges beyond a quartile: Tukey's outer fences.
const FENCE: f64 = 3.0;
/// The hexadecimal digits of an address that the kernel chose at random.
const ADDRESS_DIGITS: std::ops::RangeInclusive<usize> = 7..=12;

#[derive(Clone)]
struct Group<'a> {
    text: Cow<'a, str>,
    value: &'a Value,
    ranks: Cow<'a, RankSet>,
}

/// One line for each group, such as `[0-3,5] 128`, or a summary where the groups are many.
pub fn describe(values: &BTreeMap<Value, RankSet>) -> Vec<String> {
    lines_of(&grouped(&worded(values)), values)
}

/// The same for an editor. A value that all of `asked` share is given without them.
pub fn in_one_line(values: &BTreeMap<Value, RankSet>, asked: &RankSet) -> String {
    match &grouped(&worded(values))[..] {
        [only] if *only.ranks == *asked => only.text.replace('\n', " "),
        groups => {
            // Editors cut a long line, and a NaN must not be lost with its end.
            let mut lines = lines_of(groups, values);
            lines.rotate_right(remarks(groups, values).count());
            Vec::from_iter(lines.iter().map(|line| line.trim())).join("  ")
        }
    }
}

fn grouped(values: &BTreeMap<Value, RankSet>) -> Vec<Group<'_>> {
    let groups = values.iter().map(|(value, ranks)| Group {
        text: Cow::Borrowed(&value.text),
        value,
        ranks: Cow::Borrowed(ranks),
    });
    let mut groups = merged(groups.filter(|g| !g.ranks.is_empty()).collect(), false);
    if groups.len() > MAX_GROUPS {
        groups = merged(groups, true);
    }
    groups
}

/// `original` still has the summaries and the places of NaNs as facts.
fn lines_of(groups: &[Group], original: &BTreeMap<Value, RankSet>) -> Vec<String> {
    let remarks = remarks(groups, original);
    let (numbers, mut others): (Vec<_>, Vec<_>) = groups.iter().partition(|g| g.finite().is_some());
    let mut lines = Vec::new();
    match numbers.len() > MAX_GROUPS {
        true => lines = summary(numbers),
        false => others.extend(numbers),
    }
    let is_cut = others.len() > MAX_GROUPS;
    for line in listing(others) {
        let indent = " ".repeat(
            line.find("] ")
                .map_or(0, |end| line[..end].chars().count() + 2),
        );
        let indent = |index| if index == 0 { "" } else { &indent[..] };
        lines.extend((line.split('\n').enumerate()).map(|(at, it)| format!("{}{it}", indent(at))));
    }
    if is_cut {
        lines.extend(array_values::overall(original));
    }
    lines.extend(remarks);
    lines
}

/// With all their words in their texts. Where its NaNs are does not set a value apart.
fn worded(values: &BTreeMap<Value, RankSet>) -> Cow<'_, BTreeMap<Value, RankSet>> {
    let is_plain =
        |it: &Value| it.errors.is_empty() && it.summaries.is_empty() && it.nans.count == 0;
    if values.keys().all(is_plain) {
        return Cow::Borrowed(values);
    }
    let mut all = BTreeMap::<_, RankSet>::new();
    for (value, ranks) in values {
        let mut value = refusals::with_errors_inline(value);
        value.nans = Occurrences::default();
        *all.entry(value).or_default() |= ranks;
    }
    Cow::Owned(all)
}

impl Group<'_> {
    fn number(&self) -> Option<f64> {
        self.value.number.map(arrays::real)
    }

    fn finite(&self) -> Option<f64> {
        self.number().filter(|number| number.is_finite())
    }

    /// Such as `<optimized out>`, an error or a NaN: these keep their lines among many others.
    fn stands_out(&self) -> bool {
        (self.text.starts_with('<') && !self.text.starts_with("<shape "))
            || self.value.has_nan
            || self.value.number.is_some()
    }

    fn line(&self) -> String {
        format!("[{}] {}", set(&self.ranks), self.text)
    }
}

fn set(ranks: &RankSet) -> String {
    match ranks.ranges().nth(MAX_RANGES) {
        None => ranks.to_string(),
        Some(_) => format!(
            "{}: {}",
            english::short_set(ranks),
            english::count(ranks.len(), "rank")
        ),
    }
}

fn union(groups: &[&Group]) -> RankSet {
    RankSet::union_of(groups.iter().map(|group| &*group.ranks))
}

/// Each rank has its own addresses, which must not keep equal strings or references apart.
/// Where the groups are still many, `all` hides the other addresses too.
fn merged(groups: Vec<Group>, all: bool) -> Vec<Group> {
    let (mut kept, mut alike) = (Vec::new(), HashMap::<_, Vec<Group>>::default());
    for group in groups {
        match without_addresses(&group, all) {
            Some(text) => (alike
                .entry((text, group.value.number, group.value.has_nan))
                .or_default())
            .push(group),
            None => kept.push(group),
        }
    }
    for ((text, ..), mut groups) in alike {
        if groups.len() > 1 {
            groups[0].ranks = Cow::Owned(union(&Vec::from_iter(&groups)));
            groups[0].text = Cow::Owned(text);
        }
        kept.push(groups.swap_remove(0));
    }
    kept
}

/// None if it has none to hide.
fn without_addresses(group: &Group, all: bool) -> Option<String> {
    let (mut text, mut rest) = (String::new(), &*group.text);
    // Under `print/x`, numbers look like addresses, but have no type or name before them.
    let all = all
        && group.value.number.is_none()
        && !rest.trim_start_matches(['{', '(']).starts_with("0x");
    while let Some((before, after)) = rest.split_once("0x") {
        let (digits, after) =
            after.split_at(after.bytes().take_while(u8::is_ascii_hexdigit).count());
        let is_explained = before.ends_with('@')
            || [" \"", " '", " L\"", ":"]
                .iter()
                .any(|start| after.starts_with(start))
            || (after.starts_with(" <")
                && !after.starts_with(" <repeats")
                && !after.starts_with(" <error"));
        let is_hidden = ADDRESS_DIGITS.contains(&digits.len())
            && (is_explained || (all && before.ends_with(' ')));
        text.extend([before, "0x", if is_hidden { "…" } else { digits }]);
        rest = after;
    }
    text.contains("0x…").then(|| text + rest)
}

/// In the order of ranks. Of too many, those that stand out or have the most ranks are shown.
fn listing(mut groups: Vec<&Group>) -> Vec<String> {
    let mut left_out = Vec::new();
    let numbers = groups
        .iter()
        .filter(|group| group.finite().is_some())
        .count();
    if groups.len() > MAX_GROUPS + numbers {
        let weight = |group: &&Group| {
            let rank = (
                group.finite().is_some(),
                group.stands_out(),
                group.ranks.len(),
            );
            (std::cmp::Reverse(rank), group.ranks.first())
        };
        groups.select_nth_unstable_by_key(MAX_GROUPS + numbers, weight);
        left_out = groups.split_off(MAX_GROUPS + numbers);
    }
    groups.sort_by_key(|group| group.ranks.first());
    let mut lines = Vec::from_iter(groups.into_iter().map(Group::line));
    match left_out[..] {
        [] => {}
        [only] => lines.push(only.line()),
        _ => lines.push(format!(
            "[{}] {} more values: `focus` on fewer ranks to see them",
            set(&union(&left_out)),
            english::number(left_out.len() as u64),
        )),
    }
    lines
}

fn summary(groups: Vec<&Group>) -> Vec<String> {
    let (everyone, count) = (union(&groups), english::number(groups.len() as u64));
    let mut sorted = Vec::from_iter(groups.into_iter().filter_map(|g| Some((g.finite()?, g))));
    // Large integers may be equal as floats.
    sorted.sort_unstable_by(|(a, one), (b, other)| {
        a.total_cmp(b)
            .then_with(|| one.value.number.cmp(&other.value.number))
    });
    let total: u64 = sorted.iter().map(|(_, group)| group.ranks.len()).sum();
    let quartile = |quarters: u64| {
        let mut below = 0;
        let reaches = sorted.iter().position(|(_, group)| {
            below += group.ranks.len();
            below * 4 >= total * quarters
        });
        sorted[reaches.unwrap_or(0)]
    };
    let [(low, _), (median, middle), (high, _)] = [1, 2, 3].map(quartile);
    let usual = low - FENCE * (high - low)..=high + FENCE * (high - low);
    let mut lines = vec![
        format!("[{}] {count} different numbers", set(&everyone)),
        format!("  minimum {}", sorted[0].1.line()),
        format!("  median  {}", middle.line()),
        format!("  maximum {}", sorted[sorted.len() - 1].1.line()),
    ];
    sorted.retain(|(number, _)| !usual.contains(number));
    sorted.sort_by(|(a, _), (b, _)| (b - median).abs().total_cmp(&(a - median).abs()));
    let outliers = Vec::from_iter(sorted.into_iter().map(|(_, group)| group));
    let shown = if outliers.len() > MAX_OUTLIERS + 1 {
        MAX_OUTLIERS
    } else {
        outliers.len()
    };
    let (farthest, others) = outliers.split_at(shown);
    lines.extend(
        farthest
            .iter()
            .map(|group| format!("  outlier {}", group.line())),
    );
    if !others.is_empty() {
        let count = english::number(others.len() as u64);
        lines.push(format!(
            "  {count} more outliers in [{}]",
            set(&union(others))
        ));
    }
    lines
}

fn remarks(
    groups: &[Group],
    values: &BTreeMap<Value, RankSet>,
) -> impl Iterator<Item = String> + use<> {
    let remark = |what: &str, has_it: fn(&&Group) -> bool| {
        let ranks = union(&Vec::from_iter(groups.iter().filter(has_it)));
        let noun = english::agree(&ranks, "rank", "ranks");
        (!ranks.is_empty()).then(|| format!("{what} in {noun} {}", set(&ranks)))
    };
    let nan = remark("NaN", |group| group.value.has_nan);
    let infinity = remark("Infinity", |group| {
        group.number().is_some_and(f64::is_infinite)
    });
    nan.into_iter()
        .chain(array_values::nan_places(values))
        .chain(infinity)
}

#[cfg(test)]
mod tests {
    use whyhang_model::debug::array::*;
    use whyhang_model::{Number, Rank};

    use super::*;

    fn text(text: impl Into<String>) -> Value {
        Value {
            text: text.into(),
            ..Value::default()
        }
    }

    fn real(number: f64) -> Value {
        Value {
            text: number.to_string().to_lowercase(),
            number: Some(Number::Float(number.to_bits())),
            has_nan: number.is_nan(),
            ..Value::default()
        }
    }

    fn lines(size: u32, value: impl Fn(u32) -> Value) -> Vec<String> {
        let mut values = BTreeMap::<_, RankSet>::new();
        for rank in 0..size {
            values.entry(value(rank)).or_default().insert(Rank(rank));
        }
        describe(&values)
    }

    #[test]
    fn few_groups_follow_the_order_of_ranks() {
        let value = |rank| match rank {
            4 => real(1.0),
            6 => text("<optimized out>"),
            _ => real(128.0),
        };
        assert_eq!(
            lines(7, value),
            ["[0-3,5] 128", "[4] 1", "[6] <optimized out>"]
        );
    }

    #[test]
    fn many_numbers_become_extremes_and_outliers() {
        let value = |rank| match rank {
            7 => real(1e6),
            9 => real(f64::NAN),
            11 => real(f64::NEG_INFINITY),
            20 => real(-500.0),
            30 => text("<optimized out>"),
            _ => real(f64::from(rank)),
        };
        let expected = [
            "[0-8,10,12-29,31-63] 61 different numbers",
            "  minimum [20] -500",
            "  median  [34] 34",
            "  maximum [7] 1000000",
            "  outlier [7] 1000000",
            "  outlier [20] -500",
            "[9] nan",
            "[11] -inf",
            "[30] <optimized out>",
            "NaN in rank 9",
            "Infinity in rank 11",
        ];
        assert_eq!(lines(64, value), expected);
    }

    #[test]
    fn a_million_different_values_take_a_few_lines() {
        let lines = lines(1 << 20, |rank| match rank % 2 {
            0 => real(f64::from(rank)),
            _ => text(format!("{{id = {rank}}}")),
        });
        assert_eq!(lines.len(), 4 + MAX_GROUPS + 1, "{lines:#?}");
        assert_eq!(lines[3], "  maximum [1048574] 1048574");
        assert_eq!(lines[4], "[1] {id = 1}");
        assert!(lines[12].ends_with("524,280 more values: `focus` on fewer ranks to see them"));
    }

    #[test]
    fn many_different_arrays_are_also_summed_up_together() {
        let number = |it: u32| Number::Integer(it.into());
        let lines = lines(10, |rank| {
            let (first, step, count) = (1, 1, 2000);
            let shape = ArrayShape {
                notation: Notation::Fortran,
                element: ElementType {
                    class: ElementClass::Signed,
                    size: 4,
                },
                axes: vec![Axis { first, step, count }],
                fixed: vec![(0, 7)],
            };
            let statistics = Statistics {
                minimum: (number(rank / 2), 0),
                maximum: (number(100 + rank), 9),
                mean: number(rank + 10),
            };
            let summary = ArraySummary {
                shape,
                statistics: Some(statistics),
                nans: Occurrences::default(),
                infinities: Occurrences::default(),
            };
            Value {
                summaries: vec![(0, summary)],
                ..Value::default()
            }
        });
        let first = "[0] <shape (2000), bounds (7,1:2000), minimum 0 at (7,1), \
                     maximum 100 at (7,10), mean 10>";
        assert_eq!(lines[0], first);
        let overall = [
            "[0-9] all together",
            "  minimum [0-1] 0",
            "  maximum [9] 109",
            "  mean    14.5",
        ];
        assert_eq!(lines[MAX_GROUPS + 1..], overall);
    }

    #[test]
    fn addresses_do_not_keep_equal_values_apart() {
        let at = |rank: u32| format!("0x55d0c0de{rank:04x}");
        let string = |rank| {
            text(format!(
                "{} \"{}\"",
                at(rank),
                if rank == 2 { "b" } else { "a" }
            ))
        };
        assert_eq!(
            lines(4, string),
            ["[0-1,3] 0x… \"a\"", "[2] 0x55d0c0de0002 \"b\""]
        );
        let pointer = |rank| {
            text(format!(
                "(int *) {}",
                if rank == 1 { "0x0".into() } else { at(rank) }
            ))
        };
        assert_eq!(lines(3, pointer).len(), 3);
        assert_eq!(
            lines(20, pointer),
            ["[0,2-19] (int *) 0x…", "[1] (int *) 0x0"]
        );
        let numbers = |rank| text(format!("{{0x1, {}}}", at(rank)));
        assert_eq!(lines(20, numbers).len(), MAX_GROUPS + 1);
    }
}
