//! Whether data of a process is still on its way over a network.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use whyhang_model::Pid;
use whyhang_target::process::task::Stat;
use whyhang_target::sync::lock;

/// The daemons that pass on addresses for a rank are this near to it, wrappers included.
const ANCESTORS: usize = 4;
/// Any other device may be a network adapter.
const LOCAL_DEVICES: [&str; 17] = [
    "null",
    "zero",
    "full",
    "random",
    "urandom",
    "tty",
    "pts/",
    "ptmx",
    "console",
    "shm/",
    "hugepages/",
    "knem",
    "xpmem",
    "nvidia",
    "kfd",
    "dri/",
    "gdrdrv",
];

const SYN_SENT: u64 = 2;
const SYN_RECEIVED: u64 = 3;

/// What a process has open.
#[derive(Default)]
pub struct Descriptors {
    /// By their inodes.
    tcp_sockets: Vec<u64>,
    /// A device or socket whose traffic cannot be seen, as with InfiniBand, or UDP.
    pub has_other_network: bool,
}

impl Descriptors {
    pub fn of(task: Pid) -> Self {
        let mut found = Self::default();
        let entries = fs::read_dir(format!("/proc/{task}/fd"));
        found.has_other_network = entries.is_err();
        for path in entries.into_iter().flatten().flatten().map(|it| it.path()) {
            let target = fs::read_link(&path).unwrap_or_default();
            let target = target.to_string_lossy();
            if let Some(device) = target.strip_prefix("/dev/") {
                found.has_other_network |= !LOCAL_DEVICES.iter().any(|it| device.starts_with(it));
            } else if let Some(inode) = target.strip_prefix("socket:[") {
                let mut protocol = [0; 32];
                let _ = rustix::fs::getxattr(&path, "system.sockprotoname", &mut protocol);
                if protocol.starts_with(b"TCP") {
                    (found.tcp_sockets).extend(inode.trim_end_matches(']').parse::<u64>());
                } else if !protocol.starts_with(b"UNIX") && !protocol.starts_with(b"NETLINK") {
                    found.has_other_network = true;
                }
            }
        }
        found
    }
}

/// The TCP sockets of each network namespace, read once for all its ranks.
#[derive(Default)]
pub struct TcpTable(Mutex<BTreeMap<PathBuf, Option<Arc<Sockets>>>>);

/// By inode.
type Sockets = HashMap<u64, Socket>;

#[derive(Debug, Default, PartialEq)]
struct Socket {
    /// Its packets get no answer: it is being opened, or sends again.
    is_unanswered: bool,
    has_unsent: bool,
    has_unread: bool,
}

impl TcpTable {
    /// `reads` says that the process would take what has arrived for it.
    pub fn has_data_in_flight(&self, pid: Pid, own: &Descriptors, reads: bool) -> bool {
        let namespace = fs::read_link(format!("/proc/{pid}/ns/net")).unwrap_or_default();
        let mut known = lock(&self.0);
        let read_now = || read(pid).map(Arc::new);
        let Some(sockets) = known.entry(namespace).or_insert_with(read_now).clone() else {
            return !own.tcp_sockets.is_empty();
        };
        drop(known);
        let any = |of: &Descriptors, holds: &dyn Fn(&Socket) -> bool| {
            (of.tcp_sockets.iter()).any(|inode| sockets.get(inode).is_some_and(holds))
        };
        let parent = |pid: &Pid| Some(Stat::read(&format!("/proc/{pid}/stat"))?.parent);
        let mut ancestors = std::iter::successors(parent(&pid), parent).take(ANCESTORS);
        any(own, &|it| it.is_unanswered || it.has_unsent || (reads && it.has_unread))
            // Theirs carry output and heartbeats all the time.
            || (sockets.values().any(|it| it.is_unanswered)
                && ancestors.any(|pid| any(&Descriptors::of(pid), &|it| it.is_unanswered)))
    }
}

fn read(pid: Pid) -> Option<Sockets> {
    let mut text = fs::read_to_string(format!("/proc/{pid}/net/tcp")).ok()?;
    match fs::read_to_string(format!("/proc/{pid}/net/tcp6")) {
        Ok(more) => text += &more,
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(_) => return None,
    }
    Some(text.lines().filter_map(parse).collect())
}

/// The `procfs` crate leaves out the count of retransmissions.
fn parse(line: &str) -> Option<(u64, Socket)> {
    let fields = Vec::from_iter(line.split_ascii_whitespace());
    let &[_, _, _, state, queues, _, retransmissions, _, _, inode, ..] = &fields[..] else {
        return None;
    };
    let hex = |field| u64::from_str_radix(field, 16).ok();
    let (unsent, unread) = queues.split_once(':')?;
    let socket = Socket {
        is_unanswered: matches!(hex(state)?, SYN_SENT | SYN_RECEIVED) || hex(retransmissions)? > 0,
        has_unsent: hex(unsent)? > 0,
        has_unread: hex(unread)? > 0,
    };
    Some((inode.parse().ok()?, socket))
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_socket_that_is_being_opened_or_sends_again_is_unanswered() {
        let socket = |middle| {
            let line =
                format!("  3: 01004D0A:9C40 03004D0A:0401 {middle} 61000 0 4711 2 0 20 4 30");
            parse(&line).map(|(inode, it)| (inode, it.is_unanswered, it.has_unsent))
        };
        assert_eq!(
            socket("01 00000000:00000000 00:00000000 00000000"),
            Some((4711, false, false))
        );
        assert_eq!(
            socket("02 00000001:00000000 01:00000064 00000000"),
            Some((4711, true, true))
        );
        assert_eq!(
            socket("01 00000820:00000000 01:000000C8 00000003"),
            Some((4711, true, true))
        );
    }

    #[test]
    fn bytes_are_in_flight_until_they_are_read_and_udp_cannot_be_seen() {
        let pid = Pid(std::process::id() as i32);
        let in_flight = || TcpTable::default().has_data_in_flight(pid, &Descriptors::of(pid), true);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut sender = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut receiver = listener.accept().unwrap().0;
        sender.write_all(b"x").unwrap();
        assert!(in_flight());
        receiver.read_exact(&mut [0]).unwrap();
        // The acknowledgement may be delayed.
        assert!((0..100_000).any(|_| !in_flight()));

        let _udp = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        assert!(Descriptors::of(pid).has_other_network);
    }
}
