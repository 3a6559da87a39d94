"""Frames of particles in one HDF5 file. The argument names a fault."""

import sys

import h5py
import numpy
from mpi4py import MPI

fault = sys.argv[-1]
world = MPI.COMM_WORLD
with h5py.File("frames.h5", "w", driver="mpio", comm=world) as file:
    for frame in range(6):
        mine = numpy.arange(0 if fault == "empty" and world.rank == 1 and frame == 3 else 4)
        data = file.create_dataset(f"frame{frame}", (world.size, 4), dtype="i8")
        if len(mine) > 0:  # empty
            with data.collective:
                data[world.rank] = mine
if world.rank == 0:
    print(h5py.File("frames.h5")["frame5"][:].sum())
