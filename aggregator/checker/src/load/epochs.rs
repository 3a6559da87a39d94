//! The epochs of one-sided communication, and the types at the two ends of an access.

use std::collections::BTreeMap;

use whyhang_model::check::{Epoch, FaultKind};
use whyhang_model::gap::CheckReason;
use whyhang_trace::{self as trace, Data, EpochCall, ObjectId, RequestId, UNKNOWN};

use super::{Loader, Step};
use crate::job::SiteId;
use crate::results::Class;
use crate::signatures::{Agreement, Rule};

/// Each with the call that opened it.
#[derive(Default)]
struct Window {
    locks: BTreeMap<i32, SiteId>,
    lock_all: Option<SiteId>,
    access: Option<SiteId>,
    exposure: Option<SiteId>,
    /// The last fence has allowed accesses.
    is_fenced: bool,
    /// The first access since then that is in no other epoch.
    unfenced: Option<SiteId>,
}

#[derive(Default)]
pub struct Epochs {
    windows: BTreeMap<ObjectId, Window>,
    /// A call on some window has failed, so nobody knows which epochs are open.
    pub is_lost: bool,
}

impl Loader<'_> {
    fn window(&mut self, window: ObjectId) -> &mut Window {
        self.objects.note_use(window);
        self.epochs.windows.entry(window).or_default()
    }

    pub(super) fn fence(&mut self, window: ObjectId, allows_accesses: bool) {
        let window = self.window(window);
        (window.is_fenced, window.unfenced) = (allows_accesses, None);
    }

    pub(super) fn epoch(&mut self, site: SiteId, window: ObjectId, call: EpochCall) {
        let window = self.window(window);
        match call {
            EpochCall::Lock { target, .. } if target >= 0 => _ = window.locks.insert(target, site),
            EpochCall::Lock { .. } => {}
            EpochCall::Unlock { target } => _ = window.locks.remove(&target),
            EpochCall::LockAll => window.lock_all = Some(site),
            EpochCall::UnlockAll => window.lock_all = None,
            EpochCall::Post { .. } => window.exposure = Some(site),
            EpochCall::Wait { .. } => window.exposure = None,
            EpochCall::Start { .. } => window.access = Some(site),
            EpochCall::Complete => window.access = None,
        }
    }

    pub(super) fn access(
        &mut self,
        site: trace::SiteId,
        id: ObjectId,
        target: i32,
        data: [Data; 2],
        request: RequestId,
    ) -> Step {
        let (site, [at_origin, at_target]) = (self.call(site)?, data.map(|data| self.data(data)));
        let nothing = self.post([]);
        self.add_request(request, site, nothing);
        if target < 0 {
            return Ok(());
        }
        let window = self.window(id);
        if window.lock_all.or(window.access).is_none() && !window.locks.contains_key(&target) {
            match window.is_fenced {
                true => _ = window.unfenced.get_or_insert(site),
                false => self.report_epoch(id, Epoch::Unopened, &[site]),
            }
        }
        let data = match &*self.job.sites[site].call {
            "MPI_Put" | "MPI_Rput" | "MPI_Accumulate" | "MPI_Raccumulate" => [at_origin, at_target],
            "MPI_Get" | "MPI_Rget" => [at_target, at_origin],
            _ => return Ok(()),
        };
        match self.job.signatures.compare(data[0], data[1], Rule::Prefix) {
            Agreement::Agrees => {}
            Agreement::Unknown => self.gap(CheckReason::UnknownDatatype),
            found => {
                let kind = FaultKind::TypeMismatch(self.job.signatures.mismatch(data, found));
                self.report(Class::Types, &[self.end(site); 2], Some(id), kind);
            }
        }
        Ok(())
    }

    fn report_epoch(&mut self, window: ObjectId, epoch: Epoch, sites: &[SiteId]) {
        if window != UNKNOWN && !self.epochs.is_lost {
            let ends = Vec::from_iter(sites.iter().map(|&site| self.end(site)));
            self.report(
                Class::Epoch,
                &ends,
                Some(window),
                FaultKind::OpenEpoch(epoch),
            );
        }
    }

    /// `closing` frees the window or ends MPI.
    pub(super) fn report_epochs(&mut self, id: ObjectId, closing: SiteId) {
        let Some(window) = self.epochs.windows.remove(&id) else {
            return;
        };
        let locks = window.locks.into_values().chain(window.lock_all);
        let open = (locks.map(|site| (Epoch::Lock, site)))
            .chain(window.access.map(|site| (Epoch::Access, site)))
            .chain(window.exposure.map(|site| (Epoch::Exposure, site)))
            .chain(window.unfenced.map(|site| (Epoch::Fence, site)));
        for (epoch, site) in open {
            self.report_epoch(id, epoch, &[site, closing]);
        }
    }

    pub(super) fn report_all_epochs(&mut self, finalize: SiteId) {
        while let Some(&window) = self.epochs.windows.keys().next() {
            self.report_epochs(window, finalize);
        }
    }
}
