"""Sleeps on one side of a condition with variables of every kind: on the other with `odd`."""
# ruff: noqa: SIM102

import argparse
import collections
import os
import sys
import time

try:
    import numpy as np
except ImportError:
    np = None

LIMIT = 2**63 + 1
Grid = collections.namedtuple("Grid", "nx ny")


class Solver:
    sweeps = 4

    def __init__(self):
        self.residual = 0.25
        self.cells = [1, 2, 3]

    @property
    def computed(self):
        return 1


class Slotted:
    __slots__ = ("count",)


def ready():
    os.write(1, f"ready 0 {os.getpid()}\n".encode())


def usual():
    ready()
    time.sleep(1000)


def odd():
    ready()
    time.sleep(1000)


def outer(captured):
    def decide(shared, is_odd):
        solver, changed, slotted, grid = Solver(), Solver(), Slotted(), Grid(8, 9)
        vars(changed)["residual"] = -1.5
        slotted.count = -(2**40)
        opts, table, text, nothing = argparse.Namespace(tol=1e-6), {"key": 7}, "größe", None
        field = np and np.arange(12, dtype="i2").reshape(4, 3)[:, 1]
        single, flag = np and np.float32(0.5), np and np.zeros(1, bool)
        gone = lambda: shared
        del gone
        for step in range(3, 9):
            # Only six variables are kept of each condition. All but the last are true.
            if step and (
                solver.residual < opts.tol
                or len(solver.cells)
                or solver.sweeps + solver.computed + solver.cells[-1]
            ):
                if slotted.count + grid.ny + table["key"] + len(text) + shared or nothing is None:
                    if LIMIT or sys.maxunicode + len(field) + single + flag + gone:  # noqa: F821
                        if is_odd and (captured or changed.residual + field[2]):
                            odd()
            usual()

    decide(5, "odd" in sys.argv)


outer(6)
