//! The names of MPI calls.

use serde::{Deserialize, Serialize};
use smol_str::{SmolStr, format_smolstr};

/// An MPI call under its C name, whichever binding made it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MpiCall(SmolStr);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CallKind {
    /// Involves no other rank, like `MPI_Wtime`. A rank found here is not waiting.
    Local,
    /// Asks whether something has happened, like `MPI_Test`. Returning from it is not progress.
    Polling,
    Communicating,
}

impl MpiCall {
    /// Tail calls behind a function pointer leave no trace of the call in a stripped library.
    pub const UNNAMED: Self = Self(SmolStr::new_static("MPI"));

    /// Reads names such as `PMPI_Recv`, `MPI_Recv_c`, `mpi_recv_f08ts_` and `ompi_recv_f`.
    pub fn from_symbol(symbol: &str) -> Option<Self> {
        let lower = symbol.to_ascii_lowercase();
        let lower = lower.trim_end_matches('_');
        let (prefix, rest) = lower.split_once('_')?;
        let binding = ["_f08ts_large", "_f08_large", "_f08ts", "_f08", "_fts", "_f"]
            .iter()
            .find_map(|suffix| rest.strip_suffix(suffix));
        let (prefix, name) = match prefix {
            "mpi" | "pmpi" => ("MPI", binding.unwrap_or(rest)),
            "mpix" | "pmpix" => ("MPIX", binding.unwrap_or(rest)),
            "ompi" | "pompi" | "pmpir" => ("MPI", binding?),
            _ => return None,
        };
        let (initial, tail) = name
            .strip_suffix("_c")
            .unwrap_or(name)
            .split_at_checked(1)?;
        let is_word = name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        is_word.then(|| {
            Self(format_smolstr!(
                "{prefix}_{}{tail}",
                initial.to_ascii_uppercase()
            ))
        })
    }

    pub(crate) fn from_saved_name(name: String) -> Self {
        Self(name.into())
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    pub fn is_on_file(&self) -> bool {
        self.0.starts_with("MPI_File_")
    }

    pub fn is_on_window(&self) -> bool {
        self.0.starts_with("MPI_Win_")
    }

    pub fn kind(&self) -> CallKind {
        const LOCAL: [&str; 10] = [
            "Wtime",
            "Wtick",
            "Comm_rank",
            "Comm_size",
            "Get_count",
            "Type_",
            "Group_",
            "Info_",
            "Pack",
            "Unpack",
        ];
        const POLLING: [&str; 7] = [
            "Test",
            "Iprobe",
            "Improbe",
            "Request_get_status",
            "Parrived",
            "Win_test",
            "Win_sync",
        ];
        let name = self.0.split_once('_').map_or("", |(_, name)| name);
        if LOCAL.iter().any(|start| name.starts_with(start)) {
            CallKind::Local
        } else if POLLING.iter().any(|start| name.starts_with(start)) {
            CallKind::Polling
        } else {
            CallKind::Communicating
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_binding_gives_the_c_name() {
        for symbol in [
            "MPI_Comm_split",
            "PMPI_Comm_split",
            "PMPI_Comm_split_c",
            "MPI_COMM_SPLIT",
            "pmpi_comm_split__",
            "mpi_comm_split_f08_",
            "mpi_comm_split_f08ts_large_",
            "ompi_comm_split_f",
            "pmpir_comm_split_f08_",
        ] {
            let call = MpiCall::from_symbol(symbol).unwrap();
            assert_eq!(call.name(), "MPI_Comm_split", "{symbol}");
        }
    }

    #[test]
    fn library_internals_are_not_calls() {
        for symbol in [
            "ompi_mpi_finalize",
            "MPIR_Wait",
            "MPID_Recv",
            "mpi_",
            "mpi_é",
        ] {
            assert_eq!(MpiCall::from_symbol(symbol), None, "{symbol}");
        }
    }
}
