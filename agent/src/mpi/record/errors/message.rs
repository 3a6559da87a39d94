//! What an MPI library's own message says about an error.

use whyhang_model::MpiCall;

const MAX_DETAIL_CHARS: usize = 200;

pub struct LibraryMessage<'a> {
    pub call: Option<MpiCall>,
    /// It begins with MPICH's text for the class.
    pub class: &'a str,
    /// The most specific line.
    pub detail: Option<String>,
}

impl<'a> LibraryMessage<'a> {
    /// From `MPI_Send`, or `MPI_Reduce: the reduction operation ...`.
    pub fn of_open_mpi(text: &str) -> Self {
        let (name, detail) = text.split_once(": ").unwrap_or((text, ""));
        Self {
            call: call_named(name),
            class: "",
            detail: one_line(detail),
        }
    }

    /// From `Abort(6) on node 0: Fatal error in internal_Send: Invalid rank, error stack:`, which is
    /// followed by a line for each function, the innermost last.
    pub fn of_mpich(text: &'a str) -> Self {
        let text = match text.strip_prefix("Abort(") {
            Some(rest) => rest.split_once(": ").map_or(rest, |(_, message)| message),
            None => text,
        };
        let named = text.strip_prefix("Fatal error in ");
        let (name, class) = (named.and_then(|rest| rest.split_once(": ")))
            .unwrap_or(("", text.trim_start_matches("I/O error: ")));
        let stack = class.lines().skip(1);
        let mut entries = stack.filter_map(|line| Some(line.split_once(": ")?.1));
        let first_line = class.lines().next().unwrap_or_default();
        let last = entries.by_ref().filter(|it| !it.trim().is_empty()).last();
        Self {
            call: call_named(name),
            class,
            detail: one_line(last.unwrap_or(first_line.trim_end_matches(", error stack:"))),
        }
    }

    /// The code in `Abort(6)`, with which ch4's messages begin.
    pub fn mpich_code(text: &str) -> Option<i32> {
        text.strip_prefix("Abort(")?.split_once(')')?.0.parse().ok()
    }

    /// The size of a truncated message, from `128 bytes received but buffer size is 8`. Some
    /// releases swap the two numbers.
    pub fn truncated_size(&self) -> Option<u64> {
        let detail = self.detail.as_ref()?;
        let (before, after) = detail.split_once(" bytes received but buffer size is ")?;
        let first: u64 = before.rsplit(' ').next()?.parse().ok()?;
        Some(first.max(after.parse().ok()?))
    }
}

/// MPICH's functions have names such as `internal_Send`.
fn call_named(name: &str) -> Option<MpiCall> {
    MpiCall::from_symbol(&name.replacen("internal_", "MPI_", 1))
}

fn one_line(text: &str) -> Option<String> {
    let words = Vec::from_iter(text.split_whitespace()).join(" ");
    (!words.is_empty()).then(|| words.chars().take(MAX_DETAIL_CHARS).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_of_mpichs_devices_give_the_call_the_class_and_the_innermost_line() {
        let ch3 = "Fatal error in PMPI_Recv: Message truncated, error stack:\n\
            PMPI_Recv(127).......: MPI_Recv(buf=0x7ffd, count=2, MPI_INT, 1, 7) failed\n\
            MPIDI_CH3U_Receive(9): Message from rank 1 and tag 7 truncated; 128 bytes received \
            but buffer size is 8\n";
        let ch4 = format!("Abort(14) on node 0 (rank 0 in comm 0): {ch3}");
        for text in [ch3, &ch4.replace("PMPI_", "internal_")] {
            let said = LibraryMessage::of_mpich(text);
            assert_eq!(said.call.as_ref().unwrap().name(), "MPI_Recv");
            assert!(said.class.starts_with("Message truncated"));
            assert_eq!(said.truncated_size(), Some(128));
        }
    }

    #[test]
    fn a_message_without_a_call_is_kept_and_bounded() {
        let said = LibraryMessage::of_mpich("Abort(1) on node 3: Internal error\n");
        assert_eq!(
            (said.call, said.detail.unwrap()),
            (None, "Internal error".into())
        );
        let long = format!("MPI_Reduce: {}", "é\n".repeat(1000));
        let detail = LibraryMessage::of_open_mpi(&long).detail.unwrap();
        assert_eq!(detail.chars().count(), MAX_DETAIL_CHARS);
        assert!(!detail.contains('\n'));
    }
}
