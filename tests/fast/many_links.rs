//! More links than one process may have descriptors for.

#[allow(dead_code)]
#[path = "../generated/mod.rs"]
mod generated;
#[path = "../generated/stand_in.rs"]
mod stand_in;

use crate::support::*;

#[test]
fn relays_hold_the_links_that_the_limit_on_open_files_has_no_room_for() {
    stand_in::serve();
    let sandbox = Sandbox::new();
    let own =
        "--exact many_links::relays_hold_the_links_that_the_limit_on_open_files_has_no_room_for";
    let (attach, words) = stand_in::prepare(&sandbox.path("shell"), own, 150);
    let outcome = sandbox.run(&format!(
        "ulimit -n 256; WHYHANG_LOG=debug {} {attach} --host-timeout 100 --format json",
        stand_in::alone()
    ));
    assert_eq!(
        outcome.stderr.matches("starting a relay").count(),
        2,
        "{outcome:?}"
    );
    assert_eq!(outcome.status, Some(0), "{outcome:?}");
    let report = Report::parse(&outcome.stdout);
    assert_eq!((&*report.verdict, report.gaps.len()), ("deadlock", 0));
    assert!(report.findings[0].summary.contains(&words), "{report:?}");
}
