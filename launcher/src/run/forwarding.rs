//! Open MPI passes on to other hosts only the variables that it is told to.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::command;

/// Version 4 refuses to start if it gets this list, and also `-x` or the inner list.
const LIST: &str = "OMPI_MCA_mca_base_env_list";
/// Version 4 keeps the `-x` of its `--tune` files here. It goes together with those of its
/// command line.
const INNER_LIST: &str = "OMPI_MCA_mca_base_env_list_internal";
const VERSION_5_LIST: &str = "PMIX_MCA_pmdl_ompi_include_envars";
const SIGNS_OF_OWN_LIST: [&str; 2] = ["mca_base_env_list", "mca_base_envar_file_prefix"];

pub type Variable = (&'static str, OsString);

pub struct Forwarding {
    /// The command and the list in the environment, which may give variables values of their own.
    given: String,
}

impl Forwarding {
    /// None if the job has a list of its own that we cannot add to.
    pub fn for_command(words: &[OsString]) -> Option<Self> {
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = env::split_paths(&path).chain(
            words
                .iter()
                .filter_map(|w| Some(Path::new(w).parent()?.into())),
        );
        let settings = folders.map(|folder| folder.join("../etc/openmpi-mca-params.conf"));
        let own = env::home_dir().map(|home| home.join(".openmpi/mca-params.conf"));
        let files = settings
            .chain(own)
            .chain(["/etc/openmpi/openmpi-mca-params.conf".into()]);
        let mut texts = (words.iter().map(|word| word.to_string_lossy().into_owned()))
            .chain(command::scripts(words))
            .chain(files.filter_map(|file| command::text(&file)));
        let given = [
            words.join(OsStr::new(" ")),
            env::var_os(LIST).unwrap_or_default(),
        ];
        let given = joined(given, " ").to_string_lossy().into_owned();
        (!texts.any(|text| has_sign(&text))).then_some(Self { given })
    }

    /// The variables that have `names` passed on.
    pub fn of(&self, names: &[&str]) -> [Variable; 2] {
        let is_free = |name: &&str| !self.given.contains(&format!("{name}="));
        let names = Vec::from_iter(names.iter().copied().filter(is_free));
        let list = |name, default: &str, joint: &str| {
            let earlier = env::var_os(name).unwrap_or(default.into());
            (name, joined([earlier, names.join(joint).into()], joint))
        };
        let delimiter = env::var(format!("{LIST}_delimiter")).unwrap_or(";".to_owned());
        let old = match env::var_os(LIST) {
            Some(_) => list(LIST, "", &delimiter),
            None => list(INNER_LIST, "", ";"),
        };
        [old, list(VERSION_5_LIST, "OMPI_*,OPAL_*", ",")]
    }
}

fn has_sign(text: &str) -> bool {
    SIGNS_OF_OWN_LIST.iter().any(|sign| text.contains(sign))
        || text
            .split_whitespace()
            .any(|word| ["-tune", "--tune"].contains(&word))
}

pub fn joined(parts: [OsString; 2], joint: &str) -> OsString {
    let parts = parts.into_iter().filter(|part| !part.is_empty());
    Vec::from_iter(parts).join(OsStr::new(joint))
}
