"""Hangs in mpi4py's pickling collectives. The argument names the one that rank 1 skips."""

import sys
import threading

from mpi4py import MPI
from mpi4py.util import pkl5

world = MPI.COMM_WORLD


def skip(communicator, method):
    collective = getattr(communicator, method)
    for step in range(3):
        if world.rank == 1 and step == 2:
            break
        collective([step] * world.size)
    world.Barrier()  # goes ahead


def keep_gil():
    """A first reduction duplicates its communicator without releasing the GIL. Rank 1 does that
    before it has joined the constructor that rank 0 is in, which Open MPI must finish first."""
    side = world.Dup()

    def tally():
        side.allreduce(1)  # keeps the GIL

    # A thread that has the GIL now runs until it releases it.
    sys.setswitchinterval(1000)
    helper = threading.Thread(target=tally) if world.rank == 1 else threading.Timer(1, tally)
    helper.start()
    world.Dup()


if sys.argv[1] == "keep_gil":
    keep_gil()
elif sys.argv[1].startswith("pkl5."):
    skip(pkl5.Intracomm(world), sys.argv[1].removeprefix("pkl5."))
else:
    skip(world, sys.argv[1])
