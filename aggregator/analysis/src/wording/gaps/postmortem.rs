//! What the core files of a job lack, and which files were left out.

use std::collections::BTreeMap;
use std::fmt::Display;

use nix::sys::signal::Signal;
use whyhang_model::gap::{CoreDefect, CoreRemarks, PostmortemReason, SkipReason};

use super::{Explanation, explain_own_fault};

const MAX_NAMED_FILES: usize = 3;

pub fn explain(reason: &PostmortemReason) -> Explanation {
    const SEE_CORES: &str = "The JSON report's `cores` has each number's file.";
    match reason {
        PostmortemReason::NoCore => Explanation::new(
            "no core file was found",
            "A launcher ends the other ranks without one, and cores named alike overwrite each \
             other. `whyhang run` shows all ranks at a crash.",
        ),
        PostmortemReason::DefectiveCore(defect) => explain_defect(*defect),
        PostmortemReason::TimedOut => Explanation::new(
            "its core could not be read in time",
            "Check that the file systems of the core and of the job's binaries answer.",
        ),
        PostmortemReason::NoRecord => Explanation::new(
            "the recorder was loaded, but the core has no record of calls that can be read",
            "Unless it had not reached MPI_Init, read a whole core with the whyhang that ran it.",
        ),
        PostmortemReason::UnknownSize => Explanation::new(
            "no core gives the job's size, so there may be more ranks than these",
            "Check that you gave the cores of all hosts. Under `whyhang run`, the size is known.",
        ),
        PostmortemReason::OnlyFreeRank => Explanation::new(
            "its core has lost its rank number, and this is the only one left",
            SEE_CORES,
        ),
        PostmortemReason::GuessedRank {
            has_lost_environment,
        } => {
            let cause = match has_lost_environment {
                true => "its core has lost its rank number",
                false => "its core's environment has no rank number",
            };
            let why = format!(
                "{cause}, so this number is a guess by the order of pids, and queues were not read"
            );
            Explanation::new(why, SEE_CORES)
        }
        PostmortemReason::CompressedGpuState => Explanation::new(
            "the GPU's state is not read from a compressed core",
            "Unpack it, and give that file.",
        ),
        PostmortemReason::UnmatchedGpuCores { paths } => Explanation::new(
            format!(
                "no rank could be matched to the GPU's core {}",
                some_of(paths.iter())
            ),
            "Put the rank's pid, or `rank` and its number, in the file's name, or give it alone.",
        ),
    }
}

fn explain_defect(defect: CoreDefect) -> Explanation {
    const COPY: &str = "Copy it again from where it was written.";
    const MAKE_ROOM: &str = "Copy it again, or raise `ulimit -c` and systemd's ExternalSizeMax, \
                             and dump to a file system with room.";
    let (why, remedy) = match defect {
        CoreDefect::CutOff => (
            "its core is cut off, so frames and queues may be missing",
            MAKE_ROOM,
        ),
        CoreDefect::CutOffBeforeNotes => (
            "its core is cut off before the list of its threads and files",
            MAKE_ROOM,
        ),
        CoreDefect::NoThreads => ("its core is damaged, and lists no thread", COPY),
        CoreDefect::Damaged => ("its core is damaged, so what it shows may be wrong", COPY),
        CoreDefect::NoFileList => (
            "its core does not list the files that were mapped",
            "Linux leaves a very long list out; raise kernel.core_file_note_size_limit.",
        ),
        CoreDefect::PartlyUnpacked => (
            "its core is so large that only a part was unpacked, and more was needed",
            "Unpack it yourself, and give that file.",
        ),
    };
    Explanation::new(why, remedy)
}

/// One line for each remark.
pub fn remarks(remarks: &CoreRemarks) -> impl Iterator<Item = String> {
    let ended = remarks.ended_by.iter().map(|(&number, ranks)| {
        let signal = Signal::try_from(number).map_or("a signal", Signal::as_str);
        let who = match ranks.first().filter(|_| ranks.len() == 1) {
            Some(rank) => format!("rank {rank}"),
            None => format!("{} ranks", ranks.len()),
        };
        format!("{who} did not crash: {signal} came from outside")
    });
    skipped_files(remarks).chain(ended)
}

/// The error when no file was a rank's core.
pub fn no_cores(remarks: &CoreRemarks) -> String {
    let skipped = String::from_iter(skipped_files(remarks).map(|words| format!(" ({words})")));
    format!(
        "no rank's core file was found{skipped}; give the cores or their folder, or one snapshot. \
         Cores need `ulimit -c unlimited`, and /proc/sys/kernel/core_pattern says where they go"
    )
}

/// Sorted by the reasons' words.
fn skipped_files(remarks: &CoreRemarks) -> impl Iterator<Item = String> {
    let worded = (remarks.skipped.iter()).map(|(reason, paths)| (skip_reason(reason), paths));
    BTreeMap::from_iter(worded).into_iter().map(|(why, paths)| {
        let paths = some_of(paths.iter().map(|path| path.display()));
        format!("passed over {paths}: {why}")
    })
}

fn skip_reason(reason: &SkipReason) -> String {
    let words = match reason {
        SkipReason::NotACore => "no core file",
        SkipReason::NotARegularFile => "no regular file, as a core must be",
        SkipReason::PermissionDenied => "you may not read it; ask its owner for a copy",
        SkipReason::Empty => "it is empty, or nearly; check `ulimit -c` and the quota",
        SkipReason::NoCoreInside => "no core's start could be unpacked from it; copy it again",
        SkipReason::UnsupportedCompression => "only zstd, lz4 and xz are read; unpack it first",
        SkipReason::CompressedGpuCore => "a GPU's core is not read compressed; unpack it first",
        SkipReason::OtherArchitecture { supported } => {
            &format!("it is not from an {supported} machine; read it with gdb")
        }
        SkipReason::Vanished => "it can no longer be opened",
        SkipReason::Changed => "it has changed since it was listed",
        SkipReason::CannotUnpack(error) => {
            &format!("it cannot be unpacked: {error}; set TMPDIR to a folder with 1.2 GiB of room")
        }
        SkipReason::TimedOut => "it could not be read in an hour; check its file system",
        SkipReason::OwnFault(fault) => &explain_own_fault(fault).to_string(),
        SkipReason::Launcher => "the core of a launcher, which is no rank",
        SkipReason::Wrapper => "the core of a rank's wrapper, not of its program",
        SkipReason::OtherJob => {
            "of another job than the newest core; give such files alone to see that job"
        }
        SkipReason::SecondCore => {
            "a second core of a rank, whose newest was read; leave that out to see this one"
        }
        SkipReason::RankIsTaken => "cut off, and its rank has another core",
        SkipReason::NoFreeRank => {
            "cut off before its rank number, and fits no rank that lacks a core"
        }
        SkipReason::NotARank => "of a process that has no rank, unlike the others",
        SkipReason::SecondGpuCore => "a second GPU core of a rank; give it alone to see it",
        SkipReason::UnmatchedGpuCore => "a GPU's core that matches no rank",
    };
    words.to_owned()
}

fn some_of(paths: impl ExactSizeIterator<Item = impl Display>) -> String {
    let more = paths.len().saturating_sub(MAX_NAMED_FILES);
    let named = Vec::from_iter(paths.take(MAX_NAMED_FILES).map(|path| path.to_string())).join(", ");
    match more {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use whyhang_model::gap::OwnFault;

    use super::*;

    #[test]
    fn skipped_files_are_abridged_and_a_fault_of_ours_keeps_its_remedy() {
        let mut all = CoreRemarks::default();
        for path in ["a", "b", "c", "d", "e"] {
            all.skip(path.as_ref(), SkipReason::NotACore);
        }
        all.skip("f".as_ref(), SkipReason::OwnFault(OwnFault::NoThread));
        all.ended_by.insert(15, (0..2).into());
        let expected = [
            "passed over a, b, c and 2 more: no core file",
            "passed over f: whyhang could not start a thread for a reader. \
             Raise `ulimit -u` and `ulimit -v`.",
            "2 ranks did not crash: SIGTERM came from outside",
        ];
        assert_eq!(Vec::from_iter(remarks(&all)), expected);
    }
}
