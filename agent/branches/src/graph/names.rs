//! What the name of a function tells.

use whyhang_model::MpiCall;

/// The same for a function in the source, in the debug information and in a symbol table: in lower
/// case, and without scopes, template arguments, parameters and MPI's prefixes for profiling.
pub fn plain(name: &str) -> String {
    let mut depth = 0_usize;
    let is_outside = |&c: &char| {
        depth += usize::from(matches!(c, '<' | '(' | '['));
        let is_outside = depth == 0;
        depth = depth.saturating_sub(usize::from(matches!(c, '>' | ')' | ']')));
        is_outside
    };
    let bare = String::from_iter(name.chars().filter(is_outside));
    let last = bare.rsplit("::").next().unwrap_or_default();
    let word = last.split([' ', '.']).next().unwrap_or_default();
    match MpiCall::from_symbol(word) {
        Some(call) => call.name().to_ascii_lowercase(),
        None => word.trim_matches('_').to_ascii_lowercase(),
    }
}

/// These and the following take a [`plain`] name.
pub fn is_collective(name: &str) -> bool {
    const STARTS: &str = "allgather allreduce alltoall barrier bcast comm_create comm_dup \
        comm_split exscan finalize gather neighbor_ reduce scan scatter";
    let is_listed = |name: &str| STARTS.split(' ').any(|start| name.starts_with(start));
    (name.strip_prefix("mpi_"))
        .is_some_and(|name| is_listed(name) || name.strip_prefix('i').is_some_and(is_listed))
}

pub fn ends_program(name: &str) -> bool {
    const NAMES: &str = "abort assert_fail exit mpi_abort quick_exit stack_chk_fail terminate \
        clang_call_terminate";
    const STARTS: &str = "gfortran_stop_ gfortran_error_stop_ gfortran_os_error \
        gfortran_runtime_error throw_bad_ throw_length_ throw_logic_ throw_out_of_ cxa_throw_bad_";
    NAMES.split(' ').any(|own| own == name)
        || STARTS.split(' ').any(|start| name.starts_with(start))
}

pub fn reads_clock(name: &str) -> bool {
    const NAMES: &str = "clock clock_gettime cpu_time date_and_time gettimeofday mpi_wtime now \
        omp_get_wtime system_clock time";
    NAMES.split(' ').any(|own| own == name)
}

pub fn prints(name: &str) -> bool {
    matches!(name, "fprintf" | "print" | "printf" | "println")
}

pub fn sends(name: &str) -> bool {
    name.starts_with("mpi_") && name.contains("send") && !name.contains("_init")
}

/// It may wait for a message.
pub fn receives(name: &str) -> bool {
    const PARTS: [&str; 4] = ["recv", "probe", "mpi_wait", "mpi_test"];
    name.starts_with("mpi_") && PARTS.iter().any(|part| name.contains(part))
}

pub fn throws(name: &str) -> bool {
    matches!(name, "cxa_throw" | "cxa_rethrow" | "unwind_resume")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_spellings_of_a_function_agree() {
        for (name, expected) in [
            ("(anonymous namespace)::Grid<a::b>::norm(int) const", "norm"),
            ("stepping::Advance", "advance"),
            ("sweep.constprop.0", "sweep"),
            ("mpi_allreduce_f08ts_", "mpi_allreduce"),
            ("PMPI_Allreduce", "mpi_allreduce"),
            ("__stack_chk_fail", "stack_chk_fail"),
        ] {
            assert_eq!(plain(name), expected);
        }
    }
}
