//! A rank that waits for a message whose sender has gone on without sending it.

use whyhang_analysis::messages::names::own_line;
use whyhang_analysis::stacks::describe;
use whyhang_analysis::waits::shortfalls::{self, Peers, Unsent};
use whyhang_analysis::wording::english::{self, agree};
use whyhang_model::{CodeAddress, Divergence, RankSet, Tag};

use super::{branches, stack_paths};
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind, Mention, OddPath};

const WAITS_FOR_MESSAGE: [FindingKind; 4] = [
    FindingKind::WaitCycle,
    FindingKind::ReceiveCycle,
    FindingKind::NoPartner,
    FindingKind::EarlyLeaver,
];

pub fn explain<'a>(context: &Context<'a, '_>, findings: &mut [&mut Finding<'a>]) {
    let Some(finding) = (findings.iter_mut()).find(|it| WAITS_FOR_MESSAGE.contains(&it.kind))
    else {
        return;
    };
    let mut causes = context.causes().causes.iter();
    let Some(cause) = causes.find(|it| it.kind == finding.kind && !it.names_routine) else {
        return;
    };
    // The messages of a pickling collective are mpi4py's own.
    let receivers = &cause.witnesses - &context.job.leading.ranks_where(|at| at.pickling.is_some());
    let mut all = shortfalls::find(context.snapshot, context.waits, &receivers);
    // A rank that has finalized with messages on their way to it has left out more than a send.
    let unmatched = context.waits.unmatched().iter().map(|it| it.to);
    let has_left = &RankSet::from_iter(unmatched) & &context.waits.finalizing;
    all.retain(|it| !(has_left.contains(it.from) && finding.culprits.contains(it.from)));
    let ahead = all.iter().find_map(|it| match it.peers {
        Peers::Ahead { sent, site } => Some((*it, sent, site)),
        _ => None,
    });
    if let Some((first, usual, site)) = ahead {
        all.retain(|it| matches!(it.peers, Peers::Ahead { .. }));
        blame_senders(context, finding, &all);
        show_peers(context, finding, first, usual, site);
    } else if let Some(&first) = all.first()
        && all.iter().all(|it| it.peers == Peers::Unknown)
        && finding.culprits == first.to.into()
    {
        ask_about_sender(context, finding, first);
    }
}

/// The agents then look for the branches around the sends that the sender can have passed.
fn divergence(context: &Context, unsent: Unsent) -> Option<Divergence> {
    Some(Divergence::Paths {
        last_common: None,
        odd: stack_paths::present_path(context, &unsent.from.into())?,
        usual: stack_paths::present_path(context, &unsent.to.into())?,
    })
}

fn set_culprits<'a>(context: &Context<'a, '_>, finding: &mut Finding<'a>, culprits: RankSet) {
    let waiting = &RankSet::union_of([&finding.culprits, &finding.waiting]) - &culprits;
    let new = Finding::new(context.job, finding.kind, culprits, waiting);
    (finding.culprits, finding.culprit_sites) = (new.culprits, new.culprit_sites);
    (finding.waiting, finding.waiting_sites) = (new.waiting, new.waiting_sites);
}

fn blame_senders<'a>(context: &Context<'a, '_>, finding: &mut Finding<'a>, all: &[Unsent]) {
    let senders = RankSet::from_iter(all.iter().map(|it| it.from));
    let receivers = RankSet::from_iter(all.iter().map(|it| it.to));
    let doing = |ranks| describe::activities(&context.job.leading.of(ranks));
    finding.summary = format!(
        "{} left out a send: {} {} for that message {}, but {} {} gone on and {} {}",
        english::ranks(&senders),
        english::ranks(&receivers),
        agree(&receivers, "waits", "wait"),
        doing(&receivers),
        english::ranks(&senders),
        agree(&senders, "has", "have"),
        agree(&senders, "is", "are"),
        doing(&senders),
    );
    finding.next_step = format!(
        "Make {} send the message in every case, with a count of 0 if there is no data, or let {} know not to wait for it.",
        english::ranks(&senders),
        english::ranks(&receivers),
    );
    if finding.kind == FindingKind::ReceiveCycle {
        finding.kind = FindingKind::WaitCycle;
    }
    finding.divergence = all.first().and_then(|&it| divergence(context, it));
    finding.odd_path = OddPath::Sender;
    set_culprits(context, finding, senders);
}

fn show_peers<'a>(
    context: &Context<'a, '_>,
    finding: &mut Finding<'a>,
    unsent: Unsent,
    usual: u64,
    site: Option<CodeAddress>,
) {
    let tag = match unsent.tag {
        Tag::Value(tag) => format!(" with tag {tag}"),
        Tag::Any => String::new(),
    };
    finding.consequence = Some(format!(
        "Rank {} has sent {}{tag} to rank {}; most others have sent at least {}.",
        unsent.from,
        english::count(unsent.sent, "message"),
        unsent.to,
        english::number(usual)
    ));
    let line = site.and_then(|site| own_line(&context.snapshot.symbols, site));
    finding.origins.extend(line.map(|(line, function)| Mention {
        ranks: finding.culprits.clone(),
        line,
        function,
        verb: "left out the send",
    }));
}

/// The counts do not tell a missing send from a receive too many, but the branch's values may.
fn ask_about_sender<'a>(context: &Context<'a, '_>, finding: &mut Finding<'a>, unsent: Unsent) {
    let Some(divergence) = divergence(context, unsent) else {
        return;
    };
    let decision = context.snapshot.decisions.get(&divergence);
    (finding.divergence, finding.odd_path) = (Some(divergence), OddPath::Partner);
    let (sender, receiver) = (unsent.from.into(), unsent.to.into());
    if decision.is_some_and(|it| branches::may_set_apart(it, &sender)) {
        finding.consequence = Some(format!(
            "Either rank {} left out a send, or rank {} expects a message too many. The calls do not show which.",
            unsent.from, unsent.to
        ));
        finding.odd_path = OddPath::Both;
        set_culprits(context, finding, RankSet::union_of([&sender, &receiver]));
    }
}
