"""Calls a function until the file `stop` is there, and then until it has no trace function."""

import ctypes
import os

from mpi4py import MPI

# `sys.gettrace` does not show one that is written in C. In 3.11, this is its place in a thread.
TRACE_FUNCTION = 72
ctypes.pythonapi.PyThreadState_Get.restype = ctypes.c_void_p
trace = ctypes.c_void_p.from_address(ctypes.pythonapi.PyThreadState_Get() + TRACE_FUNCTION)
rank, was_traced = MPI.COMM_WORLD.rank, bool(trace.value)


def step(round):
    return round + 1


os.write(1, f"ready {rank} {os.getpid()}\n".encode())
done = 0
while trace.value or not os.path.exists("stop"):
    done = step(done)
MPI.COMM_WORLD.Barrier()
os.write(1, f"rank {rank} is whole, and was traced: {was_traced}\n".encode())
