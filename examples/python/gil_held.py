"""Rank 0 waits in native code that keeps the GIL, so its thread cannot send what rank 1 needs."""

import ctypes
import threading
import time

from mpi4py import MPI

world = MPI.COMM_WORLD
# Like an extension that does not release the GIL around its MPI calls.
extension = ctypes.PyDLL(None)


def send_halo():
    time.sleep(0.2)
    for rank in range(1, world.size):
        world.send("halo", dest=rank)


def synchronise():
    extension.MPI_Barrier(ctypes.c_void_p(MPI._handleof(world)))  # hangs here


if world.rank == 0:
    threading.Thread(target=send_halo).start()
else:
    world.recv(source=0)
synchronise()
