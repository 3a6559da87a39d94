//! Function names as the source spells them.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::sync::{LazyLock, Mutex};

use cpp_demangle::{DemangleOptions, Symbol};
use whyhang_target::sync::lock;

/// A short mangled name can expand exponentially.
const MAX_NAME_BYTES: usize = 64 << 10;

/// Demangles `symbol`, or gives it back as it is. `fortran` allows readings that would
/// misread C, such as dropping a final underscore.
pub fn readable(symbol: &str, fortran: bool) -> String {
    static CACHE: LazyLock<Mutex<HashMap<(String, bool), String>>> = LazyLock::new(Mutex::default);
    let key = (symbol.to_owned(), fortran);
    let known = lock(&CACHE).get(&key).cloned();
    known.unwrap_or_else(|| {
        let name = demangle(symbol, fortran);
        lock(&CACHE).insert(key, name.clone());
        name
    })
}

/// Drops what the optimiser appends to its copies and parts of a function, such as `.isra.0`.
pub fn without_clone_suffix(symbol: &[u8]) -> &[u8] {
    let end = symbol.iter().skip(1).position(|&byte| byte == b'.');
    end.map_or(symbol, |end| &symbol[..=end])
}

fn demangle(symbol: &str, fortran: bool) -> String {
    if let Ok(name) = rustc_demangle::try_demangle(symbol)
        && let (full, short) = (name.to_string(), format!("{name:#}"))
        // Without a hash, this may as well be C++, whose reading is the safer one.
        && (full != short || symbol.starts_with("_R"))
    {
        return short;
    }
    let (base, suffix) = symbol.split_at(without_clone_suffix(symbol.as_bytes()).len());
    let name = cpp(base).or_else(|| fortran_name(base, fortran));
    // An OpenMP region is a function of its own, and gdb names it so too.
    let region = if suffix.contains("omp") { suffix } else { "" };
    name.unwrap_or_else(|| base.to_owned()) + region
}

fn cpp(symbol: &str) -> Option<String> {
    struct Bounded(String);
    impl Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.push_str(text);
            (self.0.len() <= MAX_NAME_BYTES)
                .then_some(())
                .ok_or(fmt::Error)
        }
    }
    // A plain name such as `f` would be read as a type.
    let parsed = Symbol::new(symbol.starts_with("_Z").then_some(symbol)?).ok()?;
    let options = DemangleOptions::new().no_params().no_return_type();
    let mut name = Bounded(String::new());
    parsed.structured_demangle(&mut name, &options).ok()?;
    Some(name.0)
}

fn fortran_name(symbol: &str, fortran: bool) -> Option<String> {
    // gfortran
    if let Some((module, name)) = symbol
        .strip_prefix("__")
        .and_then(|s| s.split_once("_MOD_"))
    {
        return Some(format!("{module}::{name}"));
    }
    // Flang puts a capital before each part: module, submodule, host and procedure.
    if let Some(tagged) = symbol.strip_prefix("_Q") {
        let parts = tagged.split(['M', 'S', 'F', 'P', 'Q']);
        let parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
        let is_plain = |part: &&str| part.starts_with(|c: char| c.is_ascii_lowercase());
        return (!parts.is_empty() && parts.iter().all(is_plain)).then(|| parts.join("::"));
    }
    // Intel's modules and internal procedures, and everyone's external ones.
    let name = symbol.strip_suffix('_').filter(|_| fortran)?;
    let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic()) && !name.ends_with('_');
    is_name.then(|| name.replacen("_mp_", "::", 1).replacen("_IP_", "::", 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_the_source() {
        for (symbol, name) in [
            (
                "_ZN4mesh4GridIdE8exchangeEi",
                "mesh::Grid<double>::exchange",
            ),
            ("_ZL4waitv.constprop.0", "wait"),
            ("_Z5solvev._omp_fn.0", "solve._omp_fn.0"),
            ("_ZN4ring4pass17h0123456789abcdefE", "ring::pass"),
            ("_RNvCs1234_4ring4pass", "ring::pass"),
            ("__halo_MOD_swap", "halo::swap"),
            ("_QMhaloPswap", "halo::swap"),
            ("_QMhaloFswapPinner", "halo::swap::inner"),
            ("halo_mp_swap_", "halo::swap"),
            ("swap_", "swap"),
            ("step.part.0", "step"),
        ] {
            assert_eq!(readable(symbol, true), name);
        }
    }

    #[test]
    fn other_names_stay_as_they_are() {
        for symbol in ["f", "count_", "a_mp_b_", "_Z", "_Z9short", "_Q", "é.", ""] {
            assert_eq!(readable(symbol, false), symbol.trim_end_matches('.'));
        }
    }
}
