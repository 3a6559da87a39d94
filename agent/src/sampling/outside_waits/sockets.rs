//! The addresses of sockets.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use nix::libc;
use procfs::net::{TcpState, UnixState};
use procfs::process::Process;
use whyhang_model::{FileAccess, Pid, SocketAccess, WaitObject};
use whyhang_target::memory::Memory;

pub fn object(pid: Pid, inode: u64, access: FileAccess) -> WaitObject {
    let transfer = match access {
        FileAccess::Write => SocketAccess::Send,
        _ => SocketAccess::Receive,
    };
    let process = Process::new(pid.0).ok();
    let found = process.and_then(|process| look_up(&process, inode, transfer));
    let (address, access) = found.unwrap_or((None, transfer));
    WaitObject::Socket { address, access }
}

fn look_up(
    process: &Process,
    inode: u64,
    transfer: SocketAccess,
) -> Option<(Option<String>, SocketAccess)> {
    let tcp = [Process::tcp, Process::tcp6].into_iter();
    let mut tcp = tcp.flat_map(|list| list(process).unwrap_or_default());
    if let Some(socket) = tcp.find(|socket| socket.inode == inode) {
        let (address, access) = match socket.state {
            TcpState::Listen => (socket.local_address, SocketAccess::Accept),
            TcpState::SynSent => (socket.remote_address, SocketAccess::Connect),
            _ => (socket.remote_address, transfer),
        };
        return Some((Some(address.to_string()), access));
    }
    let udp = [Process::udp, Process::udp6].into_iter();
    let mut udp = udp.flat_map(|list| list(process).unwrap_or_default());
    if let Some(socket) = udp.find(|socket| socket.inode == inode) {
        let peer = Some(socket.remote_address).filter(|peer| peer.port() != 0);
        return Some((peer.map(|peer| peer.to_string()), transfer));
    }
    // The path of a Unix socket is its own, and never its peer's.
    let socket = (process.unix().ok()?.into_iter()).find(|socket| socket.inode == inode)?;
    let listens =
        socket.state == UnixState::UNCONNECTED && i32::from(socket.socket_type) != libc::SOCK_DGRAM;
    let path = socket.path.map(|path| path.to_string_lossy().into_owned());
    listens.then_some((path, SocketAccess::Accept))
}

/// Reads a `sockaddr`.
pub fn address_in(memory: &impl Memory, address: u64, length: u64) -> Option<String> {
    let length = length.min(size_of::<libc::sockaddr_un>() as u64);
    let bytes = memory.bytes(address, length as usize);
    let (&family, rest) = bytes.split_first_chunk()?;
    let port = u16::from_be_bytes(*rest.first_chunk()?);
    let host = match i32::from(u16::from_ne_bytes(family)) {
        libc::AF_INET => Ipv4Addr::from(*rest[2..].first_chunk::<4>()?).into(),
        libc::AF_INET6 => Ipv6Addr::from(*rest.get(6..)?.first_chunk::<16>()?).into(),
        libc::AF_UNIX => {
            let path = rest.split(|&byte| byte == 0).find(|it| !it.is_empty())?;
            return Some(String::from_utf8_lossy(path).into_owned());
        }
        _ => return None,
    };
    Some(SocketAddr::new(host, port).to_string())
}
