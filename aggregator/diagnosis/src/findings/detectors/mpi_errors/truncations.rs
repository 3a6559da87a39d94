//! Both ends of a message that did not fit its receive buffer.

use whyhang_analysis::wording::english;
use whyhang_model::{
    CommunicatorId, FailedReceive, FoldedPeer, LastSend, MpiError, PackedChannel, Peer, Rank,
    RankSet, Record, Snapshot, TAG_BUCKETS, Tag,
};

use super::{ErrorGroup, mention};
use crate::findings::Finding;
use crate::findings::context::Context;

/// The latest message with the receive's tag that its source has sent, which is too long for it.
struct Sent {
    rank: Rank,
    send: LastSend,
    /// No other message can have been the truncated one.
    is_certain: bool,
}

/// Adds the lines of both ends to `finding`, and gives the words for its summary.
pub fn explain<'a>(
    context: &Context<'a, '_>,
    group: &ErrorGroup<'a>,
    finding: &mut Finding<'a>,
) -> Option<String> {
    let (own, receives) = (group.alike.first()?, &group.error.receives);
    let is_known = group.error.class() == Some(MpiError::TRUNCATE) && receives.len() == 1;
    let mut candidates = (receives.iter()).map(|it| (it, sent_for(context.snapshot, own, it)));
    let (receive, sent) = candidates.find(|(_, sent)| is_known || sent.is_some())?;

    let certain = sent.as_ref().filter(|sent| sent.is_certain);
    let source = english::peer(certain.map_or(receive.source, |it| Peer::Rank(it.rank)));
    let size = receive.sent.or(certain.map(|sent| sent.send.bytes));
    let tag = english::tag(certain.map_or(receive.tag, |it| Tag::Value(it.send.tag)));
    let (room, object) = (bytes(receive.room), context.waits.name(receive.object));
    finding.evidence.push(format!(
        "Rank {own} receives at most {room} from {} with {} on {object}.",
        english::peer(receive.source),
        english::tag(receive.tag),
    ));
    let posted = mention(context, receive.site, &own.into(), "posted the receive");
    let is_elsewhere = |line| {
        !(group.positions.0.keys()).any(|at| at.site().is_some_and(|it| it.source == Some(line)))
    };
    finding
        .origins
        .extend(posted.filter(|it| is_elsewhere(it.line)));
    if let Some(Sent {
        rank,
        send,
        is_certain,
    }) = sent
    {
        let verb = match is_certain {
            true => "sent the message",
            false => "last sent such a message",
        };
        (finding.origins).extend(mention(context, send.site, &RankSet::from(rank), verb));
        if !is_certain {
            finding.evidence.push(format!(
                "The latest message that rank {rank} sent it with tag {} has {}. The truncated one may be an earlier one.",
                send.tag,
                bytes(send.bytes)
            ));
        }
    }
    let was = if is_known || size.is_some() {
        "was"
    } else {
        "was probably"
    };
    let size = size.map_or(String::new(), |size| format!(" of {}", bytes(size)));
    Some(format!(
        "a message{size} from {source} with {tag} {was} truncated, as the receive has room for only {room}"
    ))
}

fn bytes(count: u64) -> String {
    english::count(count, "byte")
}

fn sent_for(snapshot: &Snapshot, receiver: Rank, receive: &FailedReceive) -> Option<Sent> {
    let sources = match receive.source {
        Peer::Rank(source) => RankSet::from(source),
        Peer::Any => snapshot.objects.get(&receive.object)?.members(),
        Peer::Unknown => return None,
    };
    let (own, _) = snapshot
        .records()
        .find(|(_, ranks)| ranks.contains(receiver))?;
    // How many unreceived messages the receive could have taken.
    let (mut matching, mut too_long, mut is_counted) =
        (0u64, None, counts_all(own, receive.object));
    let mut read = 0;
    for (record, ranks) in snapshot.records() {
        let ranks = ranks & &sources;
        is_counted &= ranks.is_empty() || counts_all(record, receive.object);
        for rank in ranks.iter() {
            let Some(channel) = record.channel(receive.object, rank, receiver) else {
                continue;
            };
            let received = own.channel(receive.object, receiver, rank);
            for (bucket, send) in channel.last_sends() {
                let unreceived = unreceived(channel, received, bucket);
                let has_tag = match receive.tag {
                    Tag::Value(tag) if tag as u32 % TAG_BUCKETS != bucket => continue,
                    Tag::Value(tag) => tag == send.tag,
                    Tag::Any => true,
                };
                matching = matching.saturating_add(unreceived);
                let has_size = receive.sent.is_none_or(|sent| sent == send.bytes);
                if unreceived > 0 && has_tag && has_size && send.bytes > receive.room {
                    too_long = too_long.or(Some((rank, send)));
                }
            }
        }
        read += ranks.len();
    }
    let (rank, send) = too_long?;
    let is_certain = matching == 1 && is_counted && read == sources.len();
    Some(Sent {
        rank,
        send,
        is_certain,
    })
}

fn counts_all(record: &Record<FoldedPeer>, object: CommunicatorId) -> bool {
    record.complete
        && record
            .objects
            .get(&object)
            .is_some_and(|state| !state.uncounted)
}

fn unreceived(sender: PackedChannel, receiver: Option<PackedChannel>, bucket: u32) -> u64 {
    let sent = sender.sent.get(bucket).map_or(0, |counts| counts.count);
    let received = receiver.and_then(|channel| channel.received.get(bucket));
    sent.saturating_sub(received.map_or(0, |counts| counts.count))
}
