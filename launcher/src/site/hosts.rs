//! Lists of hosts, as people and schedulers write them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// The largest machines have some 160,000 nodes.
const MAX_HOSTS: usize = 1 << 18;
const MAX_NAME_BYTES: usize = 255;
const MAX_FILE_BYTES: u64 = 256 << 20;

pub type Hosts = BTreeSet<String>;

/// Whether no program can take it for an option, and no shell for anything but a word.
pub fn is_name(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && (name.chars()).all(|c| c.is_ascii_alphanumeric() || "-_.:@".contains(c))
}

/// Takes `n1,n2`, `n[01-16,20]`, and the lines of a host file with their slots and comments.
pub fn parse(text: &str) -> Result<Hosts> {
    let mut hosts = Hosts::new();
    for line in text.trim_start_matches('\u{feff}').lines() {
        let (line, mut depth) = (line.split('#').next().unwrap_or_default(), 0);
        let line = Vec::from_iter(line.split('=').map(str::trim)).join("=");
        let items = line.split(|c: char| {
            depth += i32::from(c == '[') - i32::from(c == ']');
            depth <= 0 && (c == ',' || c.is_whitespace())
        });
        for item in items {
            let item = match item.parse::<std::net::Ipv6Addr>() {
                Ok(_) => item,
                Err(_) => item.split(':').next().unwrap_or_default(),
            };
            // Slots are given as `slots=4`, `n1:4` or `n1 4`.
            if !item.contains('=') && !item.chars().all(|c| c.is_ascii_digit()) {
                expand(item, &mut hosts)?;
            }
        }
    }
    Ok(hosts)
}

pub fn read(path: &Path) -> Result<Hosts> {
    let mut text = String::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_string(&mut text));
    read.with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
    parse(&text)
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

/// `n1, n2 and 6 more`
pub fn short_list<'a>(hosts: impl ExactSizeIterator<Item = &'a String>) -> String {
    const SHOWN: usize = 3;
    let more = hosts.len().saturating_sub(SHOWN);
    let shown = Vec::from_iter(hosts.take(SHOWN).map(String::as_str)).join(", ");
    match more {
        0 => shown,
        _ => format!("{shown} and {more} more"),
    }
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
    fn what_is_no_name_is_refused() {
        for text in ["-oops", "a;b", "$(x)", "n[2-1]", "n[1-2", "n[0-4000000000]"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
