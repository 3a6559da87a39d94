//! Finding ch4's own lists, by leaving messages with marker values on them in rank 0.

use whyhang_model::Tag;

use super::calls::{self, SELF, StridedType};
use super::search::{Object, Result, Subject, field, int_field, word_field};
use super::traffic;
use crate::calibration::{CalibrationJob, Comm, Request, Source, not_found};
use crate::ch4::communicators::CommunicatorLayout;
use crate::ch4::lists::{
    ActiveMessageLayout, EntryLayout, RENDEZVOUS, SYNCHRONOUS, SelfLayout, TransferLayout,
    UNEXPECTED,
};
use crate::ch4::pool::PoolLayout;

/// Above every limit for eager messages in shared memory.
pub const LONG: u32 = 70_001;
const MAX_EXTENSION_BYTES: u32 = 272;

pub struct ListLearner<'a> {
    pub job: &'a mut CalibrationJob,
    pub subject: &'a Subject,
    pub communicators: &'a CommunicatorLayout,
    pub requests: &'a PoolLayout,
    pub datatype: StridedType,
}

/// Another rank of the node, on a communicator in which its rank is not its world rank.
#[derive(Clone, Copy)]
pub struct Neighbour {
    pub world_rank: u32,
    pub rank: u32,
    /// The rank that rank 0 has in it.
    pub our_rank: u32,
    pub our_handle: Comm,
    pub its_handle: Comm,
}

/// A request, and what it should hold.
struct Marked {
    object: Object,
    envelope: (Source, Tag, Comm),
    count: u32,
}

impl ListLearner<'_> {
    /// The first is of the strided type.
    fn post(&mut self, envelopes: &[(Source, Tag, Comm)]) -> Result<(Vec<Request>, Vec<Marked>)> {
        let (mut requests, counts) = (Vec::new(), (37..).step_by(6));
        for (&envelope, count) in envelopes.iter().zip(counts.clone()) {
            let data = (count, self.datatype);
            requests.push(match requests.is_empty() {
                true => calls::post_strided(self.job, (0, "PMPI_Irecv"), envelope, data)?,
                false => self.job.irecv(0, envelope, count)?,
            });
        }
        let mark = |((request, &envelope), count): ((&Request, _), _)| {
            Ok(Marked {
                object: self.subject.object(self.requests, request.handle)?,
                envelope,
                count,
            })
        };
        let marked = requests.iter().zip(envelopes).zip(counts).map(mark);
        let marked = marked.collect::<Result<_>>()?;
        Ok((requests, marked))
    }

    /// The variable that was null `before`, and now points to `first`.
    fn head(&self, before: &Object, first: &Object) -> Result<Option<u64>> {
        let (now, target) = (self.subject.variables()?, self.subject.target());
        let pool = self.requests.read(&target);
        let pool = pool.map_err(|_| not_found("MPIR_Request_mem"))?;
        let size = u64::from(self.requests.object_size);
        let is_in_request = |address| pool.objects().any(|it| (it..it + size).contains(&address));
        let heads = now.pointers_to(first.address).into_iter();
        let heads = heads.filter(|&offset| before.word(offset) == Some(0));
        let mut heads = heads.map(|offset| now.address + offset);
        Ok(heads.find(|&head| !is_in_request(target.variable(head))))
    }

    fn context_id(&self, comm: Comm) -> Result<u32> {
        let Comm::Handle(handle) = comm else {
            return Ok(0);
        };
        let layout = self.communicators;
        let object = self.subject.object(&layout.pool, handle)?;
        (object.context_id(layout.context_id, layout.has_wide_context))
            .ok_or_else(|| not_found("MPIR_Comm.context_id"))
    }

    /// `all` begins with the requests that `post` gave.
    fn entry(&self, all: &[Marked], next: u64, has_source: bool) -> Result<EntryLayout> {
        fn values<T>(all: &[Marked], value: impl Fn(&Marked) -> T) -> Vec<(&Object, T)> {
            all.iter().map(|it| (&it.object, value(it))).collect()
        }
        let contexts = (all.iter()).map(|it| Ok((&it.object, self.context_id(it.envelope.2)?)));
        let contexts = contexts.collect::<Result<Vec<_>>>()?;
        let context = |is_wide: bool| {
            let read = |object: &Object, offset| object.context_id(offset, is_wide);
            let alignment = if is_wide { 4 } else { 2 };
            field("MPIR_Request.context_id", &contexts, alignment, read).map(|it| (it, is_wide))
        };
        let (context_id, has_wide_context) =
            context(self.communicators.has_wide_context).or_else(|_| context(false))?;
        let sources = values(all, |it| self.job.source_value(it.envelope.0));
        let source = has_source.then(|| int_field("MPIR_Request.source", &sources));
        let tags = values(all, |it| self.job.tag_value(it.envelope.1));
        let datatype = self.job.mpich_handle(0, self.datatype.handle)?;
        let datatype = [(&all[0].object, datatype.cast_signed())];
        Ok(EntryLayout {
            next,
            context_id,
            has_wide_context,
            source: source.transpose()?,
            tag: int_field("MPIR_Request.tag", &tags)?,
            count: word_field("MPIR_Request.count", &values(all, |it| it.count.into()))?,
            datatype: int_field("MPIR_Request.datatype", &datatype)?,
        })
    }

    fn cancel(&mut self, requests: Vec<Request>) -> Result<()> {
        (requests.into_iter()).try_for_each(|request| self.job.cancel(0, request))
    }

    /// None if such messages take the same way as others, which may be the list `posted`.
    pub fn own_lists(&mut self, posted: Option<u64>) -> Result<Option<SelfLayout>> {
        const SENT: i32 = 0x2b71;
        let first = calls::duplicate(self.job, 0, SELF)?;
        let second = calls::duplicate(self.job, 0, SELF)?;
        let before = self.subject.variables()?;
        let envelopes = [(0x3a15, first), (0x1c47, second), (0x5d09, first)];
        let envelopes = envelopes.map(|(tag, comm)| (Source::Rank(0), Tag::Value(tag), comm));
        let (receives, marked) = self.post(&envelopes)?;
        let head = self.head(&before, &marked[0].object)?;
        let Some(head) = head.filter(|&head| Some(head) != posted) else {
            return self.cancel(receives).map(|()| None);
        };
        let send = self.job.issend(0, (0, SENT, first), 1)?;
        let sends = self.head(&before, &self.subject.object(self.requests, send.handle)?)?;
        let layout = SelfLayout {
            receives: head,
            sends: sends.ok_or_else(|| not_found("self_send_queue"))?,
            entry: self.entry(&marked, next(&marked)?, false)?,
        };
        self.cancel(receives)?;
        let receive = (self.job).irecv(0, (Source::Rank(0), Tag::Value(SENT), first), 1)?;
        calls::complete(self.job, vec![(0, send), (0, receive)])?;
        Ok(Some(layout))
    }

    /// None if receives from a neighbour are on no list of ch4's.
    pub fn active_messages(&mut self, neighbour: Neighbour) -> Result<Option<ActiveMessageLayout>> {
        let (split, sender) = (neighbour.our_handle, neighbour.world_rank);
        let before = self.subject.variables()?;
        let (receives, mut marked) = self.post(&[
            (Source::Rank(neighbour.rank), Tag::Value(0x4e21), split),
            (Source::Rank(sender), Tag::Value(0x1f63), Comm::World),
            (Source::Any, Tag::Value(0x6b35), split),
        ])?;
        let Some(posted) = self.head(&before, &marked[0].object)? else {
            return self.cancel(receives).map(|()| None);
        };
        let next = next(&marked[..2])?;
        let partner = self.partner(&marked[2].object, next);

        // An eager message, a synchronous one and a rendezvous.
        let sent = [(0x2c17, 19), (0x7a4b, 23), (0x3d59, LONG)];
        let mut pending = Vec::new();
        for (index, (tag, count)) in sent.into_iter().enumerate() {
            let to = (neighbour.our_rank, tag, neighbour.its_handle);
            let send = match index {
                1 => self.job.issend(sender as usize, to, count)?,
                _ => self.job.isend(sender as usize, to, count)?,
            };
            pending.push((sender as usize, send));
            let envelope = (Source::Rank(neighbour.rank), Tag::Value(tag), split);
            self.job.await_arrival(0, envelope)?;
        }
        let target = self.subject.target();
        let mut address = target.word(target.variable(posted), 8).unwrap_or(0);
        for (tag, count) in sent {
            let object = self.subject.copy(address, self.requests.object_size);
            address = object.word(next).ok_or_else(|| not_found("unexp_list"))?;
            marked.push(Marked {
                object,
                envelope: (Source::Rank(neighbour.rank), Tag::Value(tag), split),
                count,
            });
        }
        let (extension, status) = self.status([0, 3, 4, 5].map(|index| &marked[index].object))?;
        let mut layout = ActiveMessageLayout {
            posted,
            entry: self.entry(&marked, next, true)?,
            extension,
            status,
            partner,
            transfer: None,
        };
        self.cancel(receives)?;
        for it in &marked[3..] {
            pending.push((0, self.job.irecv(0, it.envelope, it.count)?));
        }
        calls::complete(self.job, pending)?;
        layout.transfer = self.transfer(&layout, neighbour)?;
        Ok(Some(layout))
    }

    /// The field in which a receive from any source and another request point to each other.
    fn partner(&self, request: &Object, next: u64) -> Option<u64> {
        let target = self.subject.target();
        request
            .offsets(8)
            .filter(|&it| it > next + 8)
            .find(|&offset| {
                let other = request.word(offset).filter(|&it| it != request.address);
                other.is_some_and(|other| target.word(other, offset) == Ok(request.address))
            })
    }

    /// From a posted receive, an eager message, a synchronous one and a rendezvous.
    fn status(&self, requests: [&Object; 4]) -> Result<(u64, u64)> {
        let found = requests[0].offsets(8).find_map(|pointer| {
            let copy = |it: &Object| {
                (self.subject).copy(it.word(pointer).unwrap_or(0), MAX_EXTENSION_BYTES)
            };
            let extensions = requests.map(copy);
            let fits = |&offset: &u64| {
                let bits = |it: &Object| Some(u64::from(u16::try_from(it.int(offset)?).ok()?));
                let held = SYNCHRONOUS | RENDEZVOUS;
                let bits = (extensions.each_ref()).map(|it| Some(bits(it)? & (held | UNEXPECTED)));
                matches!(bits, [Some(0), Some(UNEXPECTED), Some(synchronous), Some(long)]
                    if synchronous & UNEXPECTED != 0
                        && synchronous & held != 0
                        && long == UNEXPECTED | RENDEZVOUS)
            };
            Some((pointer, extensions[0].offsets(4).find(fits)?))
        });
        found.ok_or_else(|| not_found("MPIDIG_req_ext_t.status"))
    }

    /// Has a receive from any source meet an unexpected message whose sender then stands still.
    fn transfer(
        &mut self,
        layout: &ActiveMessageLayout,
        neighbour: Neighbour,
    ) -> Result<Option<TransferLayout>> {
        let (sender, tag) = (neighbour.world_rank as usize, Tag::Value(0x59c3));
        let data = (1, calls::strided_type(self.job, sender, LONG)?);
        let to = (Source::Rank(0), tag, Comm::World);
        let send = calls::post_strided(self.job, (sender, "PMPI_Isend"), to, data)?;
        // A probe for the message itself would write its size into its request.
        traffic::exchange(self.job, sender, 0)?;
        let target = self.subject.target();
        let message = target.word(target.variable(layout.posted), 8).unwrap_or(0);
        let receive = self
            .job
            .irecv(0, (Source::Any, tag, Comm::World), LONG + 9)?;
        let is_complete = calls::is_complete(self.job, 0, receive)?;
        let waiting = self.subject.object(self.requests, receive.handle)?;
        let message = self.subject.copy(message, self.requests.object_size);
        let extension = message.word(layout.extension).unwrap_or(0);
        let extension = self.subject.copy(extension, MAX_EXTENSION_BYTES);
        calls::complete(self.job, vec![(sender, send), (0, receive)])?;

        let found = || {
            let is_local = layout.partner?.checked_sub(8)?;
            Some(TransferLayout {
                is_local: (message.int(is_local) == Some(1)).then_some(is_local)?,
                bytes: message
                    .find(&u64::from(LONG).to_le_bytes(), 4)
                    .first()
                    .copied(),
                receive: match waiting.address == message.address {
                    true => None,
                    false => Some(*extension.pointers_to(waiting.address).first()?),
                },
            })
        };
        Ok(found().filter(|_| !is_complete))
    }
}

/// The field that leads from each of these requests to the next.
fn next(list: &[Marked]) -> Result<u64> {
    let pairs = list.iter().zip(&list[1..]);
    let links = Vec::from_iter(pairs.map(|(from, to)| (&from.object, to.object.address)));
    word_field("MPIR_Request.next", &links)
}
