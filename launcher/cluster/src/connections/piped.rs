//! An agent behind a remote shell. Where the host lacks this program, the shell receives a copy.

use std::os::unix::ffi::OsStrExt;

use whyhang_agent::TOOL_VARIABLE;
use whyhang_agent::uplink::READY;
use whyhang_protocol::wire::WireError;

use super::other_processor;
use super::program::{IS_SAME, Program};

const WANTS_COPY: &str = "whyhang: send";
/// Of what a login prints before our script runs.
const MAX_BANNER_BYTES: usize = 1 << 20;

/// It is the same for every host and job: all that varies comes on its input. The copy is unlinked
/// before it is written, so nothing can leave it behind.
pub fn script() -> String {
    let steps = [
        &format!("export {TOOL_VARIABLE}=1; read -r s n p"),
        "set -- agent --piped",
        &other_processor::script(),
        &format!(r#"{IS_SAME} && exec "$p" agent --piped"#),
        r#"for d in "${TMPDIR:-/tmp}" /tmp /dev/shm "$HOME""#,
        r#"do f=$(mktemp "$d/whyhang.XXXXXX" 2>/dev/null) && chmod 700 "$f" && [ -x "$f" ] && break"#,
        r#"rm -f "$f"; f=; done"#,
        r#"[ "$f" ] || { echo whyhang: no temporary folder there may hold a program >&2; exit 1; }"#,
        &format!(r#"exec 3>"$f" 4<"$f"; rm -f "$f"; echo {WANTS_COPY}"#),
        r#"timeout 120 head -c "$n" >&3; exec 3>&-; p=/proc/self/fd/4"#,
        r#"[ "$(stat -Lc %s $p)" = "$n" ] && exec $p agent --piped"#,
    ];
    steps.join("; ")
}

/// What the script reads first.
pub fn first_line(program: &Program) -> Vec<u8> {
    let mut line = format!("{} {} ", program.stamp, program.bytes).into_bytes();
    // With a line break left out, the path is another, and the host asks for a copy.
    let path = program.path.as_os_str().as_bytes();
    line.extend(path.iter().filter(|&&byte| byte != b'\n'));
    line.push(b'\n');
    line
}

/// What a remote shell prints before its agent is ready for the key.
#[derive(Default)]
pub struct Banner {
    line: Vec<u8>,
    bytes: usize,
    pub wants_copy: bool,
}

impl Banner {
    /// Once the agent is ready, gives the bytes that follow.
    pub fn push<'a>(&mut self, mut bytes: &'a [u8]) -> Result<Option<&'a [u8]>, WireError> {
        while let Some(piece) = bytes.split_inclusive(|&byte| byte == b'\n').next() {
            bytes = &bytes[piece.len()..];
            self.bytes += piece.len();
            if self.bytes > MAX_BANNER_BYTES {
                return Err(WireError::Stranger);
            }
            self.line.extend_from_slice(piece);
            if self.line.ends_with(READY.as_bytes()) {
                return Ok(Some(bytes));
            } else if piece.ends_with(b"\n") {
                self.wants_copy |= self.line.trim_ascii_end().ends_with(WANTS_COPY.as_bytes());
                self.line.clear();
            }
        }
        Ok(None)
    }
}
