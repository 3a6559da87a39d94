//! The requests that the program holds.

use whyhang_recorder_containers::{Array, Map, Pool};
use whyhang_trace::{ANY, PROC_NULL, RequestId, SiteId, Status};

use super::buffers::Buffer;

const MAX_REQUESTS: usize = 1 << 17;

pub struct Request {
    /// Zero in a stand-in that is idle.
    pub id: RequestId,
    handle: u64,
    /// In a stand-in, the handle that the library gave.
    pub shared: u64,
    /// Where it was last started.
    pub site: SiteId,
    pub is_persistent: bool,
    pub is_active: bool,
    /// It has been started, or the trace says that it has not.
    pub was_used: bool,
    pub is_cancelled: bool,
    /// How many calls have it. One of them may have freed its handle.
    pub calls: u32,
    /// Of a receive: as much of its status as the call has fixed.
    pub expected: Option<Status>,
    /// MPICH does not say in the status of an `MPI_Isendrecv` whose message it has taken.
    pub has_true_status: bool,
    /// What it sends, and where it receives.
    pub buffers: [Option<Buffer>; 2],
}

impl Request {
    #[inline(always)]
    pub fn new(site: SiteId, is_persistent: bool) -> Self {
        Self {
            id: 0,
            handle: 0,
            shared: 0,
            site,
            is_persistent,
            is_active: false,
            was_used: false,
            is_cancelled: false,
            calls: 0,
            expected: None,
            has_true_status: true,
            buffers: [None, None],
        }
    }

    #[inline(always)]
    pub fn needs_status(&self) -> bool {
        self.is_cancelled || (self.expected.is_some() && self.known_status().is_none())
    }

    /// Its status, if the library's is not needed for that.
    #[inline(always)]
    pub fn known_status(&self) -> Option<Status> {
        (self.expected).filter(|it| it.source == PROC_NULL || (it.source != ANY && it.tag != ANY))
    }
}

pub struct RequestTable {
    requests: Pool<Request, MAX_REQUESTS>,
    by_handle: Map,
    /// They stay in the table, since a faulty program may wait for a copy of a handle again.
    idle_stand_ins: Array<u32>,
    last_id: RequestId,
}

impl RequestTable {
    pub const EMPTY: Self = Self {
        requests: Pool::EMPTY,
        by_handle: Map::EMPTY,
        idle_stand_ins: Array::EMPTY,
        last_id: 0,
    };

    #[inline(always)]
    pub fn next_id(&mut self) -> RequestId {
        self.last_id += 1;
        self.last_id
    }

    #[inline(always)]
    pub fn index_of(&self, handle: u64) -> Option<u32> {
        self.by_handle.get(handle)
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<&Request> {
        self.requests.get(index)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, index: u32) -> Option<&mut Request> {
        self.requests.get_mut(index)
    }

    /// Another thread may have just completed a request with this handle. It has that one's index.
    #[inline(always)]
    pub fn insert(&mut self, handle: u64, request: Request) -> Option<u32> {
        let index = self.requests.insert(Request { handle, ..request })?;
        self.by_handle.insert(handle, index).map(|_| index)
    }

    #[inline(always)]
    pub fn take_idle_stand_in(&mut self) -> Option<u32> {
        self.idle_stand_ins.pop()
    }

    /// Gives the handle for the program.
    #[inline(always)]
    pub fn fill_stand_in(&mut self, index: u32, shared: u64, request: Request) -> Option<u64> {
        let place = self.requests.get_mut(index)?;
        *place = Request {
            handle: place.handle,
            shared,
            ..request
        };
        Some(place.handle)
    }

    pub fn remove_idle_stand_in(&mut self) -> Option<u64> {
        let index = self.idle_stand_ins.pop()?;
        let handle = self.requests.remove(index)?.handle;
        self.by_handle.remove(handle).map(|_| handle)
    }

    pub fn change_handle(&mut self, index: u32, handle: u64) -> Option<()> {
        let earlier = core::mem::replace(&mut self.requests.get_mut(index)?.handle, handle);
        self.forget_handle(earlier, index);
        self.by_handle.insert(handle, index).map(drop)
    }

    /// Its buffers must no longer be pending.
    #[inline(always)]
    pub fn remove(&mut self, index: u32) -> Option<()> {
        let request = self.requests.get_mut(index)?;
        if request.shared != 0 {
            (request.id, request.is_active, request.buffers) = (0, false, [None, None]);
            return self.idle_stand_ins.push(index);
        }
        let handle = self.requests.remove(index)?.handle;
        self.forget_handle(handle, index);
        Some(())
    }

    #[inline(always)]
    fn forget_handle(&mut self, handle: u64, index: u32) {
        if self.by_handle.get(handle) == Some(index) {
            self.by_handle.remove(handle);
        }
    }
}
