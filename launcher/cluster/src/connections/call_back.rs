//! The port at which agents call when one command has started them all. It is open only until
//! they have arrived, and only to those who have the key.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use nix::sys::socket::{self, Backlog};
use whyhang_agent::uplink::own_addresses;

const MAX_ADDRESSES: usize = 16;

pub fn listen() -> io::Result<TcpListener> {
    let both = [Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
    let listener = TcpListener::bind(&both.map(|ip| SocketAddr::new(ip, 0))[..])?;
    socket::listen(&listener, Backlog::MAXALLOWABLE)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// As an agent takes them.
pub fn addresses(listener: &TcpListener) -> io::Result<String> {
    let (port, mut all) = (listener.local_addr()?.port(), own_addresses());
    all.sort_by_key(std::net::IpAddr::is_ipv6);
    let all = all.into_iter().take(MAX_ADDRESSES);
    Ok(Vec::from_iter(all.map(|ip| SocketAddr::new(ip, port).to_string())).join(","))
}
