//! Getting the recorder into the ranks, and an agent to watch them.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use crossbeam_channel::{Receiver, unbounded};
use nix::sys::statvfs::{FsFlags, statvfs};
use tempfile::TempDir;
use whyhang_agent::{RECORDER, RECORDER_NAME, cache_folder};
use whyhang_protocol::{Alert, Event, Request};

use crate::agent_link::AgentLink;

pub struct Recorder {
    pub alerts: Receiver<Alert>,
    library: PathBuf,
    /// Ranks announce themselves here.
    folder: TempDir,
    /// A rank that fails waits while this file is locked.
    hold: Option<File>,
}

impl Recorder {
    pub fn start(stall_after: Duration) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("whyhang-").tempdir();
        let folder = folder.context("cannot make a temporary folder; set TMPDIR")?;
        let hold = File::create(folder.path().join("hold"))?;
        hold.lock()?;
        // In the cache, it outlives a killed whyhang, and other hosts find it in a shared home.
        let cached = cache_folder().and_then(|cache| install(&cache).ok());
        let library = cached.map_or_else(|| install(folder.path()), Ok)?;

        let mut agent = AgentLink::start()?;
        agent.send(&Request::Watch {
            folder: folder.path().into(),
            stall_after,
        })?;
        let (sender, alerts) = unbounded();
        let forward = move || {
            while let Ok(Event::Alert(alert)) = agent.receive() {
                let _ = sender.send(alert);
            }
        };
        thread::Builder::new().spawn(forward)?;
        Ok(Self {
            alerts,
            library,
            folder,
            hold: Some(hold),
        })
    }

    pub fn variables(&self, strict: bool) -> Vec<(&'static str, OsString)> {
        let appended = |name, addition: &std::ffi::OsStr| {
            let earlier = env::var_os(name).filter(|value| !value.is_empty());
            (
                name,
                Vec::from_iter(earlier.as_deref().into_iter().chain([addition])).join(":".as_ref()),
            )
        };
        let mut variables = vec![
            // Last, so that another profiling tool keeps its place in front of MPI.
            appended("LD_PRELOAD", self.library.as_os_str()),
            // AddressSanitizer refuses to start behind any preloaded library.
            appended("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref()),
            ("WHYHANG_FOLDER", self.folder.path().into()),
            ("WHYHANG_PID", std::process::id().to_string().into()),
        ];
        variables.extend(strict.then(|| ("WHYHANG_STRICT", "1".into())));
        variables
    }

    /// Lets failed ranks end, now and from now on.
    pub fn release(&mut self) {
        if let Some(hold) = self.hold.take() {
            let _ = hold.unlock();
        }
    }
}

fn install(folder: &Path) -> Result<PathBuf> {
    let path = folder.join(format!(
        "{RECORDER_NAME}-{:08x}.so",
        crc32fast::hash(RECORDER)
    ));
    fs::create_dir_all(folder)?;
    ensure!(
        !path.to_string_lossy().contains([' ', ':'])
            && !statvfs(folder)?.flags().contains(FsFlags::ST_NOEXEC),
        "{} is mounted noexec or has a space or colon in its path; set XDG_CACHE_HOME",
        folder.display()
    );
    // Running jobs have the file mapped, so it is replaced and never rewritten.
    if !fs::read(&path).is_ok_and(|present| present == RECORDER) {
        let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
        temporary.write_all(RECORDER)?;
        temporary
            .as_file()
            .set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
        temporary.persist(&path)?;
    }
    Ok(path)
}
