//! Answering divergences from cores that have been read once already.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use nix::unistd::geteuid;
use whyhang_debuginfo::binary::Catalog;
use whyhang_model::{Rank, Snapshot};
use whyhang_protocol::DecisionQuery;
use whyhang_target::core_file::CoreFile;
use whyhang_target::timeout;

use super::job::{COMPRESSED_AT_ONCE, OPEN_TIMEOUT};
use super::{Options, core_sample};
use crate::sampling::{self, DecisionRequest};

/// `cores` are the paths that [`read`](super::read) has put into its snapshot.
pub fn decide(
    cores: &BTreeMap<Rank, String>,
    query: &DecisionQuery,
    options: &Options,
) -> Snapshot {
    let reader = geteuid().as_raw();
    let mut owners = cores
        .values()
        .flat_map(std::fs::metadata)
        .map(|it| it.uid());
    let owner = owners.find(|&owner| owner != reader).unwrap_or(reader);
    let request = Arc::new(DecisionRequest::new(query, Some(owner)));
    let (catalog, mut answer) = (Arc::<Catalog>::default(), Snapshot::default());
    for few in Vec::from_iter(cores.clone()).chunks(COMPRESSED_AT_ONCE) {
        let (search, catalog) = (options.search.clone(), Arc::clone(&catalog));
        let request = Arc::clone(&request);
        let sample = move |(rank, path): (Rank, String)| {
            let (core, request) = (CoreFile::open(Path::new(&path)).ok()?, Arc::clone(&request));
            Some(core_sample::sample_core(rank, core, &search, &catalog, Some(request)).0)
        };
        let samplers = timeout::map(few.to_vec(), OPEN_TIMEOUT, sample).into_iter();
        answer.merge(sampling::decide(samplers.flatten().flatten().collect()));
    }
    answer
}
