//! A server for the PMI protocols, by which MPICH's ranks find each other. It stands in for a
//! launcher, so that a calibration job needs no scheduler and listens at no address.
//!
//! A command that it does not serve closes the socket, which fails the rank at once.

mod store;
mod version1;
mod version2;

use std::io::{self, BufReader, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use self::store::Store;

/// Of all that one rank sends.
const MAX_BYTES: u64 = 16 << 20;

pub struct PmiServer(Arc<Store>);

impl PmiServer {
    /// The ranks are told that they are dealt to `nodes` nodes in turn.
    pub fn new(size: usize, nodes: usize) -> Self {
        Self(Arc::new(Store::new(size, nodes)))
    }

    /// Gives the end for the rank's `PMI_FD`.
    pub fn connect(&self, rank: usize) -> io::Result<UnixStream> {
        let (store, (ours, theirs)) = (Arc::clone(&self.0), UnixStream::pair()?);
        thread::Builder::new().spawn(move || {
            let mut input = BufReader::new((&ours).take(MAX_BYTES));
            match version1::serve(&store, &mut input, &ours)? {
                version1::End::Upgraded => version2::serve(&store, rank, input, &ours),
                version1::End::Closed => Ok(()),
            }
        })?;
        Ok(theirs)
    }
}
