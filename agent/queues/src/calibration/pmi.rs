//! A server for the PMI-1 protocol, by which MPICH's ranks find each other. It stands in for a
//! launcher, so that a calibration job needs no scheduler and listens at no address.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use whyhang_target::sync::lock;

/// Of all that one rank sends.
const MAX_BYTES: u64 = 16 << 20;

pub struct PmiServer {
    size: usize,
    store: Mutex<HashMap<String, String>>,
    barrier: Barrier,
}

impl PmiServer {
    /// The ranks are told that they are dealt to `nodes` nodes in turn.
    pub fn new(size: usize, nodes: usize) -> Arc<Self> {
        let per_node = if nodes == 1 { size } else { 1 };
        let mapping = format!("(vector,(0,{nodes},{per_node}))");
        Arc::new(Self {
            size,
            store: Mutex::new([("PMI_process_mapping".into(), mapping)].into()),
            barrier: Barrier::new(size),
        })
    }

    /// Gives the end for one rank's `PMI_FD`.
    pub fn connect(self: &Arc<Self>) -> io::Result<UnixStream> {
        let (server, (ours, theirs)) = (Arc::clone(self), UnixStream::pair()?);
        thread::Builder::new().spawn(move || server.serve(&ours))?;
        Ok(theirs)
    }

    fn serve(&self, mut socket: &UnixStream) -> io::Result<()> {
        for line in BufReader::new(socket.take(MAX_BYTES)).lines() {
            let line = line?;
            let fields = line.split(' ').filter_map(|field| field.split_once('='));
            let Some(answer) = self.answer(&fields.collect()) else {
                break;
            };
            socket.write_all(format!("cmd={answer}\n").as_bytes())?;
        }
        Ok(())
    }

    /// None for a command that we do not serve. Closing the socket then fails the rank at once.
    fn answer(&self, fields: &HashMap<&str, &str>) -> Option<String> {
        let field = |name| fields.get(name).copied();
        Some(match field("cmd")? {
            "init" => "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into(),
            "get_maxes" => "maxes kvsname_max=256 keylen_max=64 vallen_max=1024 rc=0".into(),
            "get_appnum" => "appnum appnum=0 rc=0".into(),
            "get_universe_size" => format!("universe_size size={} rc=0", self.size),
            // MPICH names shared memory after it, so no two jobs may have the same.
            "get_my_kvsname" => {
                let (pid, job) = (std::process::id(), std::ptr::from_ref(self).addr());
                format!("my_kvsname kvsname=whyhang_{pid}_{job:x} rc=0")
            }
            "put" => {
                lock(&self.store).insert(field("key")?.into(), field("value")?.into());
                "put_result rc=0 msg=success".into()
            }
            "get" => match lock(&self.store).get(field("key")?) {
                Some(value) => format!("get_result rc=0 msg=success value={value}"),
                None => "get_result rc=-1 msg=not_found value=unknown".into(),
            },
            "barrier_in" => {
                self.barrier.wait();
                "barrier_out rc=0".into()
            }
            _ => return None,
        })
    }
}
