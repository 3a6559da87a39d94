//! What a culprit still holds: locks, epochs, requests and nonblocking collectives.

use std::collections::{BTreeMap, BTreeSet};

use whyhang_model::{
    CodeAddress, CommunicatorId, FoldedPeer, MpiCall, Operation, OperationKind, Peer, RankSet,
    Record, RequestKey,
};

use crate::findings::causes::evidence;
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind, Verdict};
use whyhang_analysis::messages::names::at_site;
use whyhang_analysis::waits::graph::Sites;
use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::agree;

const MAX_LINES: usize = 4;

/// In the order in which they are listed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Held<'a> {
    Lock {
        exclusive: bool,
    },
    Epoch {
        exposes: bool,
    },
    /// None if the recorder has forgotten which.
    Collective(Option<&'a MpiCall>),
    PersistentCollective(Option<&'a MpiCall>),
    Partitioned {
        sends: bool,
    },
    Send,
    Receive,
}

/// With its place in words, since an unrolled loop makes one line's call at several addresses.
type Holding<'a> = (Held<'a>, CommunicatorId, String);

#[derive(Default)]
struct Holders {
    ranks: RankSet,
    /// The most that one rank has.
    count: u64,
    /// Of one of the ranks.
    peers: BTreeSet<Peer>,
    site: Option<CodeAddress>,
}

pub fn mention<'a>(context: &Context<'a, '_>, findings: &mut [&mut Finding<'a>]) {
    let Some(finding) = findings
        .first_mut()
        .filter(|_| context.verdict != Verdict::Running)
    else {
        return;
    };
    let mut all = holdings(context, &finding.culprits);
    if finding.kind == FindingKind::WindowLock {
        let mut sites = Sites::new();
        for (_, holders) in all.extract_if(.., |(held, ..), _| matches!(held, Held::Lock { .. })) {
            holders
                .site
                .into_iter()
                .for_each(|site| *sites.entry(site).or_default() |= &holders.ranks);
        }
        finding
            .origins
            .extend(evidence::mentions(context, &[(&sites, "took the lock")]));
    }
    all.retain(|(held, ..), _| match finding.kind {
        FindingKind::NearMiss => *held != Held::Send,
        FindingKind::UnreadyPartition => !matches!(held, Held::Partitioned { .. }),
        _ => true,
    });
    let shown = all.iter().take(MAX_LINES);
    finding
        .evidence
        .extend(shown.map(|(holding, holders)| words(context, holding, holders)));
    if let more @ 1.. = all.len().saturating_sub(MAX_LINES) {
        let more = english::count(more as u64, "more kind");
        finding.evidence.push(format!("… and {more} of request."));
    }
}

/// What a rank waits for is said elsewhere.
fn holdings<'a>(context: &Context<'a, '_>, culprits: &RankSet) -> BTreeMap<Holding<'a>, Holders> {
    let (mut all, mut places) = (BTreeMap::<_, Holders>::new(), BTreeMap::new());
    for (state, ranks) in &context.snapshot.states {
        let Some(record) = state
            .record
            .as_ref()
            .filter(|it| it.complete && !it.finalized)
        else {
            continue;
        };
        let ranks = ranks & culprits;
        let Some(first) = ranks.first() else { continue };
        let awaited = BTreeSet::from_iter(state.calls().flat_map(|call| &call.operations));
        if awaited.len() >= record.operations.len() {
            continue;
        }
        let mut own = BTreeMap::<_, (_, Vec<_>)>::new();
        for (operation, _) in
            (record.operations.iter().zip(0..)).filter(|(_, at)| !awaited.contains(at))
        {
            if let Some(held) = held(record, operation) {
                let place = (places.entry(operation.site))
                    .or_insert_with(|| at_site(&context.snapshot.symbols, operation.site));
                let (site, peers) = own
                    .entry((held, operation.object, place.clone()))
                    .or_default();
                *site = operation.site;
                peers.push(operation.peer.of(first));
            }
        }
        for (holding, (site, peers)) in own {
            let holders = all.entry(holding).or_default();
            holders.ranks |= &ranks;
            holders.count = holders.count.max(peers.len() as u64);
            (holders.site, holders.peers) = (site, peers.into_iter().collect());
        }
    }
    all
}

fn held<'a>(record: &'a Record<FoldedPeer>, operation: &Operation<FoldedPeer>) -> Option<Held<'a>> {
    let origin = record.objects.get(&operation.object)?.origin.as_ref();
    let call = record.collective_call(operation);
    Some(match operation.kind {
        OperationKind::Lock { exclusive, .. } => Held::Lock { exclusive },
        // The recorder keeps an epoch as the receives of its peers' answers.
        OperationKind::Receive { deferrable, .. }
            if origin.is_some_and(|it| it.call.is_on_window()) =>
        {
            Held::Epoch {
                exposes: !deferrable,
            }
        }
        OperationKind::Receive { .. } => Held::Receive,
        OperationKind::Send { .. } => Held::Send,
        OperationKind::Collective { .. } => Held::Collective(call),
        OperationKind::Persistent(RequestKey::Collective(_)) => Held::PersistentCollective(call),
        OperationKind::Persistent(RequestKey::Partitioned { sends, .. }) => {
            Held::Partitioned { sends }
        }
        OperationKind::Probe => return None,
    })
}

fn words(context: &Context, &(held, object, ref place): &Holding, holders: &Holders) -> String {
    let Holders {
        ranks,
        count,
        peers,
        ..
    } = holders;
    let some = |article: &str, noun: &str| match (count, ranks.len()) {
        (1, _) => format!("{article} {noun}"),
        (_, 1) => english::count(*count, noun),
        _ => format!("up to {}", english::count(*count, noun)),
    };
    let with = |word: &str| {
        let named = peers.iter().map(|peer| match peer {
            Peer::Rank(rank) => Some(*rank),
            _ => None,
        });
        let named = named
            .collect::<Option<RankSet>>()
            .filter(|_| ranks.len() == 1);
        named.map_or(String::new(), |peers| {
            format!(" {word} {}", english::ranks(&peers))
        })
    };
    let (has, holds) = (agree(ranks, "has", "have"), agree(ranks, "holds", "hold"));
    let pending = |what: String| (format!("{has} not completed {what}"), "begun");
    let (what, verb) = match held {
        Held::Lock { .. } if peers.contains(&Peer::Any) => (
            format!("still {holds} the locks of MPI_Win_lock_all"),
            "taken",
        ),
        Held::Lock { exclusive } => {
            let locks = if exclusive {
                some("an", "exclusive lock")
            } else {
                some("a", "shared lock")
            };
            (format!("still {holds} {locks}{}", with("for")), "taken")
        }
        Held::Epoch { exposes } => {
            let call = if exposes {
                "MPI_Win_post"
            } else {
                "MPI_Win_start"
            };
            (
                format!("{has} not closed the epoch of {call}{}", with("with")),
                "opened",
            )
        }
        Held::Collective(Some(call)) => pending(some("an", &format!("{} call", call.name()))),
        Held::Collective(None) => pending(some("a", "nonblocking collective")),
        Held::PersistentCollective(call) => {
            let of = call.map(|call| format!(" of {}", call.name()));
            pending(some("a", "persistent collective") + &of.unwrap_or_default())
        }
        Held::Partitioned { sends: true } => pending(some("a", "partitioned send") + &with("to")),
        Held::Partitioned { sends: false } => {
            pending(some("a", "partitioned receive") + &with("from"))
        }
        Held::Send => pending(some("a", "send") + &with("to")),
        Held::Receive => pending(some("a", "receive") + &with("from")),
    };
    let place = Some(place).filter(|it| !it.is_empty());
    english::sentence(&format!(
        "{} {what} on {}{}",
        english::ranks(ranks),
        context.waits.name(object),
        place.map_or(String::new(), |place| format!(", {verb}{place}")),
    ))
}
