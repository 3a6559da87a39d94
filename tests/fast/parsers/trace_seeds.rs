//! Jobs whose traces have most kinds of events. A seed is their ranks' traces, one after the other.

#[path = "../../generated/traces.rs"]
mod traces;

use whyhang_trace::*;

use self::traces::{FLOAT, INT, Tracer, data, trace};

pub fn all() -> Vec<Vec<u8>> {
    let programs: [fn(&mut Tracer); 4] = [messages, wildcards, collectives, objects];
    let runs = programs.into_iter().map(|program| trace(4, program));
    runs.map(|run| run.0.into_iter().flat_map(|rank| rank.0).collect())
        .collect()
}

fn messages(mpi: &mut Tracer) {
    mpi.data = data(
        2,
        mpi.datatype(&[data(2, INT), data(mpi.rank as u64, FLOAT)]),
    );
    traces::halo(mpi, 1);
    traces::send_cycles(mpi, 2);
    let [left, right] = mpi.neighbours();
    let (request, site) = (
        mpi.send_as(Form::Persistent, right, 5),
        mpi.site("MPI_Start"),
    );
    mpi.push(Event::Start {
        site,
        requests: List::of(&[request]),
    });
    let from = Envelope {
        communicator: mpi.comm,
        peer: left,
        tag: ANY,
    };
    let (message, data) = (mpi.id(), mpi.data);
    mpi.call(Event::Probe(Probe {
        site,
        polls: false,
        from,
        message,
        wildcard: 0,
    }));
    mpi.call(Event::ReceiveMatched {
        site,
        message,
        data,
        request: 0,
    });
    mpi.push(Event::Cancel { site, request });
    mpi.test(request);
    mpi.push(Event::FreeRequest { site, request });
}

fn wildcards(mpi: &mut Tracer) {
    traces::farm(mpi, 4);
    if mpi.rank > 0 {
        mpi.mode = SendMode::Synchronous;
        return mpi.send(0, 3);
    }
    let requests = [mpi.irecv_any(2, 3), mpi.irecv_any(3, 3)];
    mpi.probe_any(false, 1, 3);
    mpi.recv(1, 3);
    mpi.complete(WaitMode::Any, false, &requests, &requests[1..]);
    mpi.wait(&requests[..1]);
}

fn collectives(mpi: &mut Tracer) {
    use CollectiveKind::*;

    let neighbours = mpi.neighbours();
    let (sources, destinations) = (List::of(&neighbours), List::of(&neighbours));
    mpi.push(Event::Neighbours {
        object: mpi.comm,
        sources,
        destinations,
    });
    let counts = [data(1, INT); 4];
    for kind in [NeighborAlltoallv, Alltoallv, ReduceScatter] {
        let (call, amounts) = (
            mpi.collective(kind, None),
            Amounts::PerPeer(List::of(&counts)),
        );
        mpi.make(Collective {
            sent: amounts,
            received: amounts,
            ..call
        });
    }
    mpi.bcast(mpi.rank / 3);
    let (groups, side) = ([[0, 1], [2, 3]], mpi.rank as usize / 2);
    mpi.comm = mpi.members(2, &groups[side], &groups[1 - side]);
    mpi.all(Allgather);
    mpi.bcast([ROOT, PROC_NULL, 0, 0][mpi.rank as usize]);
}

fn objects(mpi: &mut Tracer) {
    let (window, site, data) = (
        mpi.members(2, &[0, 1, 2, 3], &[]),
        mpi.site("MPI_Put"),
        mpi.data,
    );
    mpi.created(ObjectKind::Window, window, None);
    mpi.comm = window;
    mpi.all(CollectiveKind::Fence);
    mpi.call(Event::Epoch {
        site,
        window,
        call: EpochCall::LockAll,
        assertion: 0,
    });
    mpi.push(Event::Access {
        site,
        window,
        target: 0,
        at_origin: data,
        at_target: data,
        request: 0,
    });
    mpi.push(Event::BufferChanged {
        started: site,
        noticed: site,
    });
    mpi.push(Event::Failed {
        site,
        ends_call: false,
    });
    mpi.created(ObjectKind::Window, window + 1, Some(window));
}
