//! How a launcher and its daemons are tied together across hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;
use std::time::Duration;

use procfs::net::{TcpNetEntry, TcpState};
use procfs::process::{FDTarget, Process};
use whyhang_model::Pid;
use whyhang_protocol::LauncherAddress;
use whyhang_target::sync::lock;
use whyhang_target::timeout;
use whyhang_target::timeout::READ_TIMEOUT;

use super::intel;
use super::programs::{REMOTE_DAEMONS, is_daemon, is_launcher};
use super::table::{self, ProcessTable};
use crate::uplink;

const NAME_TIMEOUT: Duration = Duration::from_secs(1);

/// Where a launcher listens.
pub fn of_launcher(table: &ProcessTable, launcher: Pid) -> LauncherAddress {
    let mut contact = LauncherAddress {
        names: uplink::identity().names,
        ports: ports(&sockets(launcher)),
        job: intel::job_of_launcher(table, launcher),
    };
    // It may go by a name that we would not give it.
    let told = table.children(launcher).filter_map(in_command_of);
    contact
        .names
        .extend(told.take(1).flat_map(|told| told.names));
    contact
}

/// Where a daemon was told to find its launcher.
pub fn in_command_of(daemon: Pid) -> Option<LauncherAddress> {
    parse(&table::arguments(daemon).join(" "))
}

fn parse(command: &str) -> Option<LauncherAddress> {
    let is_key = |word: &&str| *word == "--control-port" || word.ends_with("_hnp_uri");
    let mut words = command.split_whitespace();
    words.find(is_key)?;
    let value = words.next()?.trim_matches(['"', '\'']);
    // Open MPI writes `name;tcp://a,b:port`, and from version 5 on a netmask after that.
    let value = value.split_once("://").map_or(value, |(_, rest)| rest);
    let (names, rest) = value.rsplit_once("]:").or_else(|| value.split_once(':'))?;
    let ports = rest.split([':', ';']).next()?.split(',');
    Some(LauncherAddress {
        names: (names
            .split(',')
            .map(|name| name.trim_matches(['[', ']']).to_owned()))
        .collect(),
        ports: ports.filter_map(|port| port.parse().ok()).collect(),
        job: None,
    })
}

/// The hosts on which a launcher or a daemon has started further daemons.
pub fn hosts_below(table: &ProcessTable, parent: Pid) -> BTreeSet<String> {
    let is_shell = |&child: &Pid| !is_daemon(table.name(child)) && !is_launcher(table.name(child));
    let shells = table.children(parent).filter(is_shell);
    let commands =
        shells.filter(|&shell| table.rank_variables(shell) == table.rank_variables(parent));
    let named = commands.filter_map(|shell| destination(&table::arguments(shell)));
    let named: BTreeSet<_> = named.collect();
    if named.is_empty() {
        callers(parent, |_| true)
    } else {
        named
    }
}

/// The host in a remote shell's command line that starts a daemon.
fn destination(arguments: &[String]) -> Option<String> {
    let names_daemon = |word: &String| REMOTE_DAEMONS.iter().any(|name| word.contains(name));
    let command = arguments.iter().position(names_daemon)?;
    let is_script = |word: &String| word.contains([';', ' ']) && !word.starts_with("Proxy");
    let command = arguments[..command]
        .iter()
        .position(is_script)
        .unwrap_or(command);
    let host = arguments.get(1..command)?.last()?;
    let is_name = |c: char| c.is_ascii_alphanumeric() || "-_.:@".contains(c);
    let is_name = host.chars().all(is_name) && !host.starts_with('-');
    is_name.then(|| host.clone())
}

/// Daemons that have left their remote shell, or never had one, are still connected.
pub fn callers(parent: Pid, at_port: impl Fn(&u16) -> bool) -> BTreeSet<String> {
    let (sockets, own) = (sockets(parent), uplink::own_addresses());
    let ports = Vec::from_iter(ports(&sockets).into_iter().filter(at_port));
    let accepted = sockets.iter().filter(|socket| {
        socket.state == TcpState::Established && ports.contains(&socket.local_address.port())
    });
    let peers = accepted.map(|socket| socket.remote_address.ip().to_canonical());
    let peers = BTreeSet::from_iter(peers.filter(|ip| !ip.is_loopback() && !own.contains(ip)));
    let names = timeout::map(Vec::from_iter(peers.clone()), READ_TIMEOUT, |ip| {
        dns_lookup::lookup_addr(&ip).ok()
    });
    let names = names.into_iter().zip(peers);
    (names.map(|(name, ip)| name.flatten().unwrap_or_else(|| ip.to_string()))).collect()
}

/// ssh may know a host's key only by its name. A slow name server must not hold up every search.
pub fn host_name(address: IpAddr) -> String {
    static NAMES: Mutex<BTreeMap<IpAddr, String>> = Mutex::new(BTreeMap::new());
    let look_up = || {
        let name = timeout::run(NAME_TIMEOUT, move || dns_lookup::lookup_addr(&address).ok());
        name.flatten().unwrap_or_else(|| address.to_string())
    };
    lock(&NAMES).entry(address).or_insert_with(look_up).clone()
}

fn ports(sockets: &[TcpNetEntry]) -> Vec<u16> {
    let listening = sockets
        .iter()
        .filter(|socket| socket.state == TcpState::Listen);
    let addresses = listening.map(|socket| socket.local_address);
    let is_public = |address: &SocketAddr| !address.ip().is_loopback();
    addresses
        .filter(is_public)
        .map(|address| address.port())
        .collect()
}

fn sockets(pid: Pid) -> Vec<TcpNetEntry> {
    let read = move || {
        let process = Process::new(pid.0).ok()?;
        let own = process
            .fd()
            .ok()?
            .filter_map(|file| match file.ok()?.target {
                FDTarget::Socket(inode) => Some(inode),
                _ => None,
            });
        let own: BTreeSet<_> = own.collect();
        let all = [process.tcp(), process.tcp6()]
            .into_iter()
            .flatten()
            .flatten();
        Some(all.filter(|socket| own.contains(&socket.inode)).collect())
    };
    timeout::run(READ_TIMEOUT, read)
        .flatten()
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_daemons_command_gives_its_launcher() {
        for (command, names) in [
            (
                "hydra_pmi_proxy --control-port head:4711 --rmk user",
                "head",
            ),
            (
                r#"orted -mca orte_hnp_uri "7.0;tcp://10.0.0.1,10.1.0.1:4711""#,
                "10.0.0.1 10.1.0.1",
            ),
            (
                "prted --prtemca prte_hnp_uri p-h-2@0.0;tcp://10.0.0.1:4711:24",
                "10.0.0.1",
            ),
            (
                "orted -mca orte_hnp_uri 7.0;tcp6://[fd00::1]:4711",
                "fd00::1",
            ),
        ] {
            let contact = parse(command).unwrap();
            assert_eq!(
                (&*contact.names.join(" "), &*contact.ports),
                (names, &[4711][..])
            );
        }
    }

    #[test]
    fn a_remote_shells_command_gives_its_host() {
        let host = |command: &str| destination(&Vec::from_iter(command.split('|').map(From::from)));
        assert_eq!(
            host("ssh|-x|-p|22|n1|\"/bin/hydra_pmi_proxy\"|--x").unwrap(),
            "n1"
        );
        assert_eq!(
            host("sh|./rsh|n1|PATH=/a ; export PATH ;|orted|-mca").unwrap(),
            "n1"
        );
        assert_eq!(host("enter|-t|17|sh|-c|orted -mca"), None);
        assert_eq!(host("./app|input"), None);
    }
}
