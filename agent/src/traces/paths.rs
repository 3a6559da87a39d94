//! From the sites of traces to call paths with names and lines. The ranks may be gone.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::address_space::files::FormerModule;
use whyhang_debuginfo::binary::Catalog;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_debuginfo::symbols::scripts::{ScriptLine, ScriptLocation};
use whyhang_model::{CallPath, ModuleId, MpiCall, Rank, RankSet};
use whyhang_protocol::EncodedSnapshot;
use whyhang_protocol::traces::{TraceEvent, WantedSite};
use whyhang_target::timeout;
use whyhang_trace::{Event, Frame, Trace};

use crate::mpi::record::RECORDER;
use crate::mpi::record::sites::{SiteReader, TracedFrame};

/// For one trace, with the symbol tables of its binaries.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_MODULES: usize = 4096;
const MAX_FRAMES: usize = 1024;

struct RankPaths {
    rank: Rank,
    paths: Vec<(u32, CallPath)>,
    wanted: SymbolRequests,
}

pub fn resolve(folder: &Path, sites: Vec<WantedSite>) -> TraceEvent {
    let mut by_file = BTreeMap::<PathBuf, BTreeMap<u32, u32>>::new();
    for WantedSite { file, site, key } in sites {
        by_file
            .entry(folder.join(file))
            .or_default()
            .insert(site, key);
    }
    let catalog = Arc::default();
    let read = move |(file, keys)| of_trace(&fs::read::<PathBuf>(file).ok()?, keys, &catalog);
    let (mut paths, mut wanted) = (Vec::new(), SymbolRequests::default());
    let mut users = BTreeMap::<ModuleId, RankSet>::new();
    let ranks = timeout::map(Vec::from_iter(by_file), TIMEOUT, read);
    for own in ranks.into_iter().flatten().flatten() {
        for address in own.paths.iter().flat_map(|(_, path)| &path.0) {
            users.entry(address.module).or_default().insert(own.rank);
        }
        wanted.extend(&own.wanted);
        paths.extend(own.paths);
    }
    // Only this user's ranks can write to the folder.
    let mut part = wanted.lines(&users, Some(nix::unistd::geteuid().as_raw()));
    part.symbols.merge(wanted.names());
    let symbols = EncodedSnapshot::from(&part);
    TraceEvent::Resolved { paths, symbols }
}

/// `keys` are by the ids of the wanted sites.
fn of_trace(
    bytes: &[u8],
    mut keys: BTreeMap<u32, u32>,
    catalog: &Arc<Catalog>,
) -> Option<RankPaths> {
    let trace = Trace::read(bytes).ok()?;
    let mut home = Arc::<ScriptLocation>::default();
    // A later module may have the addresses of one that was unloaded.
    let (mut modules, mut space) = (Vec::<FormerModule>::new(), None);
    let (mut paths, mut wanted) = (Vec::new(), SymbolRequests::default());
    let path_of = |bytes| Path::new(OsStr::from_bytes(bytes));
    for event in trace.events().map_while(Result::ok) {
        match event {
            Event::Process { working_folder, .. } => {
                let started = Duration::from_nanos(trace.header.started);
                home = Arc::new(ScriptLocation {
                    folder: path_of(working_folder).to_owned(),
                    unchanged_since: SystemTime::UNIX_EPOCH.checked_add(started),
                    ..ScriptLocation::default()
                });
            }
            Event::Module {
                path,
                build_id,
                bias,
                start,
                end,
                ..
            } if modules.len() < MAX_MODULES => {
                modules.retain(|it| it.addresses.end <= start || end <= it.addresses.start);
                modules.push(FormerModule {
                    path: home.folder.join(path_of(path)),
                    build_id: build_id.to_vec(),
                    bias,
                    addresses: start..end,
                });
                space = None;
            }
            Event::Site {
                id, call, frames, ..
            } => {
                let Some(key) = keys.remove(&id) else {
                    continue;
                };
                let space = &*space
                    .get_or_insert_with(|| AddressSpace::of_files(&modules, RECORDER, catalog));
                let frames = frames.iter().take(MAX_FRAMES).map(|it| frame(it, &home));
                let (mut reader, call) = (
                    SiteReader::new(space, space.memory.clone()),
                    MpiCall::from_symbol(call),
                );
                paths.push((key, reader.traced_path(frames, call.as_ref(), &mut wanted)));
                if keys.is_empty() {
                    break;
                }
            }
            _ => {}
        }
    }
    let rank = Rank(trace.header.rank);
    Some(RankPaths {
        rank,
        paths,
        wanted,
    })
}

fn frame(frame: Frame, home: &Arc<ScriptLocation>) -> TracedFrame {
    match frame {
        Frame::Native { address, .. } => TracedFrame::ReturnAddress(address),
        Frame::Python {
            function,
            file,
            line,
        } => TracedFrame::Python(ScriptLine {
            function: String::from_utf8_lossy(function).into(),
            path: String::from_utf8_lossy(file).into(),
            number: line,
            first: None,
            home: Some(Arc::clone(home)),
        }),
    }
}
