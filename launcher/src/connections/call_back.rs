//! The port at which agents call when one command has started them all. It is open only until
//! they have arrived, and only to those who have the key.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{io, thread};

use nix::sys::socket::{self, Backlog};
use whyhang_agent::uplink::own_addresses;
use whyhang_protocol::link::{self, Input, Output};
use whyhang_protocol::secure::{Key, Role};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);
/// Past this many callers that have not shown the key, the oldest is dropped.
const MAX_UNAUTHENTICATED: usize = 256;
const MAX_ADDRESSES: usize = 16;

pub struct CallBackPort(Arc<TcpListener>);

struct Unauthenticated(Arc<TcpStream>);

impl CallBackPort {
    pub fn open(
        key: &Key,
        take: impl Fn((Input, Output)) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let both = [Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
        let listener = Arc::new(TcpListener::bind(
            &both.map(|ip| SocketAddr::new(ip, 0))[..],
        )?);
        socket::listen(&listener, Backlog::MAXALLOWABLE)?;
        let (port, key) = (Self(Arc::clone(&listener)), key.clone());
        thread::Builder::new().spawn(move || {
            let mut unauthenticated = VecDeque::<Weak<Unauthenticated>>::new();
            let hang_up = |caller: Weak<Unauthenticated>| {
                caller.upgrade().map(|s| s.0.shutdown(Shutdown::Both))
            };
            loop {
                let stream = match listener.accept() {
                    Ok((stream, _)) => Arc::new(Unauthenticated(Arc::new(stream))),
                    Err(error) if error.kind() == io::ErrorKind::InvalidInput => break,
                    // Out of descriptors, perhaps, until a caller is dropped.
                    Err(_) => {
                        thread::sleep(Duration::from_millis(50));
                        continue;
                    }
                };
                unauthenticated.retain(|caller| caller.strong_count() > 0);
                if unauthenticated.len() >= MAX_UNAUTHENTICATED {
                    unauthenticated.pop_front().map(hang_up);
                }
                unauthenticated.push_back(Arc::downgrade(&stream));
                let (key, take) = (key.clone(), take.clone());
                let _ = thread::Builder::new().spawn(move || answer(stream, &key).map(take));
            }
            unauthenticated
                .into_iter()
                .for_each(|caller| drop(hang_up(caller)));
        })?;
        Ok(port)
    }

    /// As an agent takes them.
    pub fn addresses(&self) -> io::Result<String> {
        let (port, mut all) = (self.0.local_addr()?.port(), own_addresses());
        all.sort_by_key(std::net::IpAddr::is_ipv6);
        let all = all.into_iter().take(MAX_ADDRESSES);
        Ok(Vec::from_iter(all.map(|ip| SocketAddr::new(ip, port).to_string())).join(","))
    }
}

fn answer(caller: Arc<Unauthenticated>, key: &Key) -> Option<(Input, Output)> {
    let stream = &caller.0;
    stream.set_read_timeout(Some(HANDSHAKE_TIMEOUT)).ok()?;
    let (input, output) = link::halves(stream);
    let (input, output) = key.secure(Role::Launcher, input, output).ok()?;
    stream.set_read_timeout(None).ok()?;
    Some((Box::new(input), Box::new(output)))
}

impl Drop for CallBackPort {
    fn drop(&mut self) {
        let _ = socket::shutdown(self.0.as_raw_fd(), socket::Shutdown::Both);
    }
}
