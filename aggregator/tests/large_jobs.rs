//! Generated jobs on many hosts, some of which do not answer.

#[path = "../../tests/generated/mod.rs"]
mod generated;

use generated::{Fault, Generated, assert_fits_a_screen, without_styles};
use serde_json::{Value, json};
use whyhang_aggregator::{Detail, Report, Verdict};
use whyhang_model::gap::{HostReason, OwnFault};
use whyhang_model::*;

fn small(fault: Fault, recorded: bool) -> Generated {
    Generated {
        fault,
        recorded,
        cyclic: fault == Fault::Strided,
        hosts: 8,
        ranks_per_host: 2,
        spin_spots: 1,
    }
}

fn no_answer() -> Gap {
    Gap::new(GapKind::Silent, HostReason::NoProcessFound)
}

/// As the launcher makes it when the hosts in `lost` do not answer.
fn without(job: Generated, lost: &[u32]) -> Snapshot {
    let mut snapshot = Snapshot {
        size: job.size(),
        ..Snapshot::default()
    };
    for host in 0..job.hosts {
        if lost.contains(&host) {
            let (ranks, gap) = (job.ranks_on(host), no_answer());
            snapshot.add_gap(gap, &ranks);
            snapshot
                .silent_hosts
                .insert(Generated::name_of(host), ranks);
        } else {
            job.parts(host)
                .into_iter()
                .for_each(|part| snapshot.merge(part));
        }
    }
    assert!(snapshot.is_consistent());
    snapshot
}

fn json(snapshot: &Snapshot) -> Value {
    serde_json::from_str(&Report::new(snapshot, Detail::Program).json()).unwrap()
}

fn text(snapshot: &Snapshot, detail: Detail) -> String {
    without_styles(&Report::new(snapshot, detail).text())
}

fn kinds(report: &Value) -> Vec<&str> {
    let findings = report["findings"].as_array().unwrap().iter();
    findings
        .map(|finding| finding["kind"].as_str().unwrap())
        .collect()
}

fn change_states(snapshot: &mut Snapshot, change: impl Fn(&mut Record<FoldedPeer>)) {
    for (mut state, ranks) in std::mem::take(&mut snapshot.states) {
        state.record.iter_mut().for_each(&change);
        *snapshot.states.entry(state).or_default() |= &ranks;
    }
}

#[test]
fn each_fault_is_found_among_16384_ranks_and_fits_a_screen() {
    for job in Generated::all(128) {
        let mut links = Vec::new();
        job.send_all(&mut links);
        let snapshot = job.receive_all(&links[..]);
        let report = Report::new(&snapshot, Detail::Program);
        job.assert_diagnosed(&report, &report.text());
    }
}

#[test]
fn a_halo_exchange_is_diagnosed_though_no_two_ranks_are_alike() {
    for job in Generated::halos(8) {
        let mut links = Vec::new();
        job.send_all(&mut links);
        let snapshot = job.receive_all(&links[..]);
        assert_eq!(snapshot.states.len(), job.size() as usize);
        assert!(snapshot == without(job, &[]));
        let report = Report::new(&snapshot, Detail::Program);
        job.assert_diagnosed(&report, &report.text());
    }
}

/// Its ranks are in 128 columns of 128 members, and then in as many of 1,024.
#[test]
fn what_a_host_sends_does_not_grow_with_the_job() {
    for case in 0..2 {
        let [small, large] = [128, 8192].map(|hosts| {
            let mut link = Vec::new();
            let job = Generated::halos(hosts).nth(case).unwrap();
            job.send(hosts - 1, &mut link);
            link.len()
        });
        // Higher ranks take a byte more.
        assert!(10 * large < 11 * small, "{small}, {large}");
    }
}

/// Each rank of a ring has other arguments, so nothing folds.
#[test]
fn a_ring_of_16384_ranks_is_found_from_arguments_and_from_receivers_and_fits_a_screen() {
    let job = Generated {
        hosts: 128,
        ranks_per_host: 128,
        ..small(Fault::Ring, false)
    };
    let ring = without(job, &[]);
    for has_queues in [false, true] {
        let (mut snapshot, mut part) = (ring.clone(), SnapshotBuilder::default());
        for (messages, ranks) in std::mem::take(&mut snapshot.messages) {
            for rank in ranks.iter() {
                let peer = messages[0].peer.of(rank);
                part.add_arguments(
                    rank,
                    vec![Arguments {
                        communicator: CommunicatorArgument::World,
                        receive: Some(Transfer {
                            peer: RankArgument::World(peer),
                            tag: Some(messages[0].tag),
                            count: Some(rank.0.into()),
                            bytes: None,
                        }),
                        ..Arguments::new(MpiCall::from_symbol("MPI_Recv").unwrap(), true)
                    }],
                );
            }
            let held = Message {
                queue: Queue::Unexpected,
                peer: FoldedPeer::Fixed(Peer::Rank(Rank(0))),
                purpose: Purpose::Collective,
                holds_sender: true,
                ..messages[0]
            };
            let queues = has_queues.then(|| (vec![messages[0], held], ranks));
            snapshot.messages.extend(queues);
        }
        snapshot.merge(part.fold());
        let unlisted = UnlistedSends { pending: None };
        let read = snapshot.queues_read();
        (snapshot.unlisted_sends).extend(has_queues.then_some((unlisted, read)));
        assert!(snapshot.is_consistent());
        let report = Report::new(&snapshot, Detail::Program);
        assert!(
            report
                .summary()
                .contains("ranks 0-16383 wait for each other in MPI_Recv")
        );
        assert_fits_a_screen(&report.text());
    }
}

#[test]
fn alike_ranks_add_only_their_pids_to_what_a_host_sends() {
    for recorded in [true, false] {
        let [few, many] = [16, 128].map(|ranks_per_host| {
            let hosts = 32_768 / ranks_per_host;
            let job = Generated {
                hosts,
                ranks_per_host,
                ..small(Fault::Ring, recorded)
            };
            let mut link = Vec::new();
            job.send(hosts / 2, &mut link);
            link.len()
        });
        // Here a rank and a pid take three bytes each. Their number, which is sent twice, and the
        // length of their list take one more each.
        assert_eq!(many - few, (128 - 16) * 6 + 3);
    }
}

#[test]
fn a_silent_host_is_the_first_suspect_and_nothing_is_guessed_beside_it() {
    for recorded in [true, false] {
        // The straggler is on the lost host.
        let mut snapshot = without(small(Fault::Straggler, recorded), &[2]);
        snapshot.add_gap(
            OwnFault::NoThread.gap(GapKind::PartialStack),
            &Rank(0).into(),
        );
        let report = json(&snapshot);
        assert_eq!(
            (&report["verdict"], kinds(&report)),
            (&json!("stalled"), vec!["silent-host"])
        );
        assert_eq!(report["findings"][0]["culprits"], "4-5");
        assert_eq!(
            report["findings"][0]["summary"],
            "host nid000002 does not answer, so ranks 4-5 are missing, while 14 ranks are in MPI_Allreduce"
        );
        assert_eq!(report["silent_hosts"], json!({"nid000002": "4-5"}));
        assert_eq!(report["gaps"][0]["what"], "stacks");
        assert!(
            text(&snapshot, Detail::Program).contains("Gaps\n  ranks 4-5: no process was found")
        );

        snapshot
            .silent_hosts
            .insert(Generated::name_of(2), RankSet::default());
        assert!(text(&snapshot, Detail::Program).contains("does not answer, and ranks 4-5 are"));
    }
}

#[test]
fn nothing_is_proven_while_a_host_is_silent() {
    let mut snapshot = without(small(Fault::Ring, true), &[]);
    assert_eq!(json(&snapshot)["deadlocked"], "0-15");
    snapshot.size += 1;
    snapshot.add_gap(no_answer(), &Rank(16).into());
    let report = json(&snapshot);
    assert_eq!(
        (&report["verdict"], &report["deadlocked"]),
        (&json!("stalled"), &json!(""))
    );
    assert_eq!(kinds(&report), ["silent-host", "receive-cycle"]);
}

#[test]
fn a_fault_of_whyhangs_own_makes_no_rank_a_suspect() {
    let job = small(Fault::Straggler, false);
    let gap = OwnFault::Panic("a panic".to_owned()).gap(GapKind::OwnFault);
    let (mut unread, mut misread) = (without(job, &[2]), without(job, &[]));
    unread.silent_hosts.clear();
    unread.gaps = [(gap.clone(), job.ranks_on(2))].into();
    misread.add_gap(gap, &job.straggler().into());
    for snapshot in [unread, misread] {
        let report = json(&snapshot);
        assert_eq!(kinds(&report), ["unreadable"]);
        assert_eq!(report["findings"][0]["culprits"], "");
    }
}

#[test]
fn no_missing_rank_counts_as_stuck() {
    for fault in [Fault::Ring, Fault::Strided] {
        for kind in [GapKind::Exited, GapKind::Held, GapKind::Unobserved] {
            let job = small(fault, true);
            let mut snapshot = without(job, &[3]);
            snapshot.silent_hosts.clear();
            snapshot.gaps = [(Gap::new(kind, HostReason::NoProcessFound), job.ranks_on(3))].into();
            let report = Report::new(&snapshot, Detail::Program);
            assert_eq!(
                (report.verdict(), report.deadlocked().len()),
                (Verdict::Stalled, 0)
            );
        }
    }
}

#[test]
fn a_silent_host_is_mentioned_after_a_crash_and_in_a_running_job() {
    let mut crashed = without(small(Fault::Ring, true), &[1]);
    let failure = Failure {
        time: Default::default(),
        cause: FailureCause::Abort(1),
    };
    change_states(&mut crashed, |record| record.failure = Some(failure));
    assert_eq!(kinds(&json(&crashed)), ["abort", "silent-host"]);

    let mut running = without(small(Fault::Ring, false), &[1]);
    let threads = std::mem::take(&mut running.threads).into_iter();
    let motion = Motion::Progressing;
    running.threads = threads
        .map(|((old, n), ranks)| ((Thread { motion, ..old }, n), ranks))
        .collect();
    let report = json(&running);
    assert_eq!(
        (&report["verdict"], kinds(&report)),
        (&json!("running"), vec!["silent-host"])
    );
}

#[test]
fn a_report_comes_even_if_no_host_answers() {
    let snapshot = without(small(Fault::Ring, true), &Vec::from_iter(0..8));
    assert_eq!(kinds(&json(&snapshot)), ["silent-host"]);
    let text = text(&snapshot, Detail::Program);
    let words = "Stalled: hosts nid000000, nid000001, nid000002 and 5 more do not answer, so ranks \
                 0-15 are missing.";
    assert!(text.replace('\n', " ").starts_with(words), "{text}");
    assert_fits_a_screen(&text);
}

#[test]
fn the_text_says_where_the_culprits_are() {
    let snapshot = without(
        Generated {
            ranks_per_host: 3,
            ..small(Fault::Strided, true)
        },
        &[],
    );
    let words = "Ranks 4,9,14,19 are on hosts nid000001, nid000003, nid000004 and nid000006.";
    assert!(text(&snapshot, Detail::Program).contains(words));
    let full = text(&without(small(Fault::Ring, true), &[1]), Detail::Full);
    assert!(full.contains("Hosts\n  nid000000: ranks 0-1\n  nid000001: ranks 2-3; no answer\n"));
}

#[test]
fn records_of_separate_worlds_prove_nothing() {
    let mut snapshot = without(small(Fault::Ring, true), &[]);
    change_states(&mut snapshot, |record| record.world_size = 1);
    let report = json(&snapshot);
    assert_eq!(
        (&report["deadlocked"], kinds(&report)),
        (&json!(""), vec!["separate-worlds"])
    );
}

#[test]
fn peers_outside_the_job_and_ranks_with_two_states_cause_no_panic() {
    let far = [i32::MIN, -17, 1 << 25, i32::MAX].map(FoldedPeer::Offset);
    for peer in far
        .into_iter()
        .chain([FoldedPeer::Fixed(Peer::Rank(Rank(u32::MAX)))])
    {
        for recorded in [true, false] {
            let mut snapshot = without(small(Fault::Ring, recorded), &[]);
            change_states(&mut snapshot, |record| {
                record.operations[0].peer = peer;
                let mut channels = record.channels.unpack();
                let (_, channel) = channels.pop_first().unwrap();
                channels.insert((record.operations[0].object, peer), channel);
                record.channels = channels.into();
            });
            let receive = Message {
                peer,
                ..snapshot.messages.keys().next().unwrap()[0]
            };
            let send = Message {
                queue: Queue::Send,
                ..receive
            };
            let held = Message {
                queue: Queue::Unexpected,
                holds_sender: true,
                ..receive
            };
            let all = RankSet::from(0..16);
            snapshot.messages = [(vec![receive, send, held], all.clone())].into();
            assert_eq!(json(&snapshot)["verdict"], "stalled");

            let mut call = Arguments::new(MpiCall::from_symbol("MPI_Recv").unwrap(), true)
                .map_peers(FoldedPeer::Fixed);
            call.receive = Some(Transfer::UNKNOWN.map_peer(|_| peer));
            snapshot.arguments = [(vec![call], all.clone())].into();
            snapshot.unlisted_sends = [(UnlistedSends { pending: Some(2) }, all)].into();
            assert!(snapshot.is_consistent());
            assert_eq!(json(&snapshot)["verdict"], "stalled");

            snapshot.merge(without(small(Fault::Strided, recorded), &[]));
            assert!(!snapshot.is_consistent());
            assert!(text(&snapshot, Detail::Full).contains("Stacks: 16 ranks"));
        }
    }
}

#[test]
fn ranks_that_each_name_another_root_are_a_mismatch() {
    let mut snapshot = without(small(Fault::Strided, true), &[]);
    for (state, ranks) in std::mem::take(&mut snapshot.states) {
        for rank in ranks.iter() {
            let mut own = state.clone();
            let objects = own.record.as_mut().unwrap().objects.values_mut();
            objects.for_each(|object| object.history.last_mut().unwrap().root = Some(rank));
            snapshot.states.insert(own, rank.into());
        }
    }
    let report = json(&snapshot);
    assert_eq!(
        (&report["deadlocked"], kinds(&report)),
        (&json!("0-15"), vec!["collective-mismatch"])
    );
}
