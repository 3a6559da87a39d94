//! The agent host's life: answer requests on standard input until it closes.

use std::io::{self, BufReader};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, unbounded};
use whyhang_protocol::wire::{self, WireError};
use whyhang_protocol::{Event, Request};

use crate::binary::Catalog;
use crate::process::hold;
use crate::{discovery, patience, record, sample};

const HEARTBEAT: Duration = Duration::from_secs(1);

/// Runs this process as an agent host. Call it before any thread is started.
pub fn serve() -> ! {
    hold::block_stop_notices();
    // Only names the process for `ps`; it is started as /proc/self/exe.
    let _ = nix::sys::prctl::set_name(c"whyhang-agent");

    let (requests_in, requests) = unbounded();
    let (events, events_out) = unbounded();
    // Each end of the link has a thread, so that its loss is noticed in the middle of any work.
    thread::spawn(move || {
        let _: Result<(), WireError> = (|| {
            let mut link = wire::Receiver::new(BufReader::new(io::stdin()))?;
            while requests_in.send(link.receive()?).is_ok() {}
            Ok(())
        })();
        hold::exit_between_holds()
    });
    thread::spawn(move || {
        let _ = write_events(&events_out);
        hold::exit_between_holds()
    });

    // It fails only if threads cannot be made, which the work below then reports.
    let _ = rayon::ThreadPoolBuilder::new()
        .num_threads(patience::parallelism())
        .build_global();
    let catalog = Arc::new(Catalog::default());
    let send = |event| drop(events.send(event));
    for request in requests {
        match request {
            Request::Find(choice) => send(Event::Found(discovery::find(&choice, &catalog))),
            Request::Watch {
                folder,
                stall_after,
            } => record::watch(folder.as_ref(), stall_after, |alert| {
                send(Event::Alert(alert))
            }),
            Request::Sample(processes, plan) => {
                let send_part = |part| send(Event::Part(Box::new(part)));
                sample::sample(&processes, &plan, &plan.baselines, &catalog, send_part);
                send(Event::Done);
            }
        }
    }
    hold::exit_between_holds()
}

fn write_events(events: &Receiver<Event>) -> Result<(), WireError> {
    let mut link = wire::Sender::new(io::stdout())?;
    loop {
        match events.recv_timeout(HEARTBEAT) {
            Ok(event) => link.send(&event)?,
            Err(RecvTimeoutError::Timeout) => link.send(&Event::Alive)?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}
