//! An agent's end of the link to its launcher.

use std::fs::{self, File};
use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, thread};

use crossbeam_channel::{Receiver, Sender, unbounded};
use whyhang_protocol::link::{self, HEARTBEAT, Input, Output};
use whyhang_protocol::secure::{KEY_VARIABLE, Key, Role};
use whyhang_protocol::wire::WireError;
use whyhang_protocol::{Event, Identity, Request};

use crate::schedulers;

/// After this many heartbeats that did not come, the launcher counts as lost. They are counted
/// and not timed, since a scheduler may suspend both ends for hours.
const MISSED_HEARTBEATS: u32 = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A head start for each of the launcher's addresses over the next.
const CONNECT_STAGGER: Duration = Duration::from_millis(100);

pub enum Route {
    /// Standard input and output are pipes that only the launcher has.
    Local,
    /// They lead through a remote shell, and the key comes first.
    Piped,
    /// The launcher listens at these addresses, and the key is in the environment.
    CallBack(Vec<SocketAddr>),
}

pub struct Uplink {
    /// With the heartbeats.
    pub requests: Receiver<Request>,
    pub events: Sender<Event>,
}

impl Uplink {
    /// `leave` is called, on any thread, once the launcher is lost. If the link was closed, the
    /// requests end as well.
    pub fn open(route: Route, leave: fn()) -> Result<Self, WireError> {
        let (missed, is_remote) = (Arc::new(AtomicU32::new(0)), !matches!(route, Route::Local));
        if is_remote {
            let missed = Arc::clone(&missed);
            thread::Builder::new().spawn(move || {
                while missed.fetch_add(1, Relaxed) < MISSED_HEARTBEATS {
                    thread::sleep(HEARTBEAT);
                }
                leave()
            })?;
        }
        let (input, output) = connect(route)?;
        let events = link::start_sending(output)?;
        if is_remote {
            let mut identity = identity();
            let names = schedulers::task_infos().filter_map(|it| env::var(it.host_variable?).ok());
            identity.names.extend(names);
            let _ = events.send(Event::Hello(identity));
        }
        let (sender, requests) = unbounded();
        link::start_receiving(input, move |request| {
            missed.store(0, Relaxed);
            request
                .map_err(|_| leave())
                .is_ok_and(|request| sender.send(request).is_ok())
        })?;
        Ok(Self { requests, events })
    }
}

fn connect(route: Route) -> Result<(Input, Output), WireError> {
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    match route {
        Route::Local => Ok((Box::new(input), Box::new(output))),
        Route::Piped => {
            let mut text = [0; Key::TEXT_BYTES];
            // The launcher sends nothing before it knows that the shell has stopped reading.
            io::Write::write_all(&mut &output, READY.as_bytes())?;
            input.read_exact(&mut text)?;
            let key = Key::from_text(&text).ok_or(WireError::Stranger)?;
            let (input, output) = key.secure(Role::Agent, input, output)?;
            Ok((Box::new(input), Box::new(output)))
        }
        Route::CallBack(addresses) => call_back(addresses, inherited_key()?),
    }
}

/// What an agent behind a remote shell prints when it wants the key.
pub const READY: &str = "whyhang: ready\n";

pub fn inherited_key() -> Result<Key, WireError> {
    let text = env::var(KEY_VARIABLE).unwrap_or_default();
    Key::from_text(text.as_bytes()).ok_or(WireError::Forged)
}

/// Which of the launcher's networks reaches this host is not known, so the first answer wins.
fn call_back(addresses: Vec<SocketAddr>, key: Key) -> Result<(Input, Output), WireError> {
    let call = |address, key: Key| -> Result<(Input, Output), WireError> {
        let stream = Arc::new(TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)?);
        let (input, output) = link::halves(&stream);
        let (input, output) = key.secure(Role::Agent, input, output)?;
        Ok((Box::new(input), Box::new(output)))
    };
    let ((sender, results), mut failure) = (unbounded(), WireError::Closed);
    for address in addresses {
        let (sender, key) = (sender.clone(), key.clone());
        thread::Builder::new().spawn(move || drop(sender.send(call(address, key))))?;
        match results.recv_timeout(CONNECT_STAGGER) {
            Ok(Ok(link)) => return Ok(link),
            Ok(Err(error)) => failure = error,
            Err(_) => {}
        }
    }
    drop(sender);
    for result in results {
        match result {
            Ok(link) => return Ok(link),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// The addresses at which other hosts may reach this one.
pub fn own_addresses() -> Vec<IpAddr> {
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let addresses = interfaces.filter_map(|interface| {
        let address = interface.address?;
        let new = address.as_sockaddr_in6().map(|address| address.ip());
        let new = new.filter(|ip| !ip.is_unicast_link_local()).map(IpAddr::V6);
        new.or_else(|| Some(address.as_sockaddr_in()?.ip().into()))
    });
    addresses.filter(|ip| !ip.is_loopback()).collect()
}

pub fn identity() -> Identity {
    let name = nix::unistd::gethostname().unwrap_or_default();
    let name = name.to_string_lossy().into_owned();
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let pids = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    let machine = format!("{name} {} {}", boot.trim(), pids.display());
    let addresses = own_addresses().into_iter().map(|ip| ip.to_string());
    let of_schedulers = schedulers::task_infos().map(|it| it.task_variable);
    let mut task_variables = ["OMPI_COMM_WORLD_RANK", "PMI_RANK"]
        .into_iter()
        .chain(of_schedulers);
    Identity {
        machine,
        names: [name].into_iter().chain(addresses).collect(),
        task: task_variables.find_map(|name| env::var(name).ok()?.parse().ok()),
        processor: env::consts::ARCH.into(),
    }
}
