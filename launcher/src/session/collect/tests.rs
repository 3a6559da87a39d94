//! Collecting from scripted agents, in a job whose launcher's table has two ranks on each host.

use std::sync::Arc;

use anyhow::Result;
use whyhang_analysis::wording::gaps::explain_all;
use whyhang_model::{GapKind, Motion, RankSet, Sampling, Snapshot, Thread, ThreadState};
use whyhang_protocol::wire::WireError;
use whyhang_protocol::{
    Event, Found, GpuChoice, JobChoice, JobLocator, Request, SamplePlan, SampleRound, Survey,
    WorldPart,
};

use super::{Collector, HostOptions, JobSelector};
use crate::session::Sink;
use whyhang_cluster::connections::fake::Launch::FailsWith;
use whyhang_cluster::connections::fake::{CONNECTS, FakeCluster, HERE, Launch, Reply, TIMEOUT};

const HOSTS: [(&str, &str); 3] = [(HERE, "0-1"), ("n1", "2-3"), ("n2", "4-5")];

struct NoMessages;

impl Sink for NoMessages {
    fn say(&self, message: &str) {
        panic!("{message}");
    }
}

fn ranks(text: &str) -> RankSet {
    text.parse().unwrap()
}

fn world(own: &str) -> WorldPart {
    WorldPart {
        world: "job".into(),
        size: 6,
        ranks: ranks(own),
        ..WorldPart::default()
    }
}

fn surveyed(parts: impl IntoIterator<Item = WorldPart>) -> Vec<Reply> {
    let mut survey = Survey::default();
    parts.into_iter().for_each(|part| survey.add(part));
    vec![Reply::Send(Event::Surveyed(survey))]
}

fn stacks(host: &str, own: &str) -> Reply {
    let thread = Thread {
        is_main: true,
        frames: Vec::new(),
        state: ThreadState::Sleeping,
        motion: Motion::Still,
        python: None,
    };
    let part = Snapshot {
        size: 6,
        hosts: [(host.into(), ranks(own))].into(),
        threads: [((thread, 1), ranks(own))].into(),
        ..Snapshot::default()
    };
    Reply::Send(Event::Part((&part).into()))
}

fn healthy(host: &str, request: &Request) -> Vec<Reply> {
    let own = HOSTS.iter().find(|it| it.0 == host).unwrap().1;
    match request {
        Request::Find(_) => {
            let hosts = HOSTS[1..]
                .iter()
                .map(|&(host, own)| (host.into(), ranks(own)));
            let locator = Some(JobLocator {
                hosts: hosts.collect(),
                ..JobLocator::default()
            });
            let found = Found {
                part: world(own),
                locator,
            };
            vec![Reply::Send(Event::Found(Ok(Box::new(found))))]
        }
        Request::Survey(_) => surveyed([world(own)]),
        Request::Sample(..) => vec![stacks(host, own), Reply::Send(Event::Done)],
        _ => Vec::new(),
    }
}

/// `launches` are those of n1 and n2. Agents are healthy where `fault` gives no replies.
fn attach(
    launches: [Launch; 2],
    fault: fn(&str, &Request) -> Option<Vec<Reply>>,
) -> Result<Snapshot> {
    let cluster = FakeCluster::new(&[("rsh", "n1", launches[0]), ("rsh", "n2", launches[1])]);
    cluster.respond(move |host, request| {
        fault(host, request).unwrap_or_else(|| healthy(host, request))
    });
    let options = HostOptions {
        hosts: None,
        rsh: Some(vec!["rsh".into()]),
        timeout: TIMEOUT,
    };
    let plan = SamplePlan {
        sampling: Sampling::default(),
        queue_library: None,
        gpus: GpuChoice::None,
        round: SampleRound::Only,
        brief: false,
        with_values: true,
        query: None,
    };
    let mut collector = Collector::with_pool(cluster.pool(), options, Arc::new(NoMessages));
    collector.attach(&JobSelector::Local(JobChoice::Only), &plan, false)
}

fn gaps(snapshot: &Snapshot) -> Vec<String> {
    let gaps = explain_all(&snapshot.gaps).into_iter();
    Vec::from_iter(gaps.map(|(gap, ranks)| format!("{:?} {ranks}: {}", gap.kind, gap.why)))
}

fn is_sample(request: &Request) -> bool {
    matches!(request, Request::Sample(..))
}

#[test]
fn the_parts_of_all_hosts_are_merged() {
    let snapshot = attach([CONNECTS; 2], |_, _| None).unwrap();
    assert_eq!(Vec::from_iter(snapshot.threads.values()), [&ranks("0-5")]);
    assert_eq!(
        snapshot.hosts,
        HOSTS.map(|(host, own)| (host.into(), ranks(own))).into()
    );
    assert!(snapshot.gaps.is_empty() && snapshot.silent_hosts.is_empty());
}

#[test]
fn a_dead_host_is_told_from_one_that_refuses_us() {
    let snapshot = attach(
        [FailsWith("No route to host"), FailsWith("denied")],
        |_, _| None,
    )
    .unwrap();
    assert_eq!(
        gaps(&snapshot),
        [
            "Silent 2-3: n1 did not answer (No route to host)",
            "Unobserved 4-5: no agent could be started on n2 (denied)"
        ]
    );
    assert_eq!(snapshot.silent_hosts, [("n1".into(), ranks("2-3"))].into());
}

#[test]
fn hosts_that_fail_alike_share_a_gap() {
    let snapshot = attach([FailsWith("denied"), FailsWith("no key")], |_, _| None).unwrap();
    assert_eq!(
        gaps(&snapshot),
        ["Unobserved 2-5: no agent could be started on n1, n2 (n1: denied)"]
    );
}

#[test]
fn a_rank_that_its_host_does_not_have_has_exited() {
    let snapshot = attach([CONNECTS; 2], |host, request| match request {
        Request::Survey(_) if host == "n2" => Some(surveyed([world("4")])),
        Request::Sample(..) if host == "n2" => {
            Some(vec![stacks(host, "4"), Reply::Send(Event::Done)])
        }
        _ => None,
    });
    assert_eq!(
        gaps(&snapshot.unwrap()),
        ["Exited 5: the process has exited"]
    );
}

#[test]
fn a_rank_is_not_called_exited_unless_all_hosts_are_known() {
    let snapshot = attach([CONNECTS; 2], |_, request| {
        let part = WorldPart {
            may_be_larger: true,
            ..world("0-1")
        };
        let found = Event::Found(Ok(Box::new(Found {
            part,
            locator: None,
        })));
        matches!(request, Request::Find(_)).then(|| vec![Reply::Send(found)])
    });
    let snapshot = snapshot.unwrap();
    assert_eq!(snapshot.with_gap(GapKind::Exited), RankSet::default());
    assert_eq!(snapshot.with_gap(GapKind::Unobserved), ranks("2-5"));
    assert_eq!(snapshot.with_gap(GapKind::Size), ranks("0-5"));
}

#[test]
fn what_an_agent_has_sent_before_it_fell_silent_still_counts() {
    let snapshot = attach([CONNECTS; 2], |host, request| {
        (host == "n2" && is_sample(request)).then(|| vec![stacks(host, "4"), Reply::Freeze])
    });
    let snapshot = snapshot.unwrap();
    assert_eq!(snapshot.observed(), ranks("0-4"));
    assert_eq!(
        gaps(&snapshot),
        [
            "Silent 5: n2 did not answer (the agent was silent for 8 s)",
            "Symbols 4: the agent was silent for 8 s before it was done",
            "Queues 4: the agent was silent for 8 s before it was done"
        ]
    );
}

#[test]
fn the_loss_of_our_own_agent_is_not_held_against_a_host() {
    let snapshot = attach([CONNECTS; 2], |host, request| {
        (host == HERE && is_sample(request)).then(|| vec![Reply::BreakLink(WireError::Closed)])
    });
    let snapshot = snapshot.unwrap();
    assert_eq!(
        gaps(&snapshot),
        ["Unobserved 0-1: the agent was killed or crashed before it was done"]
    );
    assert!(snapshot.silent_hosts.is_empty());
}

#[test]
fn ranks_of_another_job_on_the_same_host_are_left_out() {
    let snapshot = attach([CONNECTS; 2], |host, request| {
        let other = WorldPart {
            world: "other".into(),
            ..world("0-5")
        };
        (host == "n1" && matches!(request, Request::Survey(_))).then(|| surveyed([other]))
    });
    assert_eq!(snapshot.unwrap().observed(), ranks("0-1,4-5"));
}

#[test]
fn a_part_with_ranks_outside_the_job_is_refused() {
    let result = attach([CONNECTS; 2], |host, request| {
        (host == "n2" && is_sample(request))
            .then(|| vec![stacks(host, "4-9"), Reply::Send(Event::Done)])
    });
    assert!(
        result
            .unwrap_err()
            .to_string()
            .contains("its hosts disagree")
    );
}
