//! An agent behind a remote shell. Where the host lacks this program, the shell receives a copy.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;

use whyhang_agent::TOOL_VARIABLE;
use whyhang_agent::uplink::READY;
use whyhang_protocol::link::{Input, Output};
use whyhang_protocol::secure::{Key, Role};
use whyhang_protocol::wire::WireError;

use super::program::{IS_SAME, Program};

const WANTS_COPY: &str = "whyhang: send";
/// Of what a login prints before our script runs.
const MAX_BANNER_BYTES: u64 = 1 << 20;

/// It is the same for every host and job: all that varies comes on its input. The copy is unlinked
/// before it is written, so nothing can leave it behind.
pub fn script() -> String {
    let steps = [
        &format!("export {TOOL_VARIABLE}=1; read -r s n p"),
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

pub fn connect(
    (input, mut output): (Input, Output),
    program: &Program,
    key: &Key,
) -> Result<(Input, Output), WireError> {
    let mut line = format!("{} {} ", program.stamp, program.bytes).into_bytes();
    // With a line break left out, the path is another, and the host asks for a copy.
    line.extend(
        program
            .path
            .as_os_str()
            .as_bytes()
            .iter()
            .filter(|&&byte| byte != b'\n'),
    );
    output.write_all(&[&line[..], b"\n"].concat())?;

    let (mut input, mut has_copy) = (BufReader::new(input).take(MAX_BANNER_BYTES), false);
    while !line.ends_with(READY.as_bytes()) {
        line.clear();
        if input.read_until(b'\n', &mut line)? == 0 {
            return Err(if input.limit() == 0 {
                WireError::Stranger
            } else {
                WireError::Closed
            });
        }
        if line.trim_ascii_end().ends_with(WANTS_COPY.as_bytes())
            && !std::mem::replace(&mut has_copy, true)
        {
            io::copy(&mut Program::own_content()?, &mut output)?;
        }
    }
    output.write_all(key.to_text().as_bytes())?;
    let (input, output) = key.secure(Role::Launcher, input.into_inner(), output)?;
    Ok((Box::new(input), Box::new(output)))
}
