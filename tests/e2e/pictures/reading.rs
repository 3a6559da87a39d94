//! Following a hang, or a check's faults, through the page as a reader does.

use whyhang_model::Rank;

use super::jobs;
use super::layout::{DESKTOP, PHONE, assert_fits, assert_readable_in_both_themes, page_of};
use crate::support::browser::Browser;
use crate::support::firefox::Firefox;
use crate::support::tab::Tab;
use crate::support::*;

const LEAVES: &str = "#stacks .leaf > summary";
const CULPRIT: &str = "A 1 rank rank 13 ▲ culprit";

/// Key by key, as the page is to behave after each of them.
fn search(tab: &mut impl Tab, text: &str) -> String {
    let keys = format!("/{text}");
    tab.press("Escape");
    tab.value("document.activeElement.blur()");
    keys.chars().for_each(|key| tab.press(&key.to_string()));
    tab.text("#status")
}

fn edge(tab: &mut impl Tab, selector: &str, side: &str) -> f64 {
    tab.settle();
    let script = format!("document.querySelector('{selector}').getBoundingClientRect().{side}");
    tab.value(&script).as_f64().unwrap()
}

fn keeps_its_place(tab: &mut impl Tab) {
    for section in ["#ranks", "#stacks"] {
        tab.settle();
        tab.click(&format!("nav [href='{section}']"));
        let room = edge(tab, &format!("{section} h2"), "top") - edge(tab, "#bar", "bottom");
        // A short page cannot bring it all the way up.
        assert!((0.0..250.0).contains(&room), "{section}: {room}");
    }
    assert_eq!(tab.texts(LEAVES)[0], CULPRIT);
    let top = edge(tab, "#stacks", "top");
    // Halfway, nothing fits and the page is much shorter.
    for key in ["/", "r", "e", "x", "Escape", "h", "a", "l", "o"] {
        tab.press(key);
        let moved = edge(tab, "#stacks", "top") - top;
        assert!(moved.abs() <= 1.0, "{key}: {moved}");
    }
    tab.click(".group:not(.dim)");
    assert_eq!(tab.text("#status"), "Showing group C: 13 of 39 ranks");
    tab.click(".group:not(.dim)");
    assert_eq!(tab.text("#status"), "");
}

fn speaks_of_the_chosen_ranks(tab: &mut impl Tab) {
    const ROW: &str = "#queues .row > span";
    const REST: &str = "tag 7, 8 bytes, on MPI_COMM_WORLD";
    let whole = tab.text("#queues, #waits, #stacks");
    search(tab, "5");
    tab.click(".cell[data-rank='5']");
    assert_eq!(
        tab.text(ROW),
        format!("rank 5 receives from rank 6, {REST}")
    );
    let counts = "Queues rank 5: 1 unmatched. The whole job: 13 unmatched";
    assert!(tab.text("#queues h2").starts_with(counts));
    assert_eq!(tab.text(LEAVES), "C 1 of 13 ranks ranks 0-12");
    assert_eq!(
        tab.text(".chained :is(.need, .chain)"),
        "rank 5 needs a message from rank 6, tag 7 | in a chain: 0 → 1 → … → 12 → 13"
    );
    search(tab, "2,11-14");
    let several = format!("ranks 2,11-12 receive from the rank above, {REST}");
    assert_eq!(tab.text(ROW), several);
    search(tab, "13");
    assert!(tab.text("#queues h2").contains("rank 13: none unmatched."));
    assert_eq!(
        tab.text("#queues .nothing"),
        "This list has nothing for rank 13."
    );
    tab.press("Escape");
    assert_eq!(tab.text("#queues, #waits, #stacks"), whole);
}

fn finds_by_any_name(tab: &mut impl Tab) {
    let pid = jobs::chain().pids.find(Rank(13)).unwrap();
    for text in [
        "Culprit",
        &pid.to_string(),
        "group a",
        "mesh/unstructured_boundary_i",
    ] {
        assert!(
            search(tab, text).starts_with("Showing rank 13, culprit"),
            "{text}"
        );
    }
    assert!(search(tab, "pid 13").starts_with("No rank fits"));

    tab.click(".group");
    tab.press("Tab");
    assert!(tab.text("#keys").starts_with("Arrow keys"));
    for key in ["ArrowLeft", "ArrowLeft", "Enter"] {
        tab.press(key);
    }
    assert!(tab.text("#status").starts_with("Showing rank 12,"));
}

fn reads_a_chain(tab: &mut impl Tab, sandbox: &Sandbox) {
    let page = page_of(sandbox, "chain", &jobs::chain());
    for screen in [PHONE, DESKTOP] {
        tab.open_at(&page, screen);
        keeps_its_place(tab);
    }
    speaks_of_the_chosen_ranks(tab);
    finds_by_any_name(tab);
}

#[test]
fn a_chain_is_followed_rank_by_rank_and_printed_with_its_culprit() {
    let sandbox = Sandbox::new();
    let browser = &mut Browser::start(&sandbox);
    reads_a_chain(browser, &sandbox);

    search(browser, "halo");
    assert!(!browser.texts(".hit i").is_empty() && !browser.texts(".culprit.dim").is_empty());
    assert_readable_in_both_themes(browser);
    assert_eq!(browser.texts("#filtered, .leaf .blame"), [""; 0]);
    browser.preview_print();
    let note = browser.text("#filtered");
    assert!(
        note.contains("filtered. Showing “halo”: 13 of 39 ranks"),
        "{note}"
    );
    assert_eq!(browser.texts(LEAVES), [CULPRIT, "C 13 ranks ranks 0-12"]);
    browser.press("Escape");
    assert_eq!(browser.text("#filtered"), "");
    browser.assert_quiet();
}

#[test]
#[ignore = "soak"]
fn a_chain_is_followed_in_firefox() {
    let sandbox = Sandbox::new();
    reads_a_chain(&mut Firefox::start(&sandbox), &sandbox);
}

#[test]
fn the_page_of_a_check_has_its_faults_and_misses_no_stacks() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, "examples/check/halo.c", "");
    let job = Mpi::OpenMpi4.job(2, "./app");
    let outcome = sandbox.run(&format!("whyhang check --output check.html -- {job}"));
    assert_eq!(outcome.status, Some(123), "{outcome:?}");
    let browser = &mut Browser::start(&sandbox);
    browser.open_at(&sandbox.path("check.html"), PHONE);
    assert_fits(browser, "check");
    assert_readable_in_both_themes(browser);
    assert_eq!(
        browser.text("h2"),
        "Finding 1 type mismatch | Finding 2 buffered send | Ranks by host"
    );
    assert_eq!(browser.texts(".next").len(), 2);
    assert_eq!(browser.text(".cell"), "0 | 1");
    assert_eq!(
        search(browser, "halo.c:29").split(',').next(),
        Some("Showing rank 1")
    );
    assert!(!browser.text("body").contains("stack"));
    browser.assert_quiet();
}
