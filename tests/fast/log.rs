//! `WHYHANG_LOG`.

use crate::support::*;

#[test]
fn the_log_has_the_launchers_and_the_agents_steps_and_leaves_the_report_alone() {
    let sandbox = Sandbox::new();
    let sleeper = sandbox.start("sleep 999");
    let attach = |value: &str| {
        let pid = sleeper.process();
        sandbox.run(&format!(
            "WHYHANG_LOG={value} whyhang attach --samples 1 --format json --pids {pid}"
        ))
    };
    for value in ["debug", "$' DEBUG\\r'"] {
        let outcome = attach(value);
        assert!(!Report::parse(&outcome.stdout).frames(0).is_empty());
        for source in [
            "DEBUG launcher] whyhang::",
            "DEBUG agent@",
            "] whyhang_agent::sampling",
        ] {
            assert!(outcome.stderr.contains(source), "{source}: {outcome:?}");
        }
    }
    let brief = attach("info").stderr;
    assert!(
        brief.contains("INFO launcher") && !brief.contains("DEBUG"),
        "{brief}"
    );
    for value in ["", "off"] {
        assert_eq!(attach(value).stderr, "");
    }
    attach("verbose").assert_refused(&["WHYHANG_LOG", "debug"]);
}
