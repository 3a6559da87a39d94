//! The pool on a fake clock and transport. All times in here are the fake clock's.

use std::time::Duration;

use crossbeam_channel::never;
use whyhang_model::gap::{AgentFailure, LaunchFailure, LinkError};
use whyhang_protocol::wire::WireError;
use whyhang_protocol::{Event, Quiescence, Request, Status};

use super::fake::Launch::{CannotSpawn, ConnectsAfter, CopiesFor, FailsWith};
use super::fake::{self, CONNECTS, FakeCluster, FakeScheduler, HERE, Reply, TIMEOUT};
use super::{AgentId, AgentPool, HostFailure, LaunchMethod, Mpirun};
use crate::schedulers::Allocation;

const SECOND: Duration = Duration::from_secs(1);

/// The programs `shared`, `single` and `rsh`, in this order.
fn all_methods() -> [LaunchMethod; 3] {
    [
        LaunchMethod::SharedStep(&FakeScheduler, "j7".into()),
        LaunchMethod::StepPerHost(&FakeScheduler, "j7".into()),
        LaunchMethod::RemoteShell(vec!["rsh".into()]),
    ]
}

fn connect(cluster: &FakeCluster, hosts: &str, methods: &[LaunchMethod]) -> AgentPool {
    let (mut pool, hosts) = (
        cluster.pool(),
        Vec::from_iter(hosts.split(',').map(String::from)),
    );
    pool.connect(&hosts, methods, &|| ());
    pool
}

fn agent(pool: &AgentPool, host: &str) -> AgentId {
    pool.agent_on(host).unwrap().unwrap()
}

fn failure(pool: &AgentPool, host: &str) -> (AgentFailure, bool) {
    let HostFailure { cause, is_silence } = pool.agent_on(host).unwrap().unwrap_err().clone();
    (cause, is_silence)
}

fn not_started(lines: &[&str]) -> AgentFailure {
    AgentFailure::NotStarted(Vec::from_iter(
        lines
            .iter()
            .map(|&line| LaunchFailure::Message(line.into())),
    ))
}

fn two_agents() -> (FakeCluster, AgentPool) {
    let cluster = FakeCluster::new(&[("rsh", "n1", CONNECTS), ("rsh", "n2", CONNECTS)]);
    let pool = connect(&cluster, "n1,n2", &all_methods()[2..]);
    (cluster, pool)
}

/// Returns the agents that have answered.
fn ask_all(pool: &mut AgentPool, work: Duration) -> Vec<AgentId> {
    let mut answered = Vec::new();
    pool.ask(pool.living(), &Request::Ends, work, |id, _| {
        answered.push(id);
        true
    });
    answered
}

fn idle_for(pool: &mut AgentPool, time: Duration) {
    let until = pool.clock.now() + time;
    while pool.clock.now() < until {
        pool.idle(&never::<()>(), until);
    }
}

fn one_rank() -> Reply {
    Reply::Send(Event::Status(Status {
        ranks: 1,
        ..Status::default()
    }))
}

#[test]
fn the_methods_depend_on_the_allocation_and_on_what_the_user_gives() {
    let choose = |rsh, ids: &[&str], lasting| {
        let allocation = (!ids.is_empty()).then(|| Allocation {
            scheduler: &FakeScheduler,
            name: String::new(),
            ids: Vec::from_iter(ids.iter().map(|&id| id.into())),
            hosts: Default::default(),
        });
        let mpirun =
            Mpirun::of_command(&["mpirun", "--mca", "plm_rsh_agent", "go"].map(Into::into));
        let methods = LaunchMethod::choose(rsh, allocation.as_ref(), mpirun, lasting);
        Vec::from_iter(methods.into_iter().map(|method| match method {
            LaunchMethod::SharedStep(_, id) => format!("shared {id}"),
            LaunchMethod::StepPerHost(_, id) => format!("single {id}"),
            LaunchMethod::RemoteShell(words) => words.join(" "),
            LaunchMethod::Mpirun(_) => "mpirun".into(),
        }))
    };
    let rsh = ["rsh".to_owned()];
    assert_eq!(choose(None, &["a"], false), ["shared a", "single a", "go"]);
    assert_eq!(
        choose(None, &["a", "b"], false),
        ["single a", "single b", "go"]
    );
    assert_eq!(choose(None, &["a"], true), ["go"]);
    assert_eq!(choose(None, &[], false), ["go", "mpirun"]);
    assert_eq!(choose(Some(&rsh[..]), &["a"], false), ["rsh"]);
}

#[test]
fn one_command_is_enough_where_it_works_and_this_host_needs_none() {
    let cluster = FakeCluster::new(&[
        ("shared", "n1", CONNECTS),
        ("shared", "n2", ConnectsAfter(SECOND)),
    ]);
    let pool = connect(&cluster, &format!("n1,{HERE},n2"), &all_methods());
    assert_eq!(cluster.started(), ["0: shared n1,n2"]);
    assert_eq!(
        ["n1", "n2"].map(|host| pool.name(agent(&pool, host))),
        ["n1", "n2"]
    );
    assert!(cluster.stopped().is_empty());
}

#[test]
fn a_method_that_fails_gives_way_to_the_next_at_once() {
    let cluster = FakeCluster::new(&[
        ("shared", "n1", FailsWith("denied")),
        ("single", "n1", CannotSpawn),
        ("rsh", "n1", CONNECTS),
    ]);
    let pool = connect(&cluster, "n1", &all_methods());
    assert_eq!(
        cluster.started(),
        ["0: shared n1", "0: single n1", "0: rsh n1"]
    );
    let method = pool.launch_method(agent(&pool, "n1"));
    assert!(matches!(method, Some(LaunchMethod::RemoteShell(_))));
}

#[test]
fn a_method_that_hangs_has_a_head_start_of_a_quarter_of_the_timeout() {
    let cluster = FakeCluster::new(&[("rsh", "n1", CONNECTS)]);
    let pool = connect(&cluster, "n1", &all_methods());
    assert_eq!(
        cluster.started(),
        ["0: shared n1", "2: single n1", "4: rsh n1"]
    );
    assert_eq!(cluster.stopped(), ["shared n1", "single n1"]);
    assert_eq!(pool.living(), [agent(&pool, "n1")]);
}

#[test]
fn a_silent_host_is_given_up_at_the_timeout() {
    let cluster = FakeCluster::new(&[("single", "n1", FailsWith("denied"))]);
    let pool = connect(&cluster, "n1", &all_methods());
    let timed_out = AgentFailure::NotStarted(vec![LaunchFailure::TimedOut(TIMEOUT)]);
    assert_eq!(failure(&pool, "n1"), (timed_out, true));
    assert_eq!(cluster.elapsed(), TIMEOUT);
}

#[test]
fn the_timeout_starts_anew_with_each_host_that_connects() {
    let cluster = FakeCluster::new(&[
        ("shared", "n1", ConnectsAfter(6 * SECOND)),
        ("shared", "n2", ConnectsAfter(12 * SECOND)),
    ]);
    assert_eq!(
        connect(&cluster, "n1,n2", &all_methods()[..1])
            .living()
            .len(),
        2
    );
}

#[test]
fn only_signs_of_a_dead_host_count_against_it() {
    let cluster = FakeCluster::new(&[
        ("single", "n1", FailsWith("no step")),
        ("rsh", "n1", FailsWith("Permission denied")),
        ("single", "n2", FailsWith("no step")),
        ("rsh", "n2", FailsWith("No route to host")),
        ("single", "n3", FailsWith("Could not resolve hostname")),
    ]);
    let pool = connect(&cluster, "n1,n2,n3,-n4", &all_methods()[1..]);
    assert_eq!(
        failure(&pool, "n1"),
        (not_started(&["no step", "Permission denied"]), false)
    );
    assert_eq!(
        failure(&pool, "n2"),
        (not_started(&["No route to host"]), true)
    );
    assert_eq!(
        failure(&pool, "n3"),
        (not_started(&["Could not resolve hostname"]), false)
    );
    assert_eq!(
        failure(&pool, "-n4"),
        (AgentFailure::InvalidHostName, false)
    );
    assert_eq!(cluster.started()[3..], ["0: rsh n1", "0: rsh n2"]);
}

#[test]
fn a_host_that_lacks_a_build_is_not_silent_and_excuses_no_other() {
    const LACKS: fake::Launch = FailsWith("whyhang: no build for nid001 aarch64");
    let cluster = FakeCluster::new(&[("shared", "n1", LACKS), ("rsh", "n1", LACKS)]);
    let pool = connect(&cluster, "n1,n2", &all_methods());
    let (cause, is_silence) = failure(&pool, "n1");
    let missing = cause.missing_build().unwrap();
    assert_eq!((&*missing.host, &*missing.processor), ("n1", "aarch64"));
    assert!(!is_silence);
    let (cause, is_silence) = failure(&pool, "n2");
    assert!(is_silence && cause.missing_build().is_none(), "{cause:?}");
}

#[test]
fn a_refused_connection_counts_against_a_host_only_if_others_accept() {
    let cluster = FakeCluster::new(&[
        ("rsh", "n1", FailsWith("Connection refused")),
        ("rsh", "n2", CONNECTS),
    ]);
    let is_silence = |hosts| failure(&connect(&cluster, hosts, &all_methods()[2..]), "n1").1;
    assert_eq!(["n1", "n1,n2"].map(is_silence), [false, true]);
}

#[test]
fn only_so_many_remote_shells_start_in_a_second() {
    let cluster = FakeCluster::new(&[]);
    let hosts = Vec::from_iter((0..40).map(|number| format!("n{number}")));
    connect(&cluster, &hosts.join(","), &all_methods()[2..]);
    assert_eq!(cluster.started()[31..33], ["0: rsh n31", "1: rsh n32"]);
}

#[test]
fn agents_of_a_command_that_lacks_a_host_are_replaced_within_the_timeout() {
    let start = 3 * SECOND;
    let cluster = FakeCluster::new(&[
        ("shared", "n1", ConnectsAfter(start)),
        ("shared", "n3", ConnectsAfter(start)),
    ]);
    let mut pool = connect(&cluster, "n1,n2,n3", &all_methods()[..1]);
    assert_eq!(cluster.started(), ["0: shared n1,n2,n3", "5: shared n1,n3"]);
    assert_eq!(cluster.elapsed(), start + TIMEOUT);
    assert_eq!(cluster.stopped(), ["shared n1,n2,n3"]);
    assert_eq!(cluster.linked_hosts(), ["n1", "n3"]);

    cluster.end("shared n1,n2,n3");
    cluster.respond(|_, _| vec![Reply::Send(Event::Done)]);
    let agents = ["n1", "n3"].map(|host| agent(&pool, host));
    assert_eq!(ask_all(&mut pool, Duration::ZERO), agents);
}

#[test]
fn agents_are_replaced_at_once_if_no_other_host_is_waited_for() {
    let cluster = FakeCluster::new(&[
        ("shared", "n1", CONNECTS),
        ("shared", "n2", FailsWith("Connection refused")),
        ("single", "n2", ConnectsAfter(SECOND)),
    ]);
    let pool = connect(&cluster, "n1,n2", &all_methods());
    assert_eq!(cluster.started().last().unwrap(), "1: shared n1");
    assert_eq!(cluster.elapsed(), SECOND);
    cluster.end("shared n1,n2");
    assert_eq!(pool.living(), ["n2", "n1"].map(|host| agent(&pool, host)));
    assert_eq!(cluster.linked_hosts(), ["n2", "n1"]);
}

#[test]
fn spare_agents_are_not_waited_for_once_the_late_host_has_come() {
    let cluster = FakeCluster::new(&[
        ("shared", "n1", ConnectsAfter(3 * SECOND)),
        ("shared", "n2", ConnectsAfter(6 * SECOND)),
    ]);
    let mut pool = connect(&cluster, "n1,n2", &all_methods()[..1]);
    assert_eq!(cluster.elapsed(), 6 * SECOND);
    assert_eq!(cluster.stopped(), ["shared n1"]);
    idle_for(&mut pool, TIMEOUT);
    assert_eq!(pool.living(), ["n1", "n2"].map(|host| agent(&pool, host)));
    assert_eq!(cluster.linked_hosts(), ["n1", "n2"]);
}

#[test]
fn a_late_call_back_is_hung_up_on() {
    let cluster = FakeCluster::new(&[
        ("shared", "n1", ConnectsAfter(3 * SECOND)),
        ("single", "n1", CONNECTS),
        ("shared", "n2", ConnectsAfter(20 * SECOND)),
    ]);
    let mut pool = connect(&cluster, "n1,n2", &all_methods());
    idle_for(&mut pool, 20 * SECOND);
    let method = pool.launch_method(agent(&pool, "n1"));
    assert!(matches!(method, Some(LaunchMethod::StepPerHost(..))));
    assert!(pool.has_failed_to_connect("n2"));
    assert_eq!(cluster.linked_hosts(), ["n1"]);
}

#[test]
fn two_names_of_one_machine_share_an_agent() {
    let cluster = FakeCluster::new(&[("rsh", "n1", CONNECTS), ("rsh", "n1-ib", CONNECTS)]);
    cluster.alias("n1-ib", "n1");
    let pool = connect(&cluster, "n1,n1-ib", &all_methods()[2..]);
    assert_eq!(agent(&pool, "n1"), agent(&pool, "n1-ib"));
    assert_eq!(cluster.linked_hosts(), ["n1"]);
}

#[test]
fn a_silent_agent_is_given_up_and_its_ranks_count_as_standing_still() {
    let (cluster, mut pool) = two_agents();
    cluster.respond(|host, _| match host {
        "n1" => vec![Reply::Send(Event::Done)],
        _ => vec![one_rank(), Reply::Freeze],
    });
    assert_eq!(ask_all(&mut pool, Duration::ZERO), [agent(&pool, "n1")]);
    assert_eq!(failure(&pool, "n2"), (AgentFailure::Silent(TIMEOUT), true));
    assert!((TIMEOUT..=TIMEOUT + 2 * SECOND).contains(&cluster.elapsed()));
    let statuses = Vec::from_iter(pool.statuses().map(|it| (it.ranks, it.quiescence)));
    assert_eq!(statuses, [(1, Some(Quiescence::default()))]);
    assert_eq!(cluster.linked_hosts(), ["n1"]);
}

#[test]
fn missed_heartbeats_are_counted_so_a_suspension_loses_no_agent() {
    let (cluster, mut pool) = two_agents();
    cluster.suspend(2 * SECOND + SECOND / 2, 3600 * SECOND);
    idle_for(&mut pool, 3620 * SECOND);
    assert_eq!(pool.living().len(), 2);
}

#[test]
fn an_agent_that_lives_but_does_not_answer_gets_twelve_timeouts() {
    let (cluster, mut pool) = two_agents();
    let work = 4 * SECOND;
    assert_eq!(ask_all(&mut pool, work), []);
    assert_eq!(failure(&pool, "n1"), (AgentFailure::TooSlow, true));
    assert!(cluster.elapsed().abs_diff(work + 12 * TIMEOUT) <= SECOND);
}

#[test]
fn a_lost_link_ends_the_wait_at_once_and_takes_its_ranks_along() {
    let (cluster, mut pool) = two_agents();
    cluster.respond(|host, _| {
        let error = if host == "n1" {
            WireError::Closed
        } else {
            WireError::Forged
        };
        vec![
            one_rank(),
            Reply::BreakLink(error),
            Reply::Send(Event::Done),
        ]
    });
    assert_eq!(ask_all(&mut pool, Duration::ZERO), []);
    assert_eq!(cluster.elapsed(), Duration::ZERO);
    assert_eq!(failure(&pool, "n1").0, AgentFailure::Died);
    assert_eq!(
        failure(&pool, "n2").0,
        AgentFailure::LinkFailed(LinkError::Unauthenticated)
    );
    assert_eq!(pool.statuses().count(), 0);
}

#[test]
fn an_agents_panic_is_reported_once_for_all_hosts_and_is_no_answer() {
    let (sender, reported) = crossbeam_channel::unbounded();
    whyhang_target::panics::report_to(move |panic| drop(sender.send(panic)));
    // The other tests need the usual hook.
    drop(std::panic::take_hook());
    let panic_on = |host: &str| whyhang_model::Panic {
        host: Some(host.to_owned()),
        ..whyhang_model::Panic::new("agent/src/server.rs:1:1", "on purpose")
    };
    let (cluster, mut pool) = two_agents();
    cluster.respond(move |host, _| {
        let panicked = Event::Panicked(panic_on(host));
        vec![Reply::Send(panicked), Reply::BreakLink(WireError::Closed)]
    });
    assert_eq!(ask_all(&mut pool, Duration::ZERO), []);
    let from_agents = reported.try_iter().filter(|panic| panic.host.is_some());
    assert_eq!(Vec::from_iter(from_agents), [panic_on("n1")]);
}

#[test]
fn this_hosts_agent_is_replaced_once_it_is_lost() {
    let cluster = FakeCluster::new(&[]);
    let mut pool = cluster.pool();
    let first = pool.local().unwrap();
    assert_eq!(pool.local().unwrap(), first);
    cluster.respond(|_, _| vec![Reply::BreakLink(WireError::Closed)]);
    ask_all(&mut pool, Duration::ZERO);
    assert_ne!(pool.local().unwrap(), first);
}

#[test]
fn a_host_is_waited_for_while_it_takes_its_copy_and_a_silent_one_no_longer() {
    let cluster = FakeCluster::new(&[("rsh", "n1", CopiesFor(3 * TIMEOUT))]);
    let pool = connect(&cluster, "n1,n2", &all_methods()[2..]);
    assert!(pool.agent_on("n1").unwrap().is_ok() && failure(&pool, "n2").1);
    assert!(cluster.elapsed() < 4 * TIMEOUT + SECOND);
}
