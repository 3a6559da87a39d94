//! Pages of every kind can be read on screens of every size.

use std::fs;
use std::path::PathBuf;

use whyhang_model::Snapshot;

use super::jobs::{self, generated::Fault};
use crate::support::browser::Browser;
use crate::support::firefox::Firefox;
use crate::support::tab::Tab;
use crate::support::*;

const FAULTS: &str = include_str!("faults.js");
pub const PHONE: (u32, u32) = (360, 640);
pub const DESKTOP: (u32, u32) = (1280, 900);
const SMALLEST: (u32, u32) = (320, 640);
const SCREENS: [(u32, u32); 5] = [SMALLEST, PHONE, (390, 844), (768, 900), DESKTOP];

/// `kind` is a function of faults.js.
#[track_caller]
pub fn assert_none(tab: &mut impl Tab, kind: &str, context: &str) {
    let faults = tab.value(&format!("{FAULTS}.{kind}()"));
    assert!(
        faults.as_array().unwrap().is_empty(),
        "{context}: {faults:#}"
    );
}

#[track_caller]
pub fn assert_readable_in_both_themes(browser: &mut Browser) {
    let grounds = ["dark", "light"].map(|scheme| {
        browser.prefer(scheme);
        assert_none(browser, "faint", scheme);
        browser.value("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] > 128")
    });
    assert_eq!(grounds, [false, true]);
}

pub fn page_of(sandbox: &Sandbox, name: &str, snapshot: &Snapshot) -> PathBuf {
    super::save(sandbox, name, snapshot);
    sandbox.must(&format!("whyhang report {name} --output {name}.html"));
    sandbox.path(&format!("{name}.html"))
}

/// Each with a part that it must have.
fn pages(sandbox: &Sandbox) -> Vec<(PathBuf, &'static str)> {
    let on_hosts =
        |fault, hosts, each| jobs::of_hosts(jobs::job(fault, true, hosts, each), 0..hosts);
    let generated = [
        ("chain", jobs::chain(), ".chain"),
        (
            "ring",
            jobs::small(Fault::Ring, true, 8),
            ".node:nth-of-type(8)",
        ),
        ("thousands", on_hosts(Fault::Skipped, 16, 128), "canvas"),
        (
            "near-miss",
            on_hosts(Fault::WrongTagInHalo, 4, 16),
            "#queues .blame",
        ),
        ("waves", jobs::hostile(), "#waves .leaf"),
    ];
    let generated = generated.map(|(name, job, part)| (page_of(sandbox, name, &job), part));
    let saved = fs::read_dir(repository("tests/snapshots")).unwrap();
    let saved = saved.map(|file| file.unwrap().path());
    let saved = saved.filter(|path| path.extension().unwrap() == "whyhang");
    let saved = saved.map(|path| {
        let page = sandbox.path(&format!("{}.html", path.file_stem().unwrap().display()));
        let (path, output) = (path.display(), page.display());
        sandbox.must(&format!("whyhang report '{path}' --output {output}"));
        (page, "#stacks .leaf")
    });
    generated.into_iter().chain(saved).collect()
}

#[track_caller]
pub fn assert_fits(tab: &mut impl Tab, context: &str) {
    assert_none(tab, "clipped", context);
    assert_none(tab, "graph", context);
}

fn assert_all_fit(tab: &mut impl Tab, sandbox: &Sandbox, screens: &[(u32, u32)]) {
    for (page, part) in pages(sandbox) {
        for &screen in screens {
            let context = format!("{} at {screen:?}", page.display());
            tab.open_at(&page, screen);
            assert!(!tab.texts(part).is_empty(), "{context}");
            assert_fits(tab, &context);
            let next = "{ const next = document.querySelector('header .next');
                          next.innerText.startsWith('Next step: ') && next.getBoundingClientRect().bottom < innerHeight }";
            assert_eq!(tab.value(next), true, "{context}");
            assert!(
                !tab.text("header, #findings, #gaps").contains('`'),
                "{context}"
            );
            tab.click(".cell:last-child");
            assert!(
                tab.text("#status").starts_with("Showing rank "),
                "{context}"
            );
            assert_fits(tab, &context);
        }
    }
}

#[test]
fn no_page_clips_its_words_on_the_smallest_phone() {
    let sandbox = Sandbox::new();
    assert_all_fit(&mut Browser::start(&sandbox), &sandbox, &[SMALLEST]);
}

#[test]
#[ignore = "soak"]
fn every_page_fits_every_screen_in_chromium() {
    let sandbox = Sandbox::new();
    assert_all_fit(&mut Browser::start(&sandbox), &sandbox, &SCREENS);
}

#[test]
#[ignore = "soak"]
fn every_page_fits_every_screen_in_firefox() {
    let sandbox = Sandbox::new();
    assert_all_fit(&mut Firefox::start(&sandbox), &sandbox, &SCREENS);
}
