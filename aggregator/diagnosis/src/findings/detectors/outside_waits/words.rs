//! Words for what a thread waits for outside MPI, and for what to do about it.

use whyhang_model::{
    AwaitedProcess, FileAccess, OutsideWait, ProcessActivity, ProcessRelation, Rank, RankSet,
    Snapshot, SocketAccess, WaitObject,
};

use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::agree;

const MAX_OBJECTS: usize = 4;
const MAX_PROCESSES: usize = 4;

pub struct WaitWords<'a> {
    snapshot: &'a Snapshot,
    wait: &'a OutsideWait,
    ranks: &'a RankSet,
}

impl<'a> WaitWords<'a> {
    pub fn new(snapshot: &'a Snapshot, wait: &'a OutsideWait, ranks: &'a RankSet) -> Self {
        Self {
            snapshot,
            wait,
            ranks,
        }
    }

    /// The rank that `process` is, if it is one. Pids mean something only on the waiters' host.
    pub fn rank_of(&self, process: &AwaitedProcess) -> Option<Rank> {
        let ProcessRelation::Other(pid) = process.relation else {
            return None;
        };
        let mut hosts = self.snapshot.hosts.values();
        let neighbours = hosts.find(|ranks| self.ranks.is_subset(ranks))?;
        let mut pids = self.snapshot.pids.iter();
        let found = pids.find(|&(rank, own)| own == pid && neighbours.contains(rank));
        found.map(|(rank, _)| rank)
    }

    /// `` waiting for its child process `sh`, which is reading standard input ``
    pub fn doing(&self) -> String {
        let processes = &self.wait.processes;
        let processes = &processes[..processes.len().min(MAX_PROCESSES)];
        let objects = self.wait.objects.iter().take(MAX_OBJECTS).enumerate();
        let mut all = Vec::from_iter(objects.map(|(index, object)| {
            self.on_object(object, if index == 0 { processes } else { &[] })
        }));
        // The longest comes last.
        all.reverse();
        all.join(" or ")
    }

    fn on_object(&self, object: &WaitObject, processes: &[AwaitedProcess]) -> String {
        let verb = |access: &FileAccess| match access {
            FileAccess::Open => "opening",
            FileAccess::Read => "reading",
            FileAccess::Write => "writing to",
            FileAccess::Other => "waiting for",
        };
        const OTHER_END: &str = ", whose other end is held by ";
        let (words, link) = match object {
            WaitObject::StandardInput => ("reading standard input".to_owned(), OTHER_END),
            WaitObject::StandardOutput => ("writing its output".to_owned(), " to "),
            WaitObject::File { path, access } => (format!("{} {path}", verb(access)), OTHER_END),
            WaitObject::Fifo { path, access } => {
                (format!("{} the FIFO {path}", verb(access)), OTHER_END)
            }
            WaitObject::Pipe { access } => (format!("{} a pipe", verb(access)), OTHER_END),
            WaitObject::Socket { address, access } => (on_socket(address, *access), OTHER_END),
            WaitObject::Child if processes.is_empty() => {
                ("waiting for a child process".to_owned(), "")
            }
            WaitObject::Child => ("waiting for".to_owned(), " "),
            WaitObject::FileLock { path } => (
                format!("waiting for the file lock on {path}"),
                ", which is held by ",
            ),
        };
        match processes.split_first() {
            Some((process, behind)) => words + link + &self.process(process, behind),
            None => words,
        }
    }

    fn process(&self, process: &AwaitedProcess, behind: &[AwaitedProcess]) -> String {
        let name = self.name(process);
        let activity = match &process.activity {
            // A rank's own row says what it does.
            _ if process.relation == ProcessRelation::Itself || self.rank_of(process).is_some() => {
                return name;
            }
            ProcessActivity::Computing => "computing".to_owned(),
            ProcessActivity::Asleep => "asleep".to_owned(),
            ProcessActivity::Stopped => "stopped".to_owned(),
            ProcessActivity::Uninterruptible => "in uninterruptible sleep".to_owned(),
            ProcessActivity::Waiting(object) => self.on_object(object, behind),
            ProcessActivity::Unknown => return name,
        };
        format!("{name}, which is {activity}")
    }

    fn name(&self, process: &AwaitedProcess) -> String {
        match (self.rank_of(process), process.relation) {
            (Some(rank), _) => format!("rank {rank}"),
            (_, ProcessRelation::Itself) => "the same process".to_owned(),
            (_, ProcessRelation::Child) => format!("the child process `{}`", process.program),
            (_, ProcessRelation::Other(pid)) => format!("`{}` (pid {pid})", process.program),
        }
    }

    /// `site` is such as ` at io.c:14`.
    pub fn next_step(&self, site: &str) -> String {
        let (who, ranks) = (english::ranks(self.ranks), self.ranks);
        let waits = format!("{who} {}", agree(ranks, "waits", "wait"));
        let process = self.wait.processes.first();
        match (self.wait.objects.first(), process) {
            (Some(WaitObject::StandardInput), _) => format!(
                "Look at what {who} {}{site}. mpirun passes standard input only to rank 0: {}",
                agree(ranks, "reads", "read"),
                match *ranks == Rank(0).into() {
                    true => "give it the input with `< FILE`, or read a file by its name.",
                    false => "read it there and broadcast it, or read a file by its name.",
                }
            ),
            (Some(WaitObject::FileLock { .. }), Some(it))
                if it.relation == ProcessRelation::Itself =>
            {
                format!(
                    "Have {who} release the lock before taking it again through another descriptor{site}."
                )
            }
            (Some(WaitObject::FileLock { .. }), Some(holder)) => format!(
                "Have {} release the lock, or give {who} another file{site}.",
                self.name(holder)
            ),
            (Some(WaitObject::FileLock { .. }), None) => format!(
                "Find who holds the lock for which {waits}{site}. The holder was not seen on the same host, so look for another rank or job that uses this file."
            ),
            (_, Some(it)) if it.relation == ProcessRelation::Itself => format!(
                "Have {who} close the other end of the pipe before the call{site}, or find the thread that should use it."
            ),
            (_, Some(process)) => {
                let last = self.wait.processes.last().unwrap_or(process);
                if last.activity == ProcessActivity::Waiting(WaitObject::StandardInput) {
                    return format!(
                        "Give {} its input, or `< /dev/null`: {waits} for it{site}.",
                        self.name(last)
                    );
                }
                let ends = matches!(self.wait.objects.first(), Some(WaitObject::Child));
                format!(
                    "Find out why {} does not {}: {waits} for that{site}.",
                    self.name(if ends { last } else { process }),
                    if ends {
                        "end"
                    } else {
                        "use its end of the pipe"
                    },
                )
            }
            (Some(WaitObject::Fifo { .. }), None) => format!(
                "Start the process that should open the other end of this FIFO, or give {who} a regular file{site}."
            ),
            (Some(WaitObject::File { .. }), None) => format!(
                "Check on the host of {who} that this file's device or file system answers, as with `ls -l`."
            ),
            (Some(WaitObject::Socket { .. }), None) => {
                format!("Check the program at the other end of the socket for which {waits}{site}.")
            }
            _ => format!("Look at what {waits} for{site}."),
        }
    }
}

fn on_socket(address: &Option<String>, access: SocketAccess) -> String {
    let verb = match access {
        SocketAccess::Connect => "connecting to",
        SocketAccess::Accept => "waiting for a connection at",
        SocketAccess::Receive => "receiving from",
        SocketAccess::Send => "sending to",
    };
    match address {
        Some(address) => format!("{verb} the socket {address}"),
        None => format!("{verb} a socket"),
    }
}
