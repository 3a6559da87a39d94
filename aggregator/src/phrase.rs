//! The words that findings and reports share.

use whyhang_protocol::{Peer, RankSet, Tag};

use crate::position::Activity;
use crate::view::ShownFrame;

/// More ranges than this would not fit a line. JSON has them all.
const MAX_RANGES: usize = 8;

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
    let (Some(last), true) = (ranks.last(), ranks.ranges().len() > MAX_RANGES) else {
        return ranks.to_string();
    };
    let shown = ranks.ranges().nth(MAX_RANGES / 2).map_or(0, |r| *r.start());
    format!("{},…,{last}", ranks & &RankSet::from(0..shown))
}

/// `rank 6`, `ranks 0-5,7`
pub fn ranks(ranks: &RankSet) -> String {
    format!("{} {}", agree(ranks, "rank", "ranks"), short_set(ranks))
}

/// `rank 6 is`, `ranks 0-5,7 are`
pub fn ranks_are(set: &RankSet) -> String {
    format!("{} {}", ranks(set), agree(set, "is", "are"))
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

/// With a capital and a full stop.
pub fn sentence(words: &str) -> String {
    let (first, rest) = words.split_at_checked(1).unwrap_or(("", words));
    format!("{}{rest}.", first.to_uppercase())
}

pub fn activity(activity: &Activity) -> String {
    match activity {
        Activity::InMpi(call) => format!("in {}", call.name()),
        Activity::Polling => "polling MPI".to_owned(),
        Activity::Computing => "computing".to_owned(),
        Activity::Spinning => "spinning".to_owned(),
        Activity::Running => "running".to_owned(),
        Activity::Asleep(Some(function)) => format!("in {function}"),
        Activity::Asleep(None) => "not running".to_owned(),
    }
}

/// `table.c:88`, or `app+0x11a9` without a line.
pub fn place(frame: &ShownFrame) -> Option<String> {
    match (frame.source, frame.offset) {
        (Some(source), _) => Some(format!("{}:{}", source.file_name(), source.line)),
        (None, Some(offset)) => Some(match frame.module {
            Some(module) => format!("{module}+{offset:#x}"),
            None => format!("{offset:#x}"),
        }),
        (None, None) => None,
    }
}

#[cfg(test)]
mod tests {
    use whyhang_protocol::Rank;

    use super::*;

    #[test]
    fn long_sets_and_numbers_stay_readable() {
        let even: RankSet = (0..1000).step_by(2).map(Rank).collect();
        assert_eq!(ranks_are(&even), "ranks 0,2,4,6,…,998 are");
        assert_eq!(count(1_048_576, "rank"), "1,048,576 ranks");
    }
}
