//! Numbers, sets of ranks and lists in English.

use whyhang_model::{Peer, RankSet, Tag};

/// More ranges than this would not fit a line. JSON has them all.
const MAX_RANGES: usize = 8;
const MAX_SET_WIDTH: usize = 28;
const MAX_HOSTS: usize = 4;

/// `1,204`
pub fn number(value: u64) -> String {
    match value {
        0..1000 => value.to_string(),
        _ => format!("{},{:03}", number(value / 1000), value % 1000),
    }
}

/// `1 rank`, `63 ranks`
pub fn count(value: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        number(value),
        if value == 1 { "" } else { "s" }
    )
}

/// `0-5,7`, or its start and end if it is long.
pub fn short_set(ranks: &RankSet) -> String {
    let ranges = ranks.ranges().take(MAX_RANGES + 1);
    let ranges = Vec::from_iter(ranges.map(|range| match range.into_inner() {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    }));
    let whole = ranges.join(",");
    let is_short =
        ranges.len() <= 2 || (ranges.len() <= MAX_RANGES && whole.len() <= MAX_SET_WIDTH);
    let (Some(last), false) = (ranks.last(), is_short) else {
        return whole;
    };
    let cut = |shown: usize| format!("{},…,{last}", ranges[..shown].join(","));
    let mut cuts = (2..=(MAX_RANGES / 2).min(ranges.len() - 1)).rev().map(cut);
    (cuts.find(|cut| cut.chars().count() <= MAX_SET_WIDTH)).unwrap_or_else(|| cut(1))
}

/// `rank 6`, `ranks 0-5,7`
pub fn ranks(ranks: &RankSet) -> String {
    format!("{} {}", agree(ranks, "rank", "ranks"), short_set(ranks))
}

/// For a gap, which concerns the whole job if none of its ranks is known.
pub fn ranks_or_job(set: &RankSet) -> String {
    match set.is_empty() {
        true => "the job".to_owned(),
        false => ranks(set),
    }
}

/// `rank 6 is`, `ranks 0-5,7 are`
pub fn ranks_are(set: &RankSet) -> String {
    format!("{} {}", ranks(set), agree(set, "is", "are"))
}

/// `host n3`, `hosts n1 and n2`, `hosts n1, n2, n3 and 61 more`
pub fn hosts(names: &[&str]) -> String {
    match names {
        [] => "no host".to_owned(),
        [only] => format!("host {only}"),
        [some @ .., last] if names.len() <= MAX_HOSTS => {
            format!("hosts {} and {last}", some.join(", "))
        }
        _ => {
            let (some, more) = names.split_at(MAX_HOSTS - 1);
            format!(
                "hosts {} and {} more",
                some.join(", "),
                number(more.len() as u64)
            )
        }
    }
}

pub fn agree<'a>(ranks: &RankSet, one: &'a str, many: &'a str) -> &'a str {
    if ranks.len() == 1 { one } else { many }
}

pub fn tag(tag: Tag) -> String {
    match tag {
        Tag::Value(tag) => format!("tag {tag}"),
        Tag::Any => "any tag".to_owned(),
    }
}

pub fn peer(peer: Peer) -> String {
    match peer {
        Peer::Rank(rank) => format!("rank {rank}"),
        Peer::Any => "any rank".to_owned(),
        Peer::Unknown => "a process of unknown rank".to_owned(),
    }
}

/// `a`, `a and b`, `a, b and c`
pub fn list(items: &[&str]) -> String {
    match items {
        [some @ .., last] if !some.is_empty() => format!("{} and {last}", some.join(", ")),
        _ => items.concat(),
    }
}

/// With a capital and a full stop.
pub fn sentence(words: &str) -> String {
    let (first, rest) = words.split_at_checked(1).unwrap_or(("", words));
    format!("{}{rest}.", first.to_uppercase())
}

/// `4 ranks`, or `at least 4 ranks`
pub fn job_size(snapshot: &whyhang_model::Snapshot) -> String {
    let bound = if snapshot.knows_size() {
        ""
    } else {
        "at least "
    };
    format!("{bound}{}", count(snapshot.size.into(), "rank"))
}

#[cfg(test)]
mod tests {
    use whyhang_model::Rank;

    use super::*;

    #[test]
    fn long_sets_and_numbers_stay_readable() {
        let even: RankSet = (0..1000).step_by(2).map(Rank).collect();
        assert_eq!(ranks_are(&even), "ranks 0,2,4,6,…,998 are");
        assert_eq!(count(1_048_576, "rank"), "1,048,576 ranks");
    }
}
