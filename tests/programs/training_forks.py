"""Starts three ranks of training.py for each argument. They are forks, since imports are slow."""

import os
import runpy
import socket
import sys

import torch._dynamo
import torch.distributed.fsdp  # noqa: F401

reservations = []
for fault in sys.argv[1:]:
    # A bound port is given to nobody who asks for a free one, but rank 0 can still listen at it.
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    reservations.append(reservation)
    port = str(reservation.getsockname()[1])
    pids = []
    for rank in range(3):
        pid = os.fork()
        if pid == 0:
            os.environ.update(RANK=str(rank), WORLD_SIZE="3")
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
            sys.argv[1:] = [fault]
            runpy.run_path("training.py")
            os._exit(0)
        pids.append(str(pid))
    os.write(1, f"pids of {fault}: {','.join(pids)}\n".encode())
os.wait()
