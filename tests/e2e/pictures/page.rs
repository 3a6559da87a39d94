//! The HTML report in a browser.

use serde_json::json;
use whyhang_model::{Snapshot, printable};

use super::jobs::{self, MILLION};
use super::layout::assert_readable_in_both_themes;
use crate::support::browser::Browser;
use crate::support::tab::Tab;
use crate::support::*;

const EXAMPLE: &str = "examples/c/collective_mismatch.c";
const LEAVES: &str = "#stacks .leaf > summary";

fn search(browser: &mut Browser, text: &str) -> String {
    browser.press("Escape");
    browser.click("#search");
    browser.type_in(text);
    browser.text("#status")
}

fn open(browser: &mut Browser, sandbox: &Sandbox, snapshot: &Snapshot) {
    super::save(sandbox, "saved", snapshot);
    sandbox.must("whyhang report saved --output page.html");
    assert!(sandbox.path("page.html").metadata().unwrap().len() < 5_000_000);
    browser.open(&sandbox.path("page.html"));
}

#[test]
fn the_page_of_a_real_deadlock_works_by_mouse_by_keyboard_and_without_scripts() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, EXAMPLE, "");
    let job = Mpi::OpenMpi4.job(4, "./app");
    let outcome = sandbox.run(&format!(
        "whyhang run --timeout 60 --output hang.html -- {job}"
    ));
    assert_eq!(outcome.status, Some(124), "{outcome:?}");
    let browser = &mut Browser::start(&sandbox);
    browser.open(&sandbox.path("hang.html"));
    let (culprit, others) = ("A 1 rank rank 2 ▲ culprit", "B 3 ranks ranks 0-1,3");
    let one_other = "B 1 of 3 ranks ranks 0-1,3";
    let both = format!("{culprit} | {others}");
    let assert_says_why = |browser: &mut Browser| {
        assert!(
            browser
                .text("h1")
                .starts_with("Deadlock: rank 2 called MPI_Bcast")
        );
        let site = browser.text(".site.culprit");
        let line = line_of(EXAMPLE, "hangs here");
        assert!(
            site.contains(&format!(
                "collective_mismatch.c:{line} {line} MPI_Bcast(table"
            )),
            "{site}"
        );
        assert_eq!(
            browser.text(".node.culprit :is(.who, .blame)"),
            "rank 2 | ▲ culprit"
        );
        assert_eq!(
            browser.value("document.querySelectorAll('.arrow.proven').length"),
            2
        );
        assert_eq!(browser.text(LEAVES), both);
    };
    assert_says_why(browser);
    assert_eq!(browser.text(".cell"), "0B | 1B | 2A | 3B");
    assert_eq!(browser.text(".cell.culprit"), "2A");
    assert_readable_in_both_themes(browser);

    browser.click(".cell[data-rank='3']");
    assert_eq!(browser.text(LEAVES), one_other);
    assert_eq!(browser.text(".icicle .foot"), "B: 1 of 3 ranks");
    assert_eq!(browser.text(".node.dim .who"), "rank 2");
    assert!(
        browser
            .text("#status")
            .starts_with("Showing rank 3, group B, pid ")
    );
    browser.click(".cell[data-rank='3']");
    assert_eq!(browser.text(LEAVES), both);
    for selector in [
        ".group",
        ".node.culprit",
        ".icicle .cx",
        ".leaf .chip",
        ".site .chip",
    ] {
        browser.click(selector);
        assert_eq!(browser.text(LEAVES), culprit, "{selector}");
        assert_eq!(browser.text(".cell:not(.dim)"), "2A", "{selector}");
        browser.click("#clear");
        assert_eq!(browser.text(LEAVES), both, "{selector}");
    }

    assert_eq!(
        search(browser, " RESIDUAL "),
        "Showing “RESIDUAL”: 3 of 4 ranks"
    );
    assert_eq!(browser.text(LEAVES), others);
    assert_eq!(
        search(browser, "ranks 1 - 2, 9"),
        "Showing “ranks 1 - 2, 9”: 2 of 4 ranks"
    );
    assert_eq!(search(browser, "(.*"), "No rank fits “(.*”");
    assert_eq!(browser.text(LEAVES), "");

    browser.press("Escape");
    let tab_to = |browser: &mut Browser, selector: &str| {
        let is_there = format!("document.activeElement.matches('{selector}')");
        let reached = (0..20).any(|_| {
            browser.press("Tab");
            browser.value(&is_there) == true
        });
        assert!(reached, "{selector}");
    };
    tab_to(browser, ".node:not(.culprit)");
    browser.press("Enter");
    assert_eq!(browser.text(LEAVES), others);
    tab_to(browser, ".cell");
    for key in ["ArrowUp", "ArrowDown", "End", "ArrowLeft", "Enter"] {
        browser.press(key);
    }
    assert_eq!(browser.text(LEAVES), culprit);
    for key in ["/", "0"] {
        browser.press(key);
    }
    assert_eq!(browser.text(LEAVES), one_other);
    browser.assert_quiet();

    // The policy holds even for what a fault in the page might let in.
    let blocked = "Promise.all([['script', 'text', '1'], ['img', 'src', 'hang.html']].map(([tag, key, value]) =>
      new Promise(report => {
        addEventListener('securitypolicyviolation', e => e.violatedDirective.startsWith(tag) && report(e.disposition));
        document.body.append(Object.assign(document.createElement(tag), {[key]: value}));
      })))";
    assert_eq!(browser.value(blocked), json!(["enforce", "enforce"]));

    browser.call(
        "Emulation.setScriptExecutionDisabled",
        json!({"value": true}),
    );
    browser.open(&sandbox.path("hang.html"));
    assert_says_why(browser);
    assert!(browser.text("#map").contains("need scripts"));
}

#[test]
fn hostile_names_stay_text_and_a_million_ranks_can_be_searched() {
    let sandbox = Sandbox::new();
    let browser = &mut Browser::start(&sandbox);
    open(browser, &sandbox, &jobs::hostile());
    let all = printable(&jobs::HOSTILE.map(|(_, name)| name).concat());
    for (_, name) in jobs::HOSTILE {
        assert!(
            browser.texts("#stacks li b").contains(&printable(name)),
            "{name:?}"
        );
        assert!(
            browser.text(".icicle").contains(&printable(name)),
            "{name:?}"
        );
    }
    for selector in [
        ".excerpt",
        ".host > button",
        "#queues .row",
        "#gaps .row",
        "#waves code",
    ] {
        assert!(browser.text(selector).contains(&all), "{selector}");
    }
    assert_eq!(
        browser.value("document.querySelectorAll('script, img, [onclick]').length"),
        1
    );
    assert_readable_in_both_themes(browser);
    let rows = "#waves summary, .row :is(.chip, .subject:not(:empty))";
    assert!(search(browser, "nid000002<script>").starts_with("Showing rank 2, group B"));
    assert_eq!(browser.text(rows), "rank 2 | 440 waves rank 2");
    search(browser, "3");
    assert_eq!(browser.text(rows), "rank 3 | rank 3");
    browser.assert_quiet();

    // Half of the groups are strides, and the others are scattered.
    let line_of = |rank| match rank % 2 {
        0 => rank / 2 % 150,
        _ => 150 + jobs::scatter(rank, 150),
    };
    open(browser, &sandbox, &jobs::million_at(300, line_of));
    assert!(
        browser
            .text("#stacks .left-out")
            .starts_with("Left out: 101 more groups")
    );
    assert_eq!(browser.text("#ranks .left-out"), "");
    let culprit = format!(
        "rank {}, culprit, group A, on nid{:06}",
        MILLION / 3,
        MILLION / 3 % jobs::HOSTS
    );
    browser.click(".cell.culprit");
    assert_eq!(browser.text("#status"), format!("Showing {culprit}"));
    assert_eq!(browser.texts(LEAVES).len(), 1);
    // The page must count just the ranks that the job has at a line: a stride, and a scattered set.
    let places =
        browser.value("[...document.querySelectorAll('.group i')].map(e => e.textContent)");
    let places: Vec<String> = serde_json::from_value(places).unwrap();
    for mut lines in [0..150, 150..300] {
        let place = |line: &u32| format!("solver.c:{}", 1001 + line);
        let line = lines.find(|line| places.contains(&place(line))).unwrap();
        let members = Vec::from_iter((0..MILLION).filter(|&rank| line_of(rank) == line));
        let count = format!(": 3,{} of 1,048,576 ranks", members.len() - 3000);
        assert!(search(browser, &place(&line)).ends_with(&count), "{count}");
        search(browser, &members[members.len() - 1].to_string());
        assert_eq!(browser.texts("#stacks .leaf li i")[0], place(&line));
    }
    assert_eq!(
        search(browser, "nid016383"),
        "Showing “nid016383”: 64 of 1,048,576 ranks"
    );
    browser.press("Escape");
    browser.click("canvas");
    assert!(browser.text("#status").starts_with("Showing host nid008"));
    // What keeps it quick is that the page does not grow with the job.
    assert!(
        browser
            .value("document.querySelectorAll('*').length")
            .as_u64()
            < Some(10_000)
    );
    browser.assert_quiet();
}
