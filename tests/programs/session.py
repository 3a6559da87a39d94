"""Uses MPI through a session, and never calls MPI_Init."""

import array

import mpi4py

mpi4py.rc.initialize = False
from mpi4py import MPI

session = MPI.Session.Init()
group = MPI.Group.Create_from_session_pset(session, "mpi://WORLD")
ranks = MPI.Intracomm.Create_from_group(group)
total = array.array("i", [ranks.rank + 1])
ranks.Allreduce(MPI.IN_PLACE, total)
if ranks.rank == 0:
    print(total[0])
ranks.Free()
group.Free()
session.Finalize()
