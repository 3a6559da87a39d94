//! The second job, which a recipe must read exactly before it is used.
//!
//! It has another size, other communicators and other markers than the first, uses objects from the
//! pools' blocks, and shuffles their free lists. At its end, nothing must be found pending.

use whyhang_model::gap::QueueReason;
use whyhang_model::{Communicator, Peer, Purpose, Queue, Rank, Tag};

use super::calls::{self, SELF};
use super::expected::{Expected, Known, RECEIVER, entry, failed};
use super::lists::LONG;
use super::search::{Result, Subject};
use super::traffic;
use crate::calibration::{CalibrationJob, Comm, JobSetup, Request, Source};
use crate::ch4::layout::{Ch4Layout, Reading};
use crate::rank_queues::QueueEntry;

const SIZE: usize = 3;
const SIDES: [&[u32]; 2] = [&[2, 1], &[0]];

pub struct Trial {
    job: CalibrationJob,
    expected: Expected,
    /// Of each rank.
    pending_sends: [u32; SIZE],
}

impl Trial {
    pub fn start(setup: &JobSetup) -> Result<Self> {
        let mut job = CalibrationJob::start(setup, SIZE, 2)?;
        let alone = (0..11).map(|_| calls::duplicate(&mut job, RECEIVER, SELF));
        let alone = alone.collect::<Result<Vec<_>>>()?;
        for index in [3, 9, 0, 6] {
            calls::free(&mut job, RECEIVER, alone[index])?;
        }
        let [halves, joined] = calls::split_and_join(&mut job, SIDES)?;
        for index in [7, 1, 4, 8, 2, 5] {
            calls::free(&mut job, RECEIVER, alone[index])?;
        }
        let known = [
            (
                Communicator::WORLD,
                vec![Comm::World; SIZE],
                &[0, 1, 2][..],
                None,
            ),
            ("half", halves, SIDES[0], None),
            ("bridge", joined, SIDES[0], Some(SIDES[1])),
            ("alone", vec![alone[10]; SIZE], &[RECEIVER as u32], None),
            ("MPI_COMM_SELF", vec![SELF; SIZE], &[RECEIVER as u32], None),
        ];
        let known = Vec::from(known.map(|(name, handles, local, remote)| Known {
            name,
            handles,
            local,
            remote,
        }));
        for comm in &known {
            job.set_name(RECEIVER, comm.handles[RECEIVER], comm.name)?;
        }
        Ok(Self {
            job,
            expected: Expected {
                communicators: known,
                entries: Vec::new(),
            },
            pending_sends: [0; SIZE],
        })
    }

    /// Gives the recipe back, without its digest of traffic if polling has changed that.
    pub fn run(mut self, mut layout: Ch4Layout) -> Result<Ch4Layout> {
        self.read_queues(&layout)?;
        if self.polling_shows_as_traffic(&layout)? {
            layout.traffic = None;
        }
        self.leave_transfers(&layout)?;
        Ok(layout)
    }

    fn polling_shows_as_traffic(&mut self, layout: &Ch4Layout) -> Result<bool> {
        let Subject { space, library } = Subject::of(&self.job, RECEIVER)?;
        let request = (self.job).irecv(RECEIVER, (Source::Any, Tag::Any, Comm::World), 1)?;
        let barrier = self.begin_barrier(RECEIVER)?;
        self.job.test(RECEIVER, barrier)?;
        let before = layout.traffic(&space, &library);
        self.job.test(RECEIVER, barrier)?;
        self.job.test(RECEIVER, request)?;
        traffic::poll(&mut self.job, RECEIVER)?;
        // Nor may the messages of others show.
        traffic::exchange(&mut self.job, 0, 1)?;
        let has_changed = layout.traffic(&space, &library) != before;
        self.job.cancel(RECEIVER, request)?;
        let requests = vec![(RECEIVER, barrier), (1, self.begin_barrier(1)?)];
        calls::complete(&mut self.job, requests)?;
        Ok(has_changed)
    }

    fn begin_barrier(&mut self, rank: usize) -> Result<Request> {
        let half = self.expected.communicators[1].handles[rank];
        calls::ibarrier(&mut self.job, rank, half)
    }

    fn read_queues(&mut self, layout: &Ch4Layout) -> Result<()> {
        let receives = self.post_receives()?;
        let (mut requests, messages) = self.send_messages()?;
        let barrier = self.begin_barrier(RECEIVER)?;
        calls::is_complete(&mut self.job, RECEIVER, barrier)?;
        self.check(layout, true)?;

        requests.push((RECEIVER, barrier));
        requests.push((1, self.begin_barrier(1)?));
        for request in receives {
            self.job.cancel(RECEIVER, request)?;
        }
        for (envelope, bytes) in messages {
            requests.push((RECEIVER, self.job.irecv(RECEIVER, envelope, bytes)?));
        }
        calls::complete(&mut self.job, requests)?;
        (self.expected.entries, self.pending_sends) = (Vec::new(), [0; SIZE]);
        self.check(layout, false)
    }

    /// From each peer and from any, on each communicator. Every third is cancelled again.
    fn post_receives(&mut self) -> Result<Vec<Request>> {
        let (mut kept, mut cancelled, mut marker) = (Vec::new(), Vec::new(), 0);
        for comm in self.expected.communicators.clone() {
            let peers = (0..).zip(comm.peers());
            let sources = peers.map(|(index, &it)| (Source::Rank(index), Peer::Rank(Rank(it))));
            // A communicator with one member keeps no source.
            let any = (comm.local.len() > 1).then_some((Source::Any, Peer::Any));
            for (source, peer) in sources.chain(any) {
                let is_silent = comm.name == "MPI_COMM_SELF";
                for is_kept in [true, false, true] {
                    marker += 1;
                    let tag = match is_silent && marker % 2 == 0 {
                        true => Tag::Any,
                        false => Tag::Value(9000 + 131 * marker),
                    };
                    let bytes = 3 * marker.cast_unsigned();
                    let envelope = (source, tag, comm.handles[RECEIVER]);
                    let request = self.job.irecv(RECEIVER, envelope, bytes)?;
                    if is_kept {
                        kept.push(request);
                        let entry = entry(Queue::Receive, peer, tag, bytes);
                        self.expected.entries.push((comm.name, entry));
                    } else {
                        cancelled.insert(cancelled.len() / 2, request);
                    }
                }
            }
        }
        for request in cancelled {
            self.job.cancel(RECEIVER, request)?;
        }
        Ok(kept)
    }

    /// An eager and a synchronous one from each other rank. Gives the sends, and how to receive them.
    #[expect(clippy::type_complexity, reason = "two lists for one caller")]
    fn send_messages(
        &mut self,
    ) -> Result<(Vec<(usize, Request)>, Vec<((Source, Tag, Comm), u32)>)> {
        let (mut sends, mut messages, mut tag) = (Vec::new(), Vec::new(), 700);
        for comm in self.expected.communicators.clone() {
            let senders = (0..)
                .zip(comm.peers())
                .map(|(index, &it)| (index, it as usize));
            for (index, sender) in senders.filter(|&(_, it)| it != RECEIVER) {
                for holds_sender in [false, true] {
                    tag += 17;
                    let (to, bytes) =
                        ((comm.receiver(), tag, comm.handles[sender]), tag as u32 / 9);
                    let send = match holds_sender {
                        true => self.job.issend(sender, to, bytes)?,
                        false => self.job.isend(sender, to, bytes)?,
                    };
                    let envelope = (Source::Rank(index), Tag::Value(tag), comm.handles[RECEIVER]);
                    self.job.await_arrival(RECEIVER, envelope)?;
                    match holds_sender {
                        true => sends.push((sender, send)),
                        false => calls::complete(&mut self.job, vec![(sender, send)])?,
                    }
                    self.pending_sends[sender] += u32::from(holds_sender);
                    messages.push((envelope, bytes));
                    let peer = Peer::Rank(Rank(sender as u32));
                    let entry = QueueEntry {
                        holds_sender,
                        ..entry(Queue::Unexpected, peer, envelope.1, bytes)
                    };
                    self.expected.entries.push((comm.name, entry));
                }
            }
        }
        Ok((sends, messages))
    }

    /// Receives that have met their messages, whose senders stand still. That may be a gap. They
    /// are left so, since MPICH 4.1 never completes some of them.
    fn leave_transfers(&mut self, layout: &Ch4Layout) -> Result<()> {
        let (tag, world, mut receives) = (Tag::Value(4242), Comm::World, Vec::new());
        for sender in 0..RECEIVER {
            let job = &mut self.job;
            let receive = job.irecv(RECEIVER, (Source::Any, Tag::Any, world), LONG + 99)?;
            let data = (1, calls::strided_type(job, sender, LONG + 2)?);
            let to = (Source::Rank(RECEIVER as u32), tag, world);
            calls::post_strided(job, (sender, "PMPI_Isend"), to, data)?;
            // Once a later message is there, the first has been matched.
            job.isend(sender, (RECEIVER as u32, 1, world), 1)?;
            let from = (Source::Rank(sender as u32), Tag::Value(1), world);
            job.await_arrival(RECEIVER, from)?;
            let later = job.irecv(RECEIVER, from, 1)?;
            while !job.test(RECEIVER, later)? {}

            receives.push((Peer::Rank(Rank(sender as u32)), receive));
            let mut pending = Vec::new();
            for &(peer, receive) in &receives {
                pending.extend((!calls::is_complete(job, RECEIVER, receive)?).then_some(peer));
            }
            let matched = |peer| QueueEntry {
                matched: true,
                ..entry(Queue::Receive, peer, tag, LONG + 2)
            };
            let entries = pending
                .into_iter()
                .map(|it| (Communicator::WORLD, matched(it)));
            self.expected.entries = entries.collect();
            let reading = self.read(layout, RECEIVER)?;
            if !matches!(reading.messages, Err(QueueReason::CountMismatch { .. })) {
                self.expected.compare(reading, None)?;
            }
        }
        Ok(())
    }

    fn read(&self, layout: &Ch4Layout, rank: usize) -> Result<Reading> {
        let subject = Subject::of(&self.job, rank)?;
        let reading = layout.read(&subject.space, &subject.library);
        reading.map_err(|reason| failed(&reason))
    }

    fn check(&self, layout: &Ch4Layout, has_barrier: bool) -> Result<()> {
        let receivers = self.read(layout, RECEIVER)?;
        let context = |reading: &Reading| {
            let mut bridges = reading
                .communicators
                .iter()
                .filter(|it| it.remote.is_some());
            bridges.next().map(|it| it.context)
        };
        for sender in (0..SIZE).filter(|&rank| rank != RECEIVER) {
            let reading = self.read(layout, sender)?;
            let all = reading.communicators.iter().flat_map(|it| &it.operations);
            let own = Vec::from_iter(all.filter(|it| it.purpose == Purpose::PointToPoint));
            let is_send = |it: &&QueueEntry| {
                let arrived = self
                    .expected
                    .entries
                    .iter()
                    .filter(|(_, it)| it.holds_sender);
                it.queue == Queue::Send
                    && it.peer == Peer::Rank(Rank(RECEIVER as u32))
                    && arrived
                        .into_iter()
                        .any(|(_, message)| message.tag == it.tag)
            };
            let sends = (reading.messages.as_ref()).map(|it| it.sends.unwrap_or(own.len() as u32));
            if !own.iter().all(is_send)
                || sends != Ok(self.pending_sends[sender])
                || context(&reading) != context(&receivers)
            {
                return Err(failed(&(sender, sends, own)));
            }
        }
        self.expected
            .compare(receivers, has_barrier.then_some(("half", Rank(1))))
    }
}
