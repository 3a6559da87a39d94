"""Two ranks of mpi4py that look hung, in the way that the argument names, and are not."""

import os
import sys
import threading
import time

from mpi4py import MPI

world = MPI.COMM_WORLD


def late_thread():
    """Both main threads receive, and only a timer's thread will send."""
    if world.rank == 0:
        threading.Timer(3, lambda: world.send("late", dest=1)).start()
        world.recv(source=1)
    else:
        world.send(world.recv(source=0), dest=0)


def loop():
    """Rank 1 is all but always in one and the same call."""
    os.write(1, f"ready {world.rank} {os.getpid()}\n".encode())
    for _ in range(10**9):
        if world.rank == 0:
            time.sleep(0.01)
        world.Barrier()


globals()[sys.argv[1]]()
