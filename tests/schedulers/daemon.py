#!/usr/bin/python3
"""Stands in for palsd or flux-shell, by its file's name: ID HOST,HOST TASKS_PER_HOST COMMAND...

It starts this host's tasks with their variables, and serves them the PMI-1 wire protocol. The
daemons of a job exchange its keys through a folder in the shared home.
"""

import os
import socket
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path

job, hosts, per_host = sys.argv[1], sys.argv[2].split(","), int(sys.argv[3])
node, size = hosts.index(socket.gethostname()), len(hosts) * per_host
store = Path.home() / f"store-{job}"


def write_apinfo() -> str:
    """Version 5: a header of 160 bytes, which points to the tables of the ranks and the nodes."""
    ranks = b"".join(struct.pack("3i", r % per_host, 0, r // per_host) for r in range(size))
    nodes = b"".join(struct.pack("i64s", -1, host.encode()) for host in hosts)
    total, nothing = 160 + len(ranks) + len(nodes), (0, 0, 0)
    tables = (*nothing, *nothing, 12, 160, size, 68, 160 + len(ranks), len(hosts), *nothing)
    header = struct.pack("iN" + "NNi" * 5 + "3N", 5, total, *tables, *nothing)
    path = Path(f"/tmp/apinfo-{job}")
    path.write_bytes(header + ranks + nodes)
    return str(path)


def variables(rank: int) -> dict[str, str]:
    if Path(sys.argv[0]).name == "flux-shell":
        return {"FLUX_JOB_ID": job, "FLUX_TASK_RANK": str(rank), "FLUX_JOB_SIZE": str(size)}
    return {
        "PALS_APID": job,
        "PALS_RANKID": str(rank),
        "PALS_LOCAL_SIZE": str(per_host),
        "PALS_APINFO": write_apinfo(),
    }


def answer(request: dict[str, str], rank: int, barriers: int) -> str:
    match request["cmd"]:
        case "init":
            return "response_to_init pmi_version=1 pmi_subversion=1 rc=0"
        case "get_maxes":
            return "maxes kvsname_max=256 keylen_max=64 vallen_max=1024"
        case "get_appnum":
            return "appnum appnum=0"
        case "get_universe_size":
            return f"universe_size size={size}"
        case "get_my_kvsname":
            return "my_kvsname kvsname=job"
        case "put":
            (store / request["key"]).write_text(request["value"])
            return "put_result rc=0 msg=success"
        case "get" if request["key"] == "PMI_process_mapping":
            return f"get_result rc=0 msg=success value=(vector,(0,{len(hosts)},{per_host}))"
        case "get" if (store / request["key"]).exists():
            return f"get_result rc=0 msg=success value={(store / request['key']).read_text()}"
        case "get":
            return "get_result rc=-1 msg=not_found value=unknown"
        case "barrier_in":
            (store / f"barrier-{barriers}-{rank}").touch()
            while len(list(store.glob(f"barrier-{barriers}-*"))) < size:
                time.sleep(0.01)
            return "barrier_out"
        case _:
            return "finalize_ack"


def serve(link: socket.socket, rank: int) -> None:
    barriers = 0
    for line in link.makefile():
        request = dict(word.split("=", 1) for word in line.split())
        link.sendall(f"cmd={answer(request, rank, barriers)}\n".encode())
        barriers += request["cmd"] == "barrier_in"


def start(rank: int, own: dict[str, str]) -> subprocess.Popen[bytes]:
    ours, theirs = socket.socketpair()
    pmi = {"PMI_FD": str(theirs.fileno()), "PMI_RANK": str(rank), "PMI_SIZE": str(size)}
    threading.Thread(target=serve, args=(ours, rank), daemon=True).start()
    with theirs:
        environment = {**os.environ, **own, **pmi}
        return subprocess.Popen(sys.argv[4:], env=environment, pass_fds=[theirs.fileno()])


store.mkdir(exist_ok=True)
places = {rank: variables(rank) for rank in range(node * per_host, (node + 1) * per_host)}
for task in [start(rank, own) for rank, own in places.items()]:
    task.wait()
