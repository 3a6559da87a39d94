//! Why a binary gives no names or lines.

use whyhang_model::gap::{BinaryReason, BuildDifference, BuildMismatch};

use super::Explanation;

const TRY_AGAIN: &str = "Check that its file system answers, and try again.";

pub fn explain(reason: &BinaryReason) -> Explanation {
    match reason {
        BinaryReason::Overwritten { path } => Explanation::new(
            format!(
                "{path} was overwritten in place after the job loaded it, so its frames have no \
                 names"
            ),
            "Restart the job: it will crash when it runs that code.",
        ),
        BinaryReason::Replaced { path } => Explanation::new(
            format!(
                "{path} was replaced or deleted after the job loaded it, so its frames have no \
                 lines"
            ),
            "Put the old build back at that path, or attach as root.",
        ),
        BinaryReason::Unreadable { path } => Explanation::new(
            format!("{path} cannot be read, so its frames have no lines"),
            "Make the file readable for this user.",
        ),
        BinaryReason::OpenTimedOut { path } => Explanation::new(
            format!("{path} is on a file system that does not answer, so its frames have no lines"),
            "Have that file system checked: it may be why the job hangs.",
        ),
        BinaryReason::SearchTimedOut { path } => {
            Explanation::new(format!("{path} could not be read in time"), TRY_AGAIN)
        }
        BinaryReason::DebugInfoTimedOut { path } => Explanation::new(
            format!("the debug information of {path} could not be read in time"),
            TRY_AGAIN,
        ),
        BinaryReason::NoLineInfo { path } => Explanation::new(
            format!("{path} has no line information for these frames"),
            "Build it with -g, which does not slow it, or install its debug file.",
        ),
        BinaryReason::NotFound {
            path,
            is_executable,
        } => without_file(&format!("{path} is missing or unreadable"), *is_executable),
        BinaryReason::WrongBuild {
            found,
            is_executable,
        } => without_file(&mismatch(found), *is_executable),
        BinaryReason::UnusedExecutable(given) => Explanation::new(
            format!("{}, so it was not used", mismatch(given)),
            "Check the path after --exe.",
        ),
        BinaryReason::NoBuildIdInCore { path } => Explanation::new(
            unverified(path, "the core lacks its build-id"),
            "Check that it has not changed. Whole cores have build-ids if bit 4 of \
             /proc/self/coredump_filter is set.",
        ),
        BinaryReason::NewerThanCore { path } => Explanation::new(
            unverified(path, "it has no build-id, and was written since"),
            "Check that it is a mere copy. Link with -Wl,--build-id next time.",
        ),
    }
}

fn without_file(cause: &str, is_executable: bool) -> Explanation {
    let remedy = match is_executable {
        true => "Give the build that ran with --exe.",
        false => "Give a folder with the job's own files with --sysroot.",
    };
    Explanation::new(
        format!("{cause}, so its frames have no names or lines"),
        remedy,
    )
}

fn mismatch(BuildMismatch { path, difference }: &BuildMismatch) -> String {
    let hex = |id: &[u8]| String::from_iter(id.iter().take(6).map(|byte| format!("{byte:02x}")));
    let difference = match difference {
        BuildDifference::Headers => "its headers differ, and the core has no build-id".into(),
        BuildDifference::NoBuildId => "it lacks the core's build-id".into(),
        BuildDifference::NoCode => "it has the build-id, but not the code".into(),
        BuildDifference::BuildId { found, expected } => {
            format!("its build-id is {}…, not {}…", hex(found), hex(expected))
        }
    };
    format!("{path} is not the build that ran ({difference})")
}

fn unverified(path: &str, cause: &str) -> String {
    format!("{path} was used for names and lines, but may be another build: {cause}")
}
