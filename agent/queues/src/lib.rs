//! Reading MPI's message queues.
//!
//! Each way to read them is a [`QueueReader`]. To add one, write its file and give it a line in
//! [`READERS`]. It builds its result with `rank_queues`, and can use `verified_memory` to find out
//! whether a live rank has changed its queues meanwhile.

pub mod calibration;
mod ch4;
pub mod group;
mod libfabric;
mod mqs;
mod open_mpi;
mod pml_ucx;
mod rank_queues;
mod reader;
mod ucx;
mod verified_memory;

use std::ffi::OsString;

pub use calibration::serve_rank as serve_calibration_rank;
pub use mqs::serve;
pub use rank_queues::{Handle, LocalCommunicator, RankQueues};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::gap::{QueueReason, Reason};
use whyhang_model::{Gap, GapKind, Rank};
use whyhang_target::own_fault;

use self::reader::{QueueError, QueueOptions, QueueReader};

type NewReader = fn(&QueueOptions) -> Box<dyn QueueReader>;

/// In the order in which they are tried. The vendor's library comes first.
const READERS: &[NewReader] = &[
    mqs::reader,
    pml_ucx::reader,
    ch4::reader,
    mqs::communicators_reader,
];

/// Runs this process as the one in which a recipe is learned.
pub fn calibrate() -> ! {
    calibration::serve(&[
        calibration::Learner::of::<pml_ucx::PmlUcxLayout>(),
        calibration::Learner::of::<ch4::Ch4Layout>(),
    ])
}

pub struct QueueReaders(Vec<Box<dyn QueueReader>>);

impl QueueReaders {
    pub fn new(library: Option<OsString>) -> Self {
        let options = QueueOptions { library };
        Self(READERS.iter().map(|new| new(&options)).collect())
    }

    /// The result of the first reader that has messages. Else the gap of the first that failed, or
    /// else that of the first that declined, with the communicators if any reader has those.
    pub fn read(&mut self, rank: Rank, space: &AddressSpace) -> Result<RankQueues, Gap> {
        Self::read_with(self.0.iter_mut(), rank, space)
    }

    /// For a rank of which so much is known that a calibration job would not be worth its time.
    pub fn read_uncalibrated(
        &mut self,
        rank: Rank,
        space: &AddressSpace,
    ) -> Result<RankQueues, Gap> {
        let readers = self.0.iter_mut().filter(|reader| !reader.calibrates());
        Self::read_with(readers, rank, space)
    }

    fn read_with<'a>(
        readers: impl Iterator<Item = &'a mut Box<dyn QueueReader>>,
        rank: Rank,
        space: &AddressSpace,
    ) -> Result<RankQueues, Gap> {
        let (mut failed, mut declined, mut communicators) = (None, None, None);
        for reader in readers {
            let result = own_fault::catch(|| reader.read(rank, space));
            match result.unwrap_or_else(|fault| Err(QueueError::Failed(fault.into()))) {
                Ok(queues) if queues.has_messages() => return Ok(queues),
                Ok(queues) => communicators = Some(queues),
                Err(QueueError::NotMine(reason)) => declined = declined.or(reason),
                Err(QueueError::Failed(reason)) => {
                    tracing::debug!(reader = reader.name(), rank = rank.0, ?reason, "no queues");
                    failed.get_or_insert(reason);
                }
            }
        }
        match (communicators, failed) {
            (Some(queues), None) => Ok(queues),
            (Some(queues), Some(Reason::Queues(reason))) => Ok(queues.with_gap_instead(reason)),
            (_, failed) => {
                let declined = declined.unwrap_or(QueueReason::NoMpiLibrary);
                Err(Gap::new(GapKind::Queues, failed.unwrap_or(declined.into())))
            }
        }
    }

    pub fn progress_counter(&mut self, rank: Rank, space: &AddressSpace) -> Option<u64> {
        (self.0.iter_mut()).find_map(|reader| reader.progress_counter(rank, space))
    }

    pub fn traffic(&mut self, space: &AddressSpace) -> Option<u64> {
        self.0.iter_mut().find_map(|reader| reader.traffic(space))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use whyhang_model::gap::OwnFault;
    use whyhang_model::{Pid, Purpose, Queue, SnapshotBuilder, Tag};

    use super::rank_queues::QueueEntry;
    use super::*;
    use crate::group::RankGroup;

    #[derive(Clone)]
    enum Fake {
        /// It finds a receive with this tag, which is its progress counter too.
        Reads(i32),
        Declines(Option<QueueReason>),
        Fails(QueueReason),
        Panics,
    }

    impl QueueReader for Fake {
        fn name(&self) -> &'static str {
            "fake"
        }

        fn read(&mut self, _: Rank, _: &AddressSpace) -> Result<RankQueues, QueueError> {
            let tag = match self.clone() {
                Self::Reads(tag) => tag,
                Self::Declines(reason) => return Err(QueueError::NotMine(reason)),
                Self::Fails(reason) => return Err(QueueError::Failed(reason.into())),
                Self::Panics => panic!("expected by the test"),
            };
            let local = RankGroup::World(2);
            let receive = QueueEntry {
                queue: Queue::Receive,
                purpose: Purpose::PointToPoint,
                peer: local.peer(1),
                tag: Tag::Value(tag),
                bytes: None,
                matched: false,
                holds_sender: false,
            };
            let world = LocalCommunicator {
                handles: Vec::new(),
                name: "MPI_COMM_WORLD".into(),
                context: [0; 2],
                local,
                remote: None,
                operations: vec![receive],
            };
            Ok(RankQueues::new(vec![world], Vec::new()).unwrap())
        }

        fn progress_counter(&mut self, _: Rank, _: &AddressSpace) -> Option<u64> {
            match self {
                Self::Reads(tag) => Some(*tag as u64),
                _ => None,
            }
        }
    }

    fn own_space() -> AddressSpace {
        AddressSpace::read(Pid(std::process::id() as i32), &Arc::default()).unwrap()
    }

    fn append(mut readers: QueueReaders, fakes: &[Fake]) -> QueueReaders {
        let boxed = |fake: &Fake| Box::new(fake.clone()) as Box<dyn QueueReader>;
        readers.0.extend(fakes.iter().map(boxed));
        readers
    }

    fn read(fakes: &[Fake]) -> Result<whyhang_model::Snapshot, Reason> {
        read_with(append(QueueReaders(Vec::new()), fakes))
    }

    fn read_with(mut readers: QueueReaders) -> Result<whyhang_model::Snapshot, Reason> {
        let queues = readers.read(Rank(0), &own_space()).map_err(|gap| {
            assert_eq!(gap.kind, GapKind::Queues);
            gap.reason
        })?;
        let mut builder = SnapshotBuilder::default();
        queues.add_to(&mut builder, Rank(0), &[]);
        Ok(builder.fold())
    }

    #[test]
    fn the_first_reader_with_a_result_is_used_and_leaves_no_gap() {
        let first = read(&[Fake::Reads(1)]).unwrap();
        assert_eq!(first.queues_read(), Rank(0).into());
        assert!(first.gaps.is_empty());
        assert_ne!(read(&[Fake::Reads(2)]).unwrap(), first);
        let all = [
            Fake::Declines(Some(QueueReason::BuiltWithoutLibrary)),
            Fake::Fails(QueueReason::KeptChanging),
            Fake::Reads(1),
            Fake::Reads(2),
        ];
        assert_eq!(read(&all).unwrap(), first);
        let mut readers = append(QueueReaders(Vec::new()), &all);
        assert_eq!(readers.progress_counter(Rank(0), &own_space()), Some(1));
    }

    #[test]
    fn a_failure_is_reported_before_a_reason_to_decline() {
        let mut fakes = vec![
            Fake::Declines(None),
            Fake::Declines(Some(QueueReason::BuiltWithoutLibrary)),
            Fake::Declines(Some(QueueReason::LibraryNotNamed)),
        ];
        assert_eq!(read(&fakes), Err(QueueReason::BuiltWithoutLibrary.into()));
        fakes.extend([QueueReason::KeptChanging, QueueReason::TooManyEntries].map(Fake::Fails));
        assert_eq!(read(&fakes), Err(QueueReason::KeptChanging.into()));
    }

    #[test]
    fn a_reader_that_panics_costs_a_gap() {
        let result = read(&[Fake::Panics]);
        assert!(matches!(
            result,
            Err(Reason::OwnFault(OwnFault::Panic { .. }))
        ));
    }

    #[test]
    fn the_vendors_reader_declines_a_process_without_a_queue_library() {
        let after_real = |fakes: &[Fake]| read_with(append(QueueReaders::new(None), fakes));
        assert_eq!(after_real(&[]), Err(QueueReason::NoMpiLibrary.into()));
        let failure = Fake::Fails(QueueReason::KeptChanging);
        assert_eq!(
            after_real(&[failure]),
            Err(QueueReason::KeptChanging.into())
        );
    }
}
