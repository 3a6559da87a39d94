//! Lists of hosts, as people and schedulers write them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::net::Ipv6Addr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use whyhang_protocol::same_host;

/// The largest machines have some 160,000 nodes.
const MAX_HOSTS: usize = 1 << 18;
const MAX_NAME_BYTES: usize = 255;
const MAX_FILE_BYTES: u64 = 256 << 20;

/// None of these is a top-level domain.
const FILE_ENDINGS: [&str; 10] = [
    "txt", "text", "lst", "list", "conf", "cfg", "dat", "csv", "tsv", "out",
];
const FILE_WORDS: [&str; 7] = [
    "hostfile",
    "hostsfile",
    "machinefile",
    "nodefile",
    "rankfile",
    "hostlist",
    "nodelist",
];
const FILE_NAMES: [&str; 3] = ["hosts", "machines", "nodes"];

pub type Hosts = BTreeSet<String>;

/// Whether no program can take it for an option, and no shell for anything but a word.
pub fn is_name(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && (name.chars()).all(|c| c.is_ascii_alphanumeric() || "-_.:@".contains(c))
}

/// A list or a file, as the user gives it.
pub fn of_argument(text: &str) -> Result<Hosts> {
    let (name, path) = (text.trim(), Path::new(text.trim()));
    // PBS writes `n1/0+n2/0`.
    let is_places = name.contains('+')
        && name
            .split('+')
            .all(|place| without_processors(place) != place);
    if path.is_file() || (name.contains('/') && (path.exists() || !is_places)) {
        return read(path);
    }
    ensure!(
        !is_file_name(name),
        "there is no file {name}; check its name and folder. If it is a host, write `{name},`"
    );
    parse(text)
}

/// Whether a word is named as host files are, and as no host is likely to be.
fn is_file_name(word: &str) -> bool {
    let name = word.to_lowercase();
    let (stem, rest) = name.split_once('.').unwrap_or((&name, ""));
    let ending = name.rsplit_once('.').map(|(_, ending)| ending);
    let stem = stem.replace(['-', '_'], "");
    let has_no_domain = rest.bytes().all(|byte| byte.is_ascii_digit());
    let is_typical = |word: &str| {
        FILE_WORDS.iter().any(|known| word.contains(known)) || FILE_NAMES.contains(&word)
    };
    is_name(word)
        && (ending.is_some_and(|ending| FILE_ENDINGS.contains(&ending) || is_typical(ending))
            || (is_typical(&stem) && has_no_domain))
}

/// Takes `n1,n2`, `n[01-16,20]`, and the host and rank files of launchers and schedulers.
pub fn parse(text: &str) -> Result<Hosts> {
    let (mut hosts, mut excluded) = (Hosts::new(), Hosts::new());
    for line in without_comments(text.trim_start_matches('\u{feff}')).split(['\n', '\r']) {
        let line = Vec::from_iter(line.split('=').map(str::trim)).join("=");
        for item in naming_words(&line).into_iter().flat_map(items) {
            match item.strip_prefix('^') {
                Some(item) => add(item, &mut excluded)?,
                None => add(item, &mut hosts)?,
            }
        }
    }
    // Of several spellings, the last is the one with the fewest capitals.
    let mut distinct = BTreeMap::from_iter(hosts.into_iter().map(|host| (identity(&host), host)));
    for host in excluded {
        distinct.remove(&identity(&host));
    }
    Ok(distinct.into_values().collect())
}

pub fn read(path: &Path) -> Result<Hosts> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read the host file {}", path.display()))?;
    // Names are ASCII, so only a byte order mark matters, and other bytes may be anything.
    parse(&encoding_rs::UTF_8.decode(&bytes).0)
}

/// Letter case and a final dot do not count in a host's name.
fn identity(host: &str) -> String {
    let (user, name) = host.split_at(host.rfind('@').unwrap_or(0));
    user.to_owned() + &name.trim_end_matches('.').to_ascii_lowercase()
}

/// Open MPI has those of C too.
fn without_comments(mut text: &str) -> String {
    let mut kept = String::new();
    while let Some((before, rest)) = text.find(['#', '/']).map(|at| text.split_at(at)) {
        kept += before;
        text = if let Some(block) = rest.strip_prefix("/*") {
            kept.push('\n');
            block.split_once("*/").map_or("", |(_, after)| after)
        } else if rest.starts_with('#') || rest.starts_with("//") {
            &rest[rest.find(['\n', '\r']).unwrap_or(rest.len())..]
        } else {
            kept.push('/');
            &rest[1..]
        };
    }
    kept + text
}

/// The parts of a line that may name hosts.
fn naming_words(line: &str) -> Vec<&str> {
    let words = Vec::from_iter(line.split_whitespace().take(5));
    let is_number = |word: &str| word.parse::<u32>().is_ok();
    let is_queue_on = |queue: &str, host: &str| {
        (queue.split_once('@')).is_some_and(|(_, own)| same_host(own, host))
    };
    // Pairs of socket and core, as in `0,0:0,1`.
    let is_binding = |word: &str| {
        let is_core = |(socket, core)| is_number(socket) && is_number(core);
        (word.split(':')).all(|pair| pair.split_once(',').is_some_and(is_core))
    };
    match words[..] {
        // Open MPI's rank file: `rank 0=n1 slot=0:1`.
        [first, place, ..] if first.eq_ignore_ascii_case("rank") && place.contains('=') => {
            Vec::from_iter(place.split_once('=').map(|(_, host)| host))
        }
        // Grid Engine: the host, its slots, its queue, and its processors.
        [host, slots, queue, ref rest @ ..]
            if is_number(slots)
                && (is_queue_on(queue, host)
                    || matches!(rest, ["UNDEFINED" | "<NULL>"])
                    || matches!(rest, [cores] if is_binding(cores) || (queue.ends_with(".q") && !cores.contains(char::is_alphabetic)))) =>
        {
            vec![host]
        }
        // Torque's nodes have properties after their slots.
        [host, slots, ..] if slots.starts_with("np=") => vec![host],
        _ => vec![line],
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    list.split(move |c: char| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        depth <= 0 && (c == ',' || c.is_whitespace())
    })
}

/// `n1` of PBS's `n1/0*4`.
fn without_processors(place: &str) -> &str {
    let is_number = |c: char| c.is_ascii_digit() || "*-,".contains(c);
    match place.split_once('/') {
        Some((host, rest)) if is_name(host) && !rest.is_empty() && rest.chars().all(is_number) => {
            host
        }
        _ => place,
    }
}

/// Slots are given as `slots=4`, `n1:4`, `n1 4`, `n1*4` or `4*n1:4*n2`.
fn add(item: &str, hosts: &mut Hosts) -> Result<()> {
    let is_count = |word: &str| word.chars().all(|c| c.is_ascii_digit() || c == '-');
    ensure!(
        !item.starts_with('+'),
        "{item:.80} is relative to an allocation; give the allocation's own host file"
    );
    if item.contains('=') {
        return Ok(());
    }
    if item.parse::<Ipv6Addr>().is_ok() {
        return expand(item, hosts);
    }
    for place in item.split('+').map(without_processors) {
        for (index, part) in place.split(':').enumerate() {
            let name = match part.split_once('*') {
                Some((count, name)) if is_count(count) => name,
                Some((name, count)) if is_count(count) => name,
                _ if index > 0 => continue,
                _ => part,
            };
            if !is_count(name) {
                expand(name, hosts)?;
            }
        }
    }
    Ok(())
}

fn expand(item: &str, hosts: &mut Hosts) -> Result<()> {
    let wrong = || format!("{item:.80} is no host name; write hosts like n1,n2 or n[01-16]");
    let too_many = || format!("there are more than {MAX_HOSTS} hosts; check the ranges");
    ensure!(item.matches('[').count() <= 8, wrong());
    let Some((before, rest)) = item.split_once('[') else {
        ensure!(is_name(item), wrong());
        hosts.insert(item.to_owned());
        ensure!(hosts.len() <= MAX_HOSTS, too_many());
        return Ok(());
    };
    let (ranges, after) = rest.split_once(']').with_context(wrong)?;
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (first.trim(), last.trim());
        let numbers = first.parse::<u32>().ok().zip(last.parse::<u32>().ok());
        let (low, high) = numbers
            .filter(|(low, high)| low <= high)
            .with_context(wrong)?;
        for number in low..=high {
            expand(
                &format!("{before}{number:0width$}{after}", width = first.len()),
                hosts,
            )?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(text: &str) -> String {
        Vec::from_iter(parse(text).unwrap()).join(" ")
    }

    #[test]
    fn lists_and_files_read_alike() {
        for text in [
            "n09,n10,n12",
            " n09:4 , n10:4,n12,",
            "n[09-10, 12]",
            "\u{feff}# ours\r\nn09 slots=4\r\n\r\nn10\tslots = 4 # new\r\nn12 4\r\nn12\r\n",
        ] {
            assert_eq!(listed(text), "n09 n10 n12", "{text:?}");
        }
        assert_eq!(listed("r[1-2]n[1-2]"), "r1n1 r1n2 r2n1 r2n2");
        assert_eq!(listed("me@10.0.0.1:2 fd00::1"), "fd00::1 me@10.0.0.1");
    }

    #[test]
    fn each_launchers_and_schedulers_file_gives_its_hosts_alone() {
        for text in [
            "rank 0=n1 slot=0:1\nrank 1 = n2 slot=0-1,4-5\nRANK 2=n1 slot=1:*\n",
            "// ours\nn1 slots=2 max-slots=4 /* n3\nn4 */\nn2 # a/*b\nn5\n^n5\n",
            "n1:4 binding=user:0,1 ifhn=n1-ib\nn2:4:mlx5_0\n",
            "n1 4 all.q@n1 UNDEFINED\nn2 4 long.q@n2.example.org 0,0:0,1\nn1 1 n1.q <NULL>\n",
            "n1 4 all.q 0,0:0,1\nn2 1 short 1,3\nn2 4 all.q 0-3\nn1 1 all.q 2\n",
            "n1 np=4 gpu bigmem\nn2 np=4\n",
            "n1/0*4+n2/0-3",
            "n1 4 n2 4",
            "4*n1:4*n2",
            "n1 0,1 0 1\nn2 2-3\n",
            "n1*4\nn[1-2]*2\n",
            "n1\rn2\r",
            "N1\nn1\nn2\nN2.\n",
        ] {
            assert_eq!(listed(text), "n1 n2", "{text:?}");
        }
        assert_eq!(listed("rank 4\nn1 2 me@n2 2\nN3"), "N3 me@n2 n1 rank");
    }

    #[test]
    fn a_files_encoding_does_not_matter() {
        let text = "\u{feff}# Knoten für uns\r\nn1\r\n";
        let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in [text.as_bytes(), &utf16, b"# Knoten f\xfcr uns\nn1\n"] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(Vec::from_iter(read(file.path()).unwrap()), ["n1"]);
        }
    }

    #[test]
    fn a_missing_file_is_no_host_and_a_host_with_dots_is_no_file() {
        for name in [
            "hostfile.txt",
            "a.TXT",
            "hostfile",
            "my_hosts.lst",
            "machines",
            "nodes.4711",
            "run.hosts",
            "job/hosts",
        ] {
            let error = of_argument(name).unwrap_err().to_string();
            assert!(error.contains(&format!("file {name}")), "{error}");
        }
        for name in [
            "n1.example.org",
            "hosts.example.org",
            "n1.ib",
            "node1.cluster",
            "10.0.0.1",
        ] {
            assert_eq!(Vec::from_iter(of_argument(name).unwrap()), [name]);
        }
        assert_eq!(Vec::from_iter(of_argument("hosts,").unwrap()), ["hosts"]);
        assert_eq!(of_argument("n1/0+n2/0").unwrap().len(), 2);
    }

    #[test]
    fn what_is_no_name_is_refused() {
        for text in [
            "-oops",
            "a;b",
            "$(x)",
            "n[2-1]",
            "n[1-2",
            "rank 0=+n0 slot=0",
            "n[0-4000000000]",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
