//! Intel MPI's Hydra, by what the command lines and environments of its processes show.
//!
//! Its proxies start each other in a tree, and their command lines name no launcher. But all ranks of
//! a job have one `I_MPI_HYDRA_UUID`, which begins with the pid of their mpiexec.

use std::net::IpAddr;

use whyhang_model::Pid;
use whyhang_protocol::LauncherAddress;

use super::programs::is_launcher;
use super::table::{self, ProcessTable};

const PROXY: &str = "hydra_pmi_proxy";
/// A remote shell, or srun, starts it, and it becomes the proxy.
const BOOTSTRAP: &str = "hydra_bstrap_proxy";

/// Whether it is the shell script `mpirun`, whose child is the real launcher.
pub fn is_launcher_script(table: &ProcessTable, pid: Pid) -> bool {
    let is_mpiexec = |child| table.name(child) == "mpiexec.hydra";
    table.name(pid) == "mpirun" && table.children(pid).any(is_mpiexec)
}

/// The UUID of a launcher's job, or how it begins if no rank is on this host.
pub fn job_of_launcher(table: &ProcessTable, launcher: Pid) -> Option<String> {
    let inherited = uuid(table, launcher);
    let proxies = table
        .children(launcher)
        .filter(|&it| table.name(it) == PROXY);
    let mut ranks = proxies.flat_map(|proxy| table.children(proxy));
    let own = ranks.find_map(|rank| uuid(table, rank).filter(|&it| Some(it) != inherited));
    let starts_proxy = |child| {
        table::arguments(child)
            .iter()
            .any(|it| it.contains(BOOTSTRAP))
    };
    own.cloned()
        .or_else(|| (table.children(launcher).any(starts_proxy)).then(|| start_of_uuid(launcher)))
}

/// What a rank and its proxy tell of their launcher. The only name is that of the host from which
/// the proxy was started, which in a large job has another proxy.
pub fn launcher_of_rank(table: &ProcessTable, rank: Pid) -> Option<LauncherAddress> {
    let job = uuid(table, rank)?.clone();
    let proxy = table.lineage(rank).find(|&up| table.name(up) == PROXY)?;
    let upstream = started_from(table, proxy).map(super::contact::host_name);
    Some(LauncherAddress {
        names: Vec::from_iter(upstream),
        ports: Vec::new(),
        job: Some(job),
    })
}

/// Beside the launcher, and under a scheduler, ssh's variable is that of the user's own login.
fn started_from(table: &ProcessTable, proxy: Pid) -> Option<IpAddr> {
    let environment = table.environment(proxy)?;
    let is_beside_launcher = table.lineage(proxy).any(|up| is_launcher(table.name(up)));
    (environment.ssh_client).filter(|_| !is_beside_launcher && environment.scheduler_job.is_none())
}

fn uuid(table: &ProcessTable, pid: Pid) -> Option<&String> {
    table.environment(pid)?.hydra_uuid.as_ref()
}

fn start_of_uuid(launcher: Pid) -> String {
    format!("{:08x}-", launcher.0.swap_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launcher_meets_only_its_own_ranks() {
        let address = |job: &str| LauncherAddress {
            job: Some(job.into()),
            ..LauncherAddress::default()
        };
        let rank = address("8b010000-50e3-bc41-0e64-0600de0a240d");
        assert!(address(&start_of_uuid(Pid(395))).meets(&rank));
        assert!(rank.meets(&address(&start_of_uuid(Pid(395)))) && rank.meets(&rank));
        assert!(!address(&start_of_uuid(Pid(139))).meets(&rank));
        assert!(!address("8b010000-77e3-bc41-0e64-0600de0a240d").meets(&rank));
        assert!(!LauncherAddress::default().meets(&rank));
    }
}
