//! The traces that this host's ranks write under `whyhang check`.

mod folder;
mod paths;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Mutex, Once};
use std::thread;
use std::time::Duration;

use crossbeam_channel::Sender;
use signal_hook::consts::{SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use whyhang_model::RecorderSetupError;
use whyhang_protocol::Event;
use whyhang_protocol::traces::{Room, TraceEvent, TraceRequest};
use whyhang_target::sync::lock;
use whyhang_target::timeout::{self, READ_TIMEOUT, Unfinished};
use whyhang_trace::{Header, Trace};

use self::folder::TraceFolder;

const CHUNK_BYTES: u64 = 1 << 20;
/// The link's queue has no limit of its own.
const MAX_QUEUED_CHUNKS: usize = 8;
/// The first event has a host's name, a folder and a job's name.
const START_BYTES: u64 = 16 << 10;
/// For all of a host's traces, which may be gigabytes.
const FETCH_TIMEOUT: Duration = Duration::from_secs(600);

static FOLDER: Mutex<Option<TraceFolder>> = Mutex::new(None);
/// The files that the launcher has got from this agent.
static FETCHED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub fn handle_request(request: TraceRequest, events: &Sender<Event>, leave: fn()) {
    let folder = lock(&FOLDER).clone();
    let answer = match request {
        TraceRequest::Open(path) => {
            leave_on_signals(leave);
            TraceEvent::Opened(open(path.as_ref()))
        }
        TraceRequest::Fetch => {
            let (was_closed, events) = (
                folder.as_ref().is_some_and(|it| it.is_closed),
                events.clone(),
            );
            timeout::run(FETCH_TIMEOUT, move || {
                folder.map(|it| send_all(&it, &events))
            });
            TraceEvent::Fetched { was_closed }
        }
        TraceRequest::Resolve(mut sites) => {
            let fetched = lock(&FETCHED).clone();
            sites.retain(|site| fetched.contains(&site.file));
            paths::resolve(&folder.map(|it| it.path).unwrap_or_default(), sites)
        }
    };
    let _ = events.send(Event::Traces(answer));
}

/// Each job of a script keeps to the limit, but all of them together could fill the memory.
pub fn close_if_full() {
    if let Some(folder) = lock(&FOLDER).as_mut() {
        folder.close_if_full();
    }
}

pub fn remove() {
    let folder = lock(&FOLDER).take();
    folder.and_then(|folder| timeout::run(READ_TIMEOUT, move || folder.remove()));
}

fn open(path: &Path) -> Result<Room, RecorderSetupError> {
    if let Some(folder) = lock(&FOLDER)
        .as_ref()
        .filter(|it| it.path == path || it.is_closed)
    {
        return Ok(folder.room);
    }
    remove();
    let path = path.to_owned();
    let folder = match timeout::try_run(READ_TIMEOUT, move || TraceFolder::create(path)) {
        Ok(created) => created?,
        Err(Unfinished::TimedOut) => return Err(RecorderSetupError::TimedOut),
        Err(Unfinished::Failed(fault)) => return Err(RecorderSetupError::OwnFault(fault)),
    };
    Ok(lock(&FOLDER).insert(folder).room)
}

/// A scheduler ends the agents' step with SIGTERM.
fn leave_on_signals(leave: fn()) {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        if let Ok(mut signals) = Signals::new([SIGTERM, SIGINT, SIGQUIT]) {
            let _ = thread::Builder::new().spawn(move || signals.forever().for_each(|_| leave()));
        }
    });
}

fn send_all(folder: &TraceFolder, events: &Sender<Event>) {
    for name in folder.traces() {
        // The launcher sees that a trace is cut short or missing.
        if let Err(error) = send_trace(folder, &name, events) {
            tracing::debug!(name, %error, "cannot read a trace");
        }
    }
}

/// The rank stores the length and then the state, and one reading may have only the later of the two.
fn read_header(file: &mut File) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; Header::SIZE];
    file.read_exact(&mut bytes)?;
    fence(Ordering::Acquire);
    let length = &mut bytes[Header::LENGTH_OFFSET..][..size_of::<u64>()];
    file.read_exact_at(length, Header::LENGTH_OFFSET as u64)?;
    fence(Ordering::Acquire);
    Ok(bytes)
}

/// Its rank may still be writing, so the length that the header has now is the one that counts.
fn send_trace(folder: &TraceFolder, name: &str, events: &Sender<Event>) -> io::Result<()> {
    let mut file = File::open(folder.path.join(name))?;
    let mut bytes = read_header(&mut file)?;
    let header = Header::read(&bytes).ok_or(io::ErrorKind::InvalidData)?;
    let mut rest = file.take(header.length - Header::SIZE as u64);
    (&mut rest).take(START_BYTES).read_to_end(&mut bytes)?;
    let first = Trace::read(&bytes).ok().and_then(|it| it.events().next());
    if let Some(Ok(whyhang_trace::Event::Process { host, .. })) = first
        && folder.has_other_agent_on(host)
    {
        return Ok(());
    }
    lock(&FETCHED).insert(name.to_owned());
    while !bytes.is_empty() {
        while events.len() > MAX_QUEUED_CHUNKS {
            thread::sleep(Duration::from_millis(1));
        }
        let (file, chunk) = (name.to_owned(), std::mem::take(&mut bytes));
        let event = Event::Traces(TraceEvent::Chunk { file, bytes: chunk });
        events.send(event).or(Err(io::ErrorKind::BrokenPipe))?;
        (&mut rest).take(CHUNK_BYTES).read_to_end(&mut bytes)?;
    }
    Ok(())
}
