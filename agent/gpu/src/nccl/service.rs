//! Where a rank's RAS service listens.

use std::collections::BTreeSet;
use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use procfs::net::TcpState;
use procfs::process::{FDTarget, Process};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::{Catalog, role};
use whyhang_model::gap::NcclError;
use whyhang_model::{Pid, Rank};
use whyhang_protocol::RankProcess;
use whyhang_target::memory::Memory;

const LIBRARIES: [&str; 2] = ["libnccl", "librccl"];
/// Some builds of PyTorch have NCCL inside this library.
const MAY_HOLD_NCCL: &str = "libtorch_cuda";
const ADDRESS_VARIABLE: &str = "NCCL_RAS_ADDR=";
const DEFAULT_PORT: u16 = 28028;
const MAX_VARIABLES: u64 = 1 << 14;
const MAX_SETTING_BYTES: usize = 512;

pub struct NcclRank {
    pub rank: Rank,
    /// As the rank itself knows it, and so as NCCL reports it.
    pub own_pid: i32,
    pub address: Result<SocketAddr, NcclError>,
}

impl NcclRank {
    /// None for a rank that has not loaded NCCL, or is gone.
    pub fn inspect(process: RankProcess, catalog: &Arc<Catalog>) -> Option<Self> {
        let space = AddressSpace::read(process.pid, catalog).ok()?;
        let has = |stem: &str| (space.maps.code()).any(|(_, it)| role::stem(&it.name()) == stem);
        let has_library = LIBRARIES.into_iter().any(has);
        (has_library || has(MAY_HOLD_NCCL)).then_some(())?;
        let entry = Process::new(process.pid.0).ok()?;
        let own_pid = (entry.status().ok()?.nspid).and_then(|pids| pids.last().copied());
        let address = listening_address(&entry, &space);
        (has_library || address != Err(NcclError::NotListening)).then_some(Self {
            rank: process.rank,
            own_pid: own_pid.unwrap_or(process.pid.0),
            address,
        })
    }
}

/// The setting only picks among the rank's own sockets, so no name in it is ever resolved.
fn listening_address(process: &Process, space: &AddressSpace) -> Result<SocketAddr, NcclError> {
    let port = match present_setting(space).or_else(|| initial_setting(process)) {
        Some(setting) => port_in(&setting).ok_or(NcclError::NotListening)?,
        None => DEFAULT_PORT,
    };
    let files = process.fd().into_iter().flatten().flatten();
    let own = BTreeSet::from_iter(files.filter_map(|file| match file.target {
        FDTarget::Socket(inode) => Some(inode),
        _ => None,
    }));
    let mut sockets = [process.tcp(), process.tcp6()]
        .into_iter()
        .flatten()
        .flatten();
    let socket = sockets.find(|it| {
        it.state == TcpState::Listen && it.local_address.port() == port && own.contains(&it.inode)
    });
    let mut address = socket.ok_or(NcclError::NotListening)?.local_address;
    if !shares_network(Pid(process.pid)) {
        return Err(NcclError::OtherNetwork);
    }
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    Ok(address)
}

/// In another namespace, the same address is somebody else's.
fn shares_network(pid: Pid) -> bool {
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/net")).ok();
    namespace(&pid.to_string()) == namespace("self")
}

/// A script may set it, and NCCL copies the settings of `nccl.conf` into the environment.
fn present_setting(space: &AddressSpace) -> Option<String> {
    let scope = space.scope(|file| role::stem(&file.name()) == "libc");
    let memory = &space.memory;
    let table = memory.word(
        scope
            .symbol("__environ")
            .or_else(|| scope.symbol("environ"))?,
    )?;
    let entry = |index| {
        memory
            .word(table.checked_add(8 * index)?)
            .filter(|&it| it != 0)
    };
    (0..MAX_VARIABLES).map_while(entry).find_map(|entry| {
        let text = memory.string(entry, MAX_SETTING_BYTES);
        Some(text.strip_prefix(ADDRESS_VARIABLE)?.to_owned())
    })
}

fn initial_setting(process: &Process) -> Option<String> {
    let name = std::ffi::OsStr::new(ADDRESS_VARIABLE.trim_end_matches('='));
    process.environ().ok()?.remove(name)?.into_string().ok()
}

/// `localhost:28028` or `[::1]:28028`
fn port_in(setting: &str) -> Option<u16> {
    setting.rsplit_once(':')?.1.trim().parse().ok()
}
