//! Jobs that are too large to run, sent as their hosts would send them, and their expected reports.

mod job;

use std::io::{Read, Write};

use whyhang_aggregator::{Report, Verdict};
use whyhang_model::*;
use whyhang_protocol::wire::{Receiver, Sender};
use whyhang_protocol::{EncodedSnapshot, Event, ParallelMerge};

use self::job::code::Place;
use self::job::histories::SKIPPED_CALL;
use self::job::scatter;
pub use self::job::{Fault, Generated};

impl Generated {
    pub fn send(&self, host: u32, link: impl Write) {
        let mut sender = Sender::new(link).unwrap();
        for part in self.parts(host) {
            sender
                .send(&Event::Part(EncodedSnapshot::from(&part)))
                .unwrap();
        }
        sender.send(&Event::Done).unwrap();
    }

    /// One link after another, in no order of their ranks.
    pub fn send_all(&self, mut links: impl Write) {
        let mut hosts = Vec::from_iter(0..self.hosts);
        hosts.sort_by_key(|&host| scatter(host));
        let link = |&host: &u32| {
            let mut link = Vec::new();
            self.send(host, &mut link);
            link
        };
        // A million ranks that all differ take a while to make.
        for batch in hosts.chunks(256) {
            let (first, second) = batch.split_at(batch.len() / 2);
            let both = std::thread::scope(|scope| {
                let second = scope.spawn(|| Vec::from_iter(second.iter().map(link)));
                [
                    Vec::from_iter(first.iter().map(link)),
                    second.join().unwrap(),
                ]
            });
            (both.iter().flatten()).for_each(|link| links.write_all(link).unwrap());
        }
    }

    pub fn receive_all(&self, mut links: impl Read) -> Snapshot {
        let mut gathering = ParallelMerge::new(Snapshot {
            size: self.size(),
            ..Snapshot::default()
        });
        for _ in 0..self.hosts {
            let mut receiver = Receiver::new(&mut links).unwrap();
            while let Event::Part(part) = receiver.receive().unwrap() {
                gathering.add(part);
            }
        }
        let snapshot = gathering.finish().unwrap();
        assert!(snapshot.is_consistent());
        snapshot
    }

    #[track_caller]
    pub fn assert_diagnosed(&self, report: &Report, text: &str) {
        let all = (0..self.size()).map(Rank);
        let skipped =
            format!("skipped the MPI_Allreduce in `residual` (collective call {SKIPPED_CALL} ");
        let (culprits, words): (RankSet, _) = match self.fault {
            Fault::WrongTagInHalo => {
                let sender = self.halo().and_then(|halo| halo.faulty_sender());
                (
                    sender.into_iter().chain([self.straggler()]).collect(),
                    "tag",
                )
            }
            Fault::Straggler | Fault::LateInHalo => {
                (self.straggler().into(), "is outside MPI at input.c")
            }
            Fault::Ring => (all.collect(), "each receives before it sends"),
            Fault::Strided => {
                let odd = all.filter(|&rank| self.place(rank) == Place::Bcast);
                (odd.collect(), "called MPI_Bcast")
            }
            Fault::Skipped | Fault::SkippedInRow => (self.straggler().into(), &*skipped),
        };
        let is_proven =
            self.recorded && !matches!(self.fault, Fault::Straggler | Fault::LateInHalo);
        let verdict = if is_proven {
            Verdict::Deadlock
        } else {
            Verdict::Stalled
        };
        assert_eq!(
            (report.verdict(), report.is_wholly_deadlocked()),
            (verdict, is_proven),
            "{text}"
        );
        assert!(report.summary().contains(words), "{text}");
        assert!(report.culprits() == Some(&culprits), "{text}");
        match self.halo() {
            // A message with a large tag and offset may take more than a line.
            Some(_) => assert!(text.lines().count() <= 40, "{text}"),
            None => assert_fits_a_screen(text),
        }
    }
}

#[track_caller]
pub fn assert_fits_a_screen(text: &str) {
    let text = without_styles(text);
    let widest = text.lines().map(|line| line.chars().count()).max();
    assert!(text.lines().count() <= 40 && widest <= Some(100), "{text}");
}

pub fn without_styles(text: &str) -> String {
    let mut pieces = text.split('\x1b');
    let first = pieces.next().into_iter();
    (first.chain(pieces.map(|piece| piece.split_once('m').unwrap().1))).collect()
}
