//! Learning the netmod's layout from marked messages.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::mpi_library::MpiLibrary;
use whyhang_model::Tag;
use whyhang_model::gap::CalibrationProblem;
use whyhang_target::memory::Memory;

use super::addresses::AddressTableLayout;
use super::match_bits::{MatchBits, Samples};
use super::variables::Variables;
use super::{Contexts, OfiLayout};
use crate::calibration::{CalibrationJob, Comm, OFI_EAGER_THRESHOLD, Request, Source, not_found};
use crate::libfabric::{self, Endpoint, Marker, Markers, Operations, ProviderLayout, State};

type Result<T> = std::result::Result<T, CalibrationProblem>;

/// The rank that is studied, and one on the other node.
const OWN: usize = 1;
const PEER: usize = 2;

const fn marker(number: u16) -> Marker {
    Marker {
        tag: 0x5a10 + number,
        bytes: 41 + number as u32,
    }
}
const EXACT: Marker = marker(0);
/// Its tag has no bits set.
const ANY_TAG: Marker = Marker {
    tag: 0,
    ..marker(1)
};
const ANY_SOURCE: Marker = marker(2);
const INCOMING: Marker = marker(3);
const OUTGOING: Marker = marker(4);

const MAX_TABLE_ENTRY_BYTES: usize = 256 << 10;
const MAX_ACKNOWLEDGEMENT_BYTES: u64 = 256;

impl OfiLayout {
    /// `job` has at least three ranks, on two nodes.
    pub fn learn(job: &mut CalibrationJob) -> Result<Self> {
        let rank = Variables::read(job.space(OWN)?, &job.library(OWN)?)?;
        let memory = &rank.space.memory;
        let found = rank
            .find_contexts()
            .and_then(|it| Some((it, rank.find_info(it)?)));
        let (contexts, (info, name)) = found.ok_or_else(|| not_found("MPIDI_OFI_global"))?;
        let endpoint = first_endpoint(memory, contexts, rank.bias)?;

        // The receive for any tag comes from another rank, since it would take the marked message.
        let sent = job.issend(PEER, to(OWN, INCOMING), INCOMING.bytes)?;
        job.await_arrival(OWN, from(PEER, INCOMING))?;
        let unanswered = job.issend(OWN, to(PEER, OUTGOING), OUTGOING.bytes)?;
        let any_source = (Source::Any, Tag::Value(ANY_SOURCE.tag.into()), Comm::World);
        let receives = [
            job.irecv(OWN, from(PEER, EXACT), EXACT.bytes)?,
            job.irecv(OWN, (Source::Rank(0), Tag::Any, Comm::World), ANY_TAG.bytes)?,
            job.irecv(OWN, any_source, ANY_SOURCE.bytes)?,
        ];
        let markers = Markers {
            receive: ANY_SOURCE,
            message: INCOMING,
        };
        let unknown_provider = || not_found(&format!("the queues of libfabric's {name} provider"));
        let provider = ProviderLayout::learn(&name, memory, endpoint, markers);
        let provider = provider.ok_or_else(unknown_provider)?;
        let pending = provider.read(memory, memory, endpoint);
        let learned = learn_protocol(
            memory,
            &pending.map_err(|_| unknown_provider())?,
            job.mpich_handle(OWN, unanswered.handle)?,
        );
        let (bits, acknowledged) = learned.ok_or_else(|| not_found("MPICH's match bits"))?;

        for receive in receives {
            job.cancel(OWN, receive)?;
        }
        let taken = job.irecv(OWN, from(PEER, INCOMING), INCOMING.bytes)?;
        let answering = job.irecv(PEER, from(OWN, OUTGOING), OUTGOING.bytes)?;
        complete(
            job,
            vec![
                (PEER, sent),
                (OWN, unanswered),
                (OWN, taken),
                (PEER, answering),
            ],
        )?;

        Ok(Self {
            info,
            contexts,
            widths: rank.find_widths(contexts, bits),
            eager_threshold: rank.find_int(OFI_EAGER_THRESHOLD),
            addresses: learn_addresses(job, &rank, contexts, &provider)?,
            provider,
            bits,
            acknowledged,
        })
    }
}

fn to(rank: usize, marker: Marker) -> (u32, i32, Comm) {
    (rank as u32, marker.tag.into(), Comm::World)
}

fn from(rank: usize, marker: Marker) -> (Source, Tag, Comm) {
    (
        Source::Rank(rank as u32),
        Tag::Value(marker.tag.into()),
        Comm::World,
    )
}

/// The calibration's deadline ends this, if the requests never complete.
fn complete(job: &mut CalibrationJob, mut pending: Vec<(usize, Request)>) -> Result<()> {
    while let Some((rank, request)) = pending.pop() {
        if !job.test(rank, request)? {
            pending.insert(0, (rank, request));
            for other in [OWN, PEER] {
                job.iprobe(other, (Source::Any, Tag::Value(0), Comm::World))?;
            }
        }
    }
    Ok(())
}

fn first_endpoint(memory: &impl Memory, contexts: Contexts, bias: u64) -> Result<Endpoint> {
    let endpoints = contexts.endpoints(memory, bias, 1).unwrap_or_default();
    (endpoints.first().copied()).ok_or_else(|| not_found("MPIDI_OFI_global"))
}

/// The match bits, and where an acknowledgement's context points to the request with the handle `send`.
fn learn_protocol(
    memory: &impl Memory,
    pending: &Operations,
    send: u32,
) -> Option<(MatchBits, u64)> {
    let samples = Samples {
        exact_receive: pending.marked(State::Posted, EXACT)?,
        any_tag: pending.marked(State::Posted, ANY_TAG)?,
        any_source: pending.marked(State::Posted, ANY_SOURCE)?,
        acknowledgement: pending.marked(
            State::Posted,
            Marker {
                bytes: 0,
                ..OUTGOING
            },
        )?,
        synchronous_message: pending.marked(State::Unexpected, INCOMING)?,
    };
    // A request starts with its handle.
    let acknowledged = (0..MAX_ACKNOWLEDGEMENT_BYTES).step_by(8).find(|&offset| {
        let request = libfabric::word(memory, samples.acknowledgement.context, offset);
        request.ok().and_then(|it| memory.array(it)) == Some(send.to_le_bytes())
    })?;
    Some((MatchBits::learn(&samples)?, acknowledged))
}

/// What one rank of the job knows of the others.
struct View {
    space: AddressSpace,
    bias: u64,
    /// By their ranks, the addresses of those on the other node.
    remote: Vec<Option<u64>>,
}

/// Every rank posts a receive from each rank of the other node, which shows that rank's address.
fn learn_addresses(
    job: &mut CalibrationJob,
    own: &Variables,
    contexts: Contexts,
    provider: &ProviderLayout,
) -> Result<AddressTableLayout> {
    let missing = || not_found("MPICH's address table");
    let mut views = Vec::new();
    for rank in 0..job.size() {
        let space = job.space(rank)?;
        let bias = MpiLibrary::of(&space).ok_or_else(missing)?.bias;
        let endpoint = first_endpoint(&space.memory, contexts, bias)?;
        let mut remote = vec![None; job.size()];
        for peer in (0..job.size()).filter(|peer| peer % 2 != rank % 2) {
            let receive = job.irecv(rank, from(peer, EXACT), EXACT.bytes)?;
            let pending = provider.read(&space.memory, &space.memory, endpoint);
            let pending = pending.map_err(|_| missing())?;
            let address = pending
                .marked(State::Posted, EXACT)
                .and_then(|it| it.address);
            remote[peer] = Some(address.ok_or_else(missing)?);
            job.cancel(rank, receive)?;
        }
        views.push(View {
            space,
            bias,
            remote,
        });
    }
    let size = job.size() as u32;
    let found = own.pointers().find_map(|(index, table)| {
        let header = own.space.memory.array::<16>(table)?;
        let position = (header.as_chunks().0.iter()).position(|it| *it == size.to_le_bytes())?;
        fit_table(&views, own.address(index), 4 * position as u64)
    });
    found.ok_or_else(missing)
}

/// The layout with which the table at `variable`, whose size is at `size`, explains all views.
fn fit_table(views: &[View], variable: u64, size: u64) -> Option<AddressTableLayout> {
    let entries = (size + 4).next_multiple_of(8);
    let copy = |view: &View| {
        let table = libfabric::word(&view.space.memory, variable, view.bias).ok()?;
        let length = views.len() * MAX_TABLE_ENTRY_BYTES;
        Some(view.space.memory.bytes(table.wrapping_add(entries), length))
    };
    let tables: Vec<_> = views.iter().map(copy).collect::<Option<_>>()?;
    let stride = (8..=MAX_TABLE_ENTRY_BYTES).step_by(8).find(|&stride| {
        views.iter().zip(&tables).all(|(view, table)| {
            let mut remote = (0..).step_by(stride).zip(&view.remote);
            remote.all(|(at, address)| {
                address.is_none_or(|it| table.get(at..at + 8) == Some(&it.to_le_bytes()))
            })
        })
    })?;
    Some(AddressTableLayout {
        variable,
        size,
        entries,
        stride: stride as u64,
    })
}
