//! Saying where whyhang has panicked, from whichever of its processes that was in.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use whyhang_model::Panic;

use crate::sync::lock;

/// A bug that strikes for each rank is reported once, and a flood of them is cut off.
const MAX_LOCATIONS: usize = 4;
const MAX_CHILD_REPORT_BYTES: u64 = 1024;

type Reporter = Arc<dyn Fn(Panic) + Send + Sync>;

static REPORTER: Mutex<Option<Reporter>> = Mutex::new(None);
/// Of this host's panics, and of those from agents, which must not crowd out the former.
static REPORTED: Mutex<[BTreeSet<String>; 2]> = Mutex::new([const { BTreeSet::new() }; 2]);

/// From here on, `reporter` gets the panics of this process and of its children, caught or not.
pub fn report_to(reporter: impl Fn(Panic) + Send + Sync + 'static) {
    *lock(&REPORTER) = Some(Arc::new(reporter));
    std::panic::set_hook(Box::new(|info| {
        let location = info.location().map(ToString::to_string);
        report(Panic::new(
            &location.unwrap_or_default(),
            info.payload_as_str().unwrap_or("no message"),
        ));
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            let _ = write!(io::stderr(), "{backtrace}");
        }
    }));
}

/// For a panic in another process of ours.
pub fn report(panic: Panic) {
    let is_new = {
        let reported = &mut lock(&REPORTED)[usize::from(panic.host.is_some())];
        reported.len() < MAX_LOCATIONS && reported.insert(panic.location.clone())
    };
    let reporter = lock(&REPORTER).clone();
    if let Some(reporter) = reporter.filter(|_| is_new) {
        reporter(panic);
    }
}

/// For a child that loads foreign code. Its standard output is kept for panics, so what the
/// foreign code prints there is discarded.
pub fn report_to_parent() -> io::Result<()> {
    let parent = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    nix::unistd::dup2_stdout(File::options().write(true).open("/dev/null")?)?;
    report_to(move |panic| {
        let _ = write!(&parent, "{}\n{}\n", panic.location, panic.message);
    });
    Ok(())
}

/// What an ended child has written by way of [`report_to_parent`].
pub(crate) fn read_from_child(output: impl Read) -> Option<Panic> {
    let text = io::read_to_string(output.take(MAX_CHILD_REPORT_BYTES)).ok()?;
    let (location, message) = text.split_once('\n')?;
    Some(Panic::new(location, message))
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    /// The hook is the whole process's, so the test runs itself again.
    #[test]
    fn a_child_tells_its_parent_where_it_panicked_once_and_nothing_else() {
        const IS_CHILD: &str = "WHYHANG_TEST_CHILD";
        let (fail, line) = (|| panic!("on purpose\nand at length"), line!());
        if std::env::var_os(IS_CHILD).is_some() {
            // The test harness has printed to the real standard output already.
            nix::unistd::dup2_stdout(io::stderr()).unwrap();
            report_to_parent().unwrap();
            io::stdout().write_all(b"a library\nspeaks\n").unwrap();
            for _ in 0..2 {
                let _ = std::thread::spawn(fail).join();
            }
            return;
        }
        let output = Command::new("/proc/self/exe")
            .arg("a_child_tells_its_parent_where_it_panicked")
            .env(IS_CHILD, "1")
            .env("RUST_BACKTRACE", "0")
            .stdout(Stdio::null())
            .output()
            .unwrap();
        let panic = read_from_child(&output.stderr[..]).unwrap();
        let place = format!("{}:{line}:", file!());
        assert!(panic.location.starts_with(&place), "{panic:?}");
        assert_eq!(panic.message, "on purpose");
        assert_eq!(output.stderr.iter().filter(|&&it| it == b'\n').count(), 2);
        assert_eq!(read_from_child(io::empty()), None);
    }
}
