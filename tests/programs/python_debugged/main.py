"""What the debugger stops in, on any release. It starts MPI as mpi4py does, holding the GIL."""

import atexit
import ctypes
import importlib
import os
import threading

ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
mpi = ctypes.PyDLL(None)
atexit.register(mpi.MPI_Finalize)
mpi.MPI_Init(None, None)
rank = int(os.environ["OMPI_COMM_WORLD_RANK"])  # first line


def main():
    import model

    grid = model.Grid(3)
    total = 0
    for round in range(4):  # loop
        total += grid.step(round)  # calls step
        total += 1  # after step
    squares = [n * n for n in range(5)]  # comprehension
    total += sum(  # long statement
        n for n in model.count_down(len(squares))
    )
    total += model.factorial(4)  # calls factorial
    worker = threading.Thread(target=model.work, args=(total,))  # makes the thread
    worker.start()
    worker.join()
    total += importlib.import_module("la" + "te").twice(rank)
    turns = iter(range(3))
    try:
        while True:
            next(turns)  # only statement of its loop
    except StopIteration:
        os.write(1, f"result {rank} {total}\n".encode())
    model.fail(total)  # calls fail


main()
