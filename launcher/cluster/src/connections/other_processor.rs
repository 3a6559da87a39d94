//! Starting an agent on a host that cannot run this program, since its processor is another.

use whyhang_agent::processors::Processor;
use whyhang_model::gap::MissingBuild;
use whyhang_model::printable;

const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// The host's name and processor follow, and another release if one was found.
const LACKS_BUILD: &str = "whyhang: no build for ";

/// On such a host, this script runs the build for it with its own arguments, or else exits.
/// On others it does nothing. `$p` is this program's path, and `$s` its stamp.
pub fn script() -> String {
    let Processor {
        name, elf_machine, ..
    } = Processor::own();
    let steps = [
        &format!(r#"m=$(uname -m); [ "${{m:-{name}}}" = {name} ] || {{ v="#),
        // A shell may take a program that the kernel refuses for a script, or an emulator may run it.
        r#"fits() { [ -f "$c" ] && [ -x "$c" ] || return"#,
        &format!(r#"[ $(od -An -tu2 -j18 -N2 "$c") = {elf_machine} ] && return 1"#),
        r#"w=$("$c" --version </dev/null); v=${v:-$w}"#,
        &format!(r#"[ "$w" = "whyhang {RELEASE}" ]; }} 2>/dev/null"#),
        &format!(r#"for c in "$(printf %s "$p" | sed "s/{name}/$m/g")" "$p-$m" "$p""#),
        // Another user may have put a file at that path in this host's /tmp.
        r#"do case $(stat -Lc %u "$c" 2>/dev/null) in 0|"${s%%.*}"|"$(id -u)") fits && exec "$c" "$@""#,
        "esac; done; r=$PATH:",
        r#"while [ "$r" ]; do c=${r%%:*}/whyhang r=${r#*:}"#,
        r#"case $c in /*) fits && exec "$c" "$@"; esac; done"#,
        &format!(r#"echo "{LACKS_BUILD}$(uname -n) $m ${{v#whyhang }}" >&2; exit 1; }}"#),
    ];
    steps.join("; ")
}

/// If that is what the script has said in this line.
pub fn missing_build(line: &str) -> Option<MissingBuild> {
    let words = line.split_once(LACKS_BUILD)?.1.split_whitespace();
    let mut words = words.map(printable);
    Some(MissingBuild {
        host: words.next()?,
        processor: words.next()?,
        release: RELEASE.into(),
        found: words.next(),
    })
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// On a host whose `uname` says `other`, with stand-ins for the `installed` releases. Gives the
    /// path of the one that has run as the agent.
    fn start(installed: &[(&str, &str)]) -> Result<String, MissingBuild> {
        let (folder, own) = (tempfile::tempdir().unwrap(), Processor::own().name);
        let mut setup = format!(
            r#"add() {{ mkdir -p "${{1%/*}}"; printf '#!/bin/sh\n%s\n' "$2" >"$1"; chmod +x "$1"; }}
            add tools/uname '[ $1 = -m ] && echo other || echo n1'
            PATH=$PWD/tools:.:$PWD/first:$PWD/second:/usr/bin:/bin p="$PWD/my {own}/whyhang" s=0.0.0
            mkdir first "${{p%/*}}"; cp /bin/echo "$p"; cp /bin/echo first/whyhang; set -- agent
            "#
        );
        for (path, release) in installed {
            setup += &format!(
                "add './{path}' '[ $1 = agent ] && echo {path} || echo whyhang {release}'\n"
            );
        }
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(setup + &script()).current_dir(&folder);
        let output = shell.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        match missing_build(&stderr) {
            Some(missing) => Err(missing),
            None => Ok(stdout.trim().to_owned() + &stderr),
        }
    }

    #[test]
    fn the_first_build_of_this_release_for_the_host_is_started() {
        let own = format!("my {}/whyhang", Processor::own().name);
        let places = [
            "my other/whyhang",
            &format!("{own}-other"),
            &own,
            "second/whyhang",
        ];
        for first in 0..places.len() {
            let release = |at| if at < first { "0.0.1" } else { RELEASE };
            let installed = places
                .iter()
                .enumerate()
                .map(|(at, &path)| (path, release(at)));
            assert_eq!(start(&Vec::from_iter(installed)).unwrap(), places[first]);
        }
    }

    #[test]
    fn a_host_without_one_says_what_it_has() {
        let missing = |found: Option<&str>| MissingBuild {
            host: "n1".into(),
            processor: "other".into(),
            release: RELEASE.into(),
            found: found.map(Into::into),
        };
        // The working folder is no place to look in, even if it is on the PATH.
        assert_eq!(start(&[("whyhang", RELEASE)]), Err(missing(None)));
        let older = start(&[("second/whyhang", "0.0.1")]);
        assert_eq!(older, Err(missing(Some("0.0.1"))));
    }
}
