//! The names that the runtime gives to code objects.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Uri {
    /// None for the memory of the process that loaded it.
    pub file: Option<PathBuf>,
    pub offset: u64,
    /// None for the rest of the file.
    pub size: Option<u64>,
}

impl Uri {
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://")?;
        let (place, parameters) = rest.split_once(['#', '?']).unwrap_or((rest, ""));
        let file = match scheme {
            "file" => Some(decode(place)?),
            "memory" => None,
            _ => return None,
        };
        let (mut offset, mut size) = (0, None);
        for parameter in parameters.split('&') {
            match parameter.split_once('=') {
                Some(("offset", value)) => offset = number(value)?,
                Some(("size", value)) => size = Some(number(value)?),
                _ => {}
            }
        }
        Some(Self { file, offset, size })
    }
}

fn decode(text: &str) -> Option<PathBuf> {
    let mut parts = text.split('%');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.as_bytes());
    }
    Some(OsString::from_vec(bytes).into())
}

/// As C writes them.
fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None if text.starts_with('0') => u64::from_str_radix(text, 8).ok(),
        None => text.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_spellings_are_read_and_broken_ones_refused() {
        let parts = |text| Uri::parse(text).map(|uri| (uri.file, uri.offset, uri.size));
        let file = Some(PathBuf::from("/a b/c#"));
        assert_eq!(parts("file:///a%20b/c%23"), Some((file.clone(), 0, None)));
        assert_eq!(
            parts("file:///a%20b/c%23?offset=0x10&size=20"),
            Some((file, 16, Some(20)))
        );
        assert_eq!(
            parts("memory://7#offset=010&size=0"),
            Some((None, 8, Some(0)))
        );
        for broken in [
            "",
            "file:///a%2",
            "file:///%éa",
            "file:///a#size=x",
            "ftp://a",
        ] {
            assert_eq!(parts(broken), None, "{broken}");
        }
    }
}
