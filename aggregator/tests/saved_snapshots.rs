//! The snapshots in tests/snapshots are of real jobs. They pin both the file format and the
//! reports. `UPDATE_REPORTS=1` rewrites the recorded reports.

use std::fs;
use std::path::{Path, PathBuf};

use whyhang_aggregator::{Detail, Report};
use whyhang_model::{Snapshot, file};

fn saved_snapshots() -> Vec<(PathBuf, Snapshot)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/snapshots");
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|file| file.unwrap().path());
    let paths = paths.filter(|path| path.extension().unwrap() == "whyhang");
    let snapshots = Vec::from_iter(paths.map(|path| {
        let snapshot = file::decode(fs::File::open(&path).unwrap()).unwrap();
        (path, snapshot)
    }));
    assert!(!snapshots.is_empty());
    snapshots
}

#[test]
fn saved_snapshots_give_their_recorded_reports() {
    for (path, snapshot) in saved_snapshots() {
        let report = Report::new(&snapshot, Detail::Program);
        let text = anstream::adapter::strip_str(&report.text()).to_string();
        for (extension, report) in [("txt", text), ("json", report.json())] {
            let recorded = path.with_extension(extension);
            if std::env::var_os("UPDATE_REPORTS").is_some() {
                fs::write(&recorded, &report).unwrap();
            }
            assert_eq!(
                report,
                fs::read_to_string(recorded).unwrap(),
                "{}",
                path.display()
            );
        }
    }
}

#[test]
fn one_diagnosis_gives_the_report_in_either_detail() {
    for (_, snapshot) in saved_snapshots() {
        let brief = Report::new(&snapshot, Detail::Program);
        let brief_text = brief.text();
        let (derived, fresh) = (
            brief.with_detail(Detail::Full),
            Report::new(&snapshot, Detail::Full),
        );
        assert_eq!(
            [derived.text(), derived.json(), derived.html()],
            [fresh.text(), fresh.json(), fresh.html()]
        );
        assert_ne!(derived.text(), brief_text);
    }
}
