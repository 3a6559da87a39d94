"""Waits among values, and writes what Python makes of each expression in the file `expressions`."""

import array
import collections
import enum
import math
import os
import time

try:
    import numpy as np
except ImportError:
    np = None

RANK = os.environ["OMPI_COMM_WORLD_RANK"]
Point = collections.namedtuple("Point", "x y")
SETTINGS = {"name": "heat", "steps": 40, 3: [1.5, None], (1, 2): True}


class Cell:
    kind = "plain"

    def __init__(self):
        self.depth = 7
        self.place = Point(1, -2.5)

    @property
    def area(self):
        os._exit(9)


class Slotted:
    __slots__ = ("unset", "value")

    def __init__(self):
        self.value = 4


def shown(value):
    """Python's own text, but for NumPy's types."""
    if np and isinstance(value, np.ndarray):
        return f"array({value.tolist()})"
    return repr(value.item() if np and isinstance(value, np.generic) else value)


def wait(count, *rest, text="wörld's ✓\n", **options):
    numbers, nested = [3, -1, 4, 1, -5], [[1, 2], (3,), {"a": ()}]
    cell, slotted, real, large = Cell(), Slotted(), 0.1 + 0.2, -(2**100)
    others = [2 - 1.5j, b"a\0\xff", {5, 3}, range(1, 9, 2), collections.deque(range(70), 3)]
    shrunk, buffer = dict.fromkeys(range(6), 0), array.array("d", [1, 2.5])
    del shrunk[0], shrunk[3]
    ordered, colour = collections.OrderedDict(a=1, b=2, c=3), enum.Enum("Colour", "RED").RED
    ordered.move_to_end("a")
    circle = [1]
    circle.append(circle)
    if np:
        u = np.arange(12.0).reshape(3, 4) - 5
        ints, single = np.array([7, -7, 9], np.int32), np.float32(0.5)
        small, thirds = np.array([200, 3, 90], np.uint8), np.full(3, 1 / 3, np.float32)
        field = np.ones((300, 200), order="F")
        field[17, 15] = math.nan
    closure = lambda: count
    with open("expressions") as lines, open(f"expected.{RANK}", "w") as answers:
        for line in lines:
            if np or not line.startswith("np:"):
                print(shown(eval(line.removeprefix("np:"), globals(), locals())), file=answers)
    os.write(1, f"ready {RANK} {os.getpid()}\n".encode())
    time.sleep(1000)
    return closure


wait(5, "more", flag=True)
