//! The text report's sections on the arguments of calls and on message queues.

use std::cmp::Reverse;

use whyhang_model::{Purpose, Queue, RankSet, Tag};

use super::page::{CULPRIT, FAINT, PLAIN, Page, STRONG};
use crate::report::Report;
use whyhang_analysis::messages::Difference;
use whyhang_analysis::messages::MatchState;
use whyhang_analysis::messages::Messages;
use whyhang_analysis::messages::QueueEntry;
use whyhang_analysis::messages::calls;
use whyhang_analysis::messages::fold::FoldItem;
use whyhang_analysis::messages::fold::Pattern;
use whyhang_analysis::messages::fold::{fold, fold_each};
use whyhang_analysis::messages::words::MessageKind;
use whyhang_analysis::messages::words::Predicate;
use whyhang_analysis::messages::words::describe;
use whyhang_analysis::messages::words::tags;
use whyhang_analysis::stacks::frames::Detail;
use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::agree;
use whyhang_diagnosis::findings::Verdict;

const MAX_PATTERNS: usize = 6;
const MAX_NEAR_MISSES: usize = 3;

/// The program's own messages that have this state.
pub fn own<'a>(messages: &'a Messages, state: MatchState) -> impl Iterator<Item = QueueEntry<'a>> {
    let entries = messages.queued();
    entries.filter(move |e| e.state == state && e.message.purpose != Purpose::Collective)
}

/// `4 unmatched, collectives aside`
pub fn summary(report: &Report) -> String {
    let (snapshot, messages) = (report.snapshot, report.messages());
    let own = |state| own(messages, state);
    let paired = own(MatchState::Paired).filter(|entry| entry.message.queue == Queue::Receive);
    let mut summary = match own(MatchState::Unmatched).count() {
        0 => "none unmatched".to_owned(),
        count => format!("{} unmatched", english::number(count as u64)),
    };
    if let count @ 1.. = paired.count() {
        summary += &format!(", {} on the way", english::number(count as u64));
    }
    if let count @ 1.. = own(MatchState::Uncertain).count() {
        summary += &format!(", {} perhaps on the way", english::number(count as u64));
    }
    if messages
        .queued()
        .any(|entry| entry.message.purpose == Purpose::Collective)
    {
        summary += ", collectives aside";
    }
    if report.verdict() == Verdict::Running {
        summary += ", each rank at another moment";
    }
    if messages.read.len() < snapshot.size.into() {
        summary += &format!(", in the queues of {} only", english::ranks(&messages.read));
    }
    summary
}

pub fn item<'a>(messages: &'a Messages, entry: QueueEntry) -> FoldItem<MessageKind<'a>> {
    FoldItem {
        kind: (
            entry.message.queue,
            entry.message.purpose,
            messages.name(entry.message.communicator),
        ),
        rank: entry.rank,
        peer: entry.peer(),
        tag: entry.message.tag,
        bytes: entry.message.bytes,
    }
}

pub fn write(page: &mut Page, report: &Report) {
    write_arguments(page, report);
    let (snapshot, messages) = (report.snapshot, report.messages());
    if messages.read.is_empty() {
        return write_near_misses(page, report);
    }
    page.blank();
    page.line(STRONG, &format!("Messages: {}", summary(report)));

    let item = |entry: QueueEntry| item(messages, entry);
    let describe = |pattern: &Pattern<MessageKind>| format!("  {}", describe(pattern));
    for state in [MatchState::Unmatched, MatchState::Uncertain] {
        let mut list = List::new(report, MAX_PATTERNS, |it: &Pattern<_>| &it.ranks);
        fold_each(own(messages, state).map(item), snapshot.size, |it| {
            list.push(it)
        });
        list.write(page, |page, pattern| {
            page.line(PLAIN, &(describe(pattern) + note(state)))
        });
    }
    write_near_misses(page, report);

    if report.detail == Detail::Full {
        communicators(page, report);
        if messages.queued().next().is_some() {
            page.blank();
            page.line(STRONG, "All queues");
        }
        for entry in messages.queued() {
            for pattern in fold(vec![item(entry)], snapshot.size) {
                page.line(PLAIN, &(describe(&pattern) + note(entry.state)));
            }
        }
    }
}

fn note(state: MatchState) -> &'static str {
    match state {
        MatchState::Unmatched => "",
        MatchState::Announced => "; its send is pending",
        MatchState::Paired => "; on the way",
        MatchState::Uncertain => "; perhaps on the way",
    }
}

fn write_arguments(page: &mut Page, report: &Report) {
    let is_full = report.detail == Detail::Full;
    let groups = calls::groups(report.snapshot, report.messages(), is_full);
    if groups.is_empty() {
        return;
    }
    page.blank();
    page.line(STRONG, "Arguments");
    list(
        page,
        report,
        (groups, MAX_PATTERNS),
        |it| &it.ranks,
        |page, group| {
            let ranks = english::ranks(&group.ranks);
            page.line(
                PLAIN,
                &format!("  {ranks} {}", group.predicate(&group.ranks)),
            )
        },
    );
}

fn write_near_misses(page: &mut Page, report: &Report) {
    let misses = (near_misses(report), MAX_NEAR_MISSES);
    list(
        page,
        report,
        misses,
        |it| &it.ranks,
        |page, pattern| {
            let words = format!(
                "{} {}",
                english::ranks(&pattern.ranks),
                miss_predicate(pattern, &pattern.ranks)
            );
            page.paragraph(CULPRIT, "  Near miss: ", &words)
        },
    );
}

fn list<P>(
    page: &mut Page,
    report: &Report,
    (patterns, limit): (Vec<P>, usize),
    ranks: fn(&P) -> &RankSet,
    write: impl Fn(&mut Page, &P),
) {
    let mut list = List::new(report, limit, ranks);
    patterns.into_iter().for_each(|pattern| list.push(pattern));
    list.write(page, write);
}

/// The patterns of the fewest ranks come first, as they are the likeliest to be wrong; the one
/// of the most ranks is always among those shown. Of equal ones, the earliest are shown.
struct List<P> {
    /// Those that may yet be shown, by their number of ranks.
    kept: Vec<P>,
    count: usize,
    limit: Option<usize>,
    ranks: fn(&P) -> &RankSet,
}

impl<P> List<P> {
    fn new(report: &Report, limit: usize, ranks: fn(&P) -> &RankSet) -> Self {
        Self {
            kept: Vec::new(),
            count: 0,
            limit: (report.detail == Detail::Program).then_some(limit),
            ranks,
        }
    }

    fn push(&mut self, pattern: P) {
        self.count += 1;
        let (Some(limit), size) = (self.limit, |it: &P| (self.ranks)(it).len()) else {
            return self.kept.push(pattern);
        };
        let at = self.kept.partition_point(|it| size(it) <= size(&pattern));
        self.kept.insert(at, pattern);
        if let Some([one, other]) = self.kept.get(limit..) {
            let is_tie = size(one) == size(other);
            self.kept.remove(limit + usize::from(is_tie));
        }
    }

    fn write(mut self, page: &mut Page, write: impl Fn(&mut Page, &P)) {
        let (ranks, kept) = (self.ranks, &mut self.kept);
        if let Some(limit) = self.limit.filter(|limit| self.count > limit + 1) {
            kept.sort_by_key(|pattern| Reverse(ranks(pattern).len()));
            kept[1..].sort_by_key(|pattern| ranks(pattern).len());
            kept.truncate(limit);
        }
        kept.sort_by_key(|pattern| (ranks(pattern).len(), ranks(pattern).first()));
        kept.iter().for_each(|pattern| write(page, pattern));
        if let hidden @ 1.. = (self.count - kept.len()) as u64 {
            let more = english::count(hidden, "more pattern");
            page.line(FAINT, &format!("  … {more}; --full shows all"));
        }
    }
}

/// What differs, the wanted tag, and the communicators of the receive and of the send.
type Miss<'a> = (Difference, Tag, [&'a str; 2]);

pub fn near_misses<'a>(report: &'a Report) -> Vec<Pattern<Miss<'a>>> {
    let messages = report.messages();
    let items = messages.near_misses().map(|miss| {
        let (wanted, sent) = (miss.receive.message, miss.offer.message);
        let names = [wanted, sent].map(|message| messages.name(message.communicator));
        FoldItem {
            kind: (miss.difference, wanted.tag, names),
            rank: miss.receive.rank,
            peer: miss.sender(),
            tag: sent.tag,
            bytes: None,
        }
    });
    fold(items, report.snapshot.size)
}

/// Without its subject, which is some of its `ranks`: `waits for tag 1, but …`
pub fn miss_predicate(pattern: &Pattern<Miss>, ranks: &RankSet) -> Predicate {
    let (difference, tag, [wanted_on, sent_on]) = pattern.kind;
    let waits = agree(ranks, "waits", "wait");
    let (wanted, sent) = (tags((tag, tag)), tags(pattern.bundle.tags));
    let (before, after) = match difference {
        Difference::Tag => (
            format!("{waits} for {wanted}, but "),
            format!(" sent {sent}, on {sent_on}"),
        ),
        Difference::Communicator => {
            let another = if wanted_on == sent_on { "another " } else { "" };
            (
                format!("{waits} on {wanted_on}, but "),
                format!(" sent on {another}{sent_on}, with {sent}"),
            )
        }
    };
    Predicate {
        before,
        peers: Some(pattern.peers.clone()),
        after,
    }
}

fn communicators(page: &mut Page, report: &Report) {
    page.blank();
    page.line(STRONG, "Communicators");
    let mut all = Vec::from_iter(&report.snapshot.communicators);
    all.sort_by_key(|(_, communicator)| {
        (
            Reverse(communicator.size),
            &communicator.name,
            communicator.group.first(),
        )
    });
    for (&id, communicator) in all {
        let remote = communicator.remote_group.iter();
        let remote = remote.map(|ranks| {
            if ranks.is_empty() {
                "another job".to_owned()
            } else {
                format!("ranks {ranks}")
            }
        });
        let remote: String = remote.map(|side| format!(", facing {side}")).collect();
        let (name, size, group) = (
            report.messages().name(id),
            communicator.size,
            &communicator.group,
        );
        page.line(
            PLAIN,
            &format!("  {name}: size {size}, ranks {group}{remote}"),
        );
    }
}
