//! Which processes are ranks by PyTorch's `RANK` and `WORLD_SIZE`.
//!
//! A launcher such as torchrun may itself be a task of srun or mpirun, and a container may give the
//! variables to every process. So the variables count where they were set last.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use whyhang_debuginfo::binary::role;
use whyhang_model::Pid;
use whyhang_target::process::maps::Maps;
use whyhang_target::timeout::{self, READ_TIMEOUT};

use super::environment::TrainingVariables;
use super::table::{ProcessTable, living_thread};

/// What PyTorch calls a data loader's processes. They outlive their rank by some seconds.
const WORKER_NAME: &str = "pt_data_worker";

impl ProcessTable {
    /// Makes PyTorch's variables those of the processes for which they count. The other processes
    /// lose them, and the tasks that only start such ranks are no ranks any more.
    pub(super) fn settle_training_ranks(&mut self) {
        let mut members = BTreeMap::<Pid, Vec<Pid>>::new();
        for &pid in self.entries.keys() {
            if let Some(first) = self.first_with_variables(pid) {
                members.entry(first).or_default().push(pid);
            }
        }
        let is_from_torchrun = |pid| self.training(pid).is_some_and(|it| it.is_from_torchrun);
        let has_torch = |pids: &[Pid]| {
            timeout::map(pids.to_vec(), READ_TIMEOUT, maps_torch).contains(&Some(true))
        };
        members.retain(|&first, pids| {
            self.name(first) != WORKER_NAME && (is_from_torchrun(first) || has_torch(pids))
        });
        let above = members.keys().flat_map(|&it| self.lineage(it).skip(1));
        let above = BTreeSet::from_iter(above);
        members.retain(|&first, _| is_from_torchrun(first) || !above.contains(&first));
        let ranks = BTreeSet::from_iter(members.into_values().flatten());
        let mut tasks = Vec::from_iter(ranks.iter().filter_map(|&it| self.rank_variables(it)));
        tasks.dedup();
        let tasks = Vec::from_iter(tasks.into_iter().cloned());
        for (pid, entry) in &mut self.entries {
            let environment = &mut entry.environment;
            environment.training.take_if(|_| !ranks.contains(pid));
            match &environment.training {
                Some(training) => environment.rank_variables = Some(training.place.clone()),
                None => {
                    let task = environment.rank_variables.take_if(|it| tasks.contains(it));
                    entry.starts_training = task.is_some();
                }
            }
        }
    }

    /// Its topmost ancestor with the same variables, unless another launcher's say more of it.
    fn first_with_variables(&self, pid: Pid) -> Option<Pid> {
        let own = self.training(pid).filter(|_| self.name(pid) != "whyhang")?;
        let same = self
            .lineage(pid)
            .take_while(|&up| self.training(up) == Some(own));
        let first = same.last()?;
        let Some(task) = self.rank_variables(pid) else {
            return Some(first);
        };
        // A script may copy them from its task's, and an MPI rank may run a small job of its own.
        let is_copy = (task.rank, task.size) == (own.place.rank, own.place.size);
        let is_inside = self.rank_variables(self.lineage(first).nth(1)?) == Some(task);
        (is_inside && own.place.size != Some(1) && (own.is_from_torchrun || !is_copy))
            .then_some(first)
    }

    pub fn training(&self, pid: Pid) -> Option<&TrainingVariables> {
        self.environment(pid)?.training.as_ref()
    }

    pub fn starts_training(&self, pid: Pid) -> bool {
        self.entries.get(&pid).is_some_and(|it| it.starts_training)
    }
}

pub fn maps_torch(pid: Pid) -> bool {
    Maps::read(living_thread(pid), Arc::new)
        .is_ok_and(|maps| maps.code().any(|(_, file)| role::is_torch(&file.path)))
}
