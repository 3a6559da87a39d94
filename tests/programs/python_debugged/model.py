"""It is imported only after the debugger has set its breakpoints."""

import functools


class Grid:
    def __init__(self, size):
        self.cells = list(range(size))

    def step(self, round, *more, scale=2):
        """The C library has a function of this name too."""
        # no code here
        own = scale * round  # step begins
        return own + len(self.cells)  # step returns


def count_down(start):
    while start:  # generator begins
        yield start
        start -= 1


@functools.cache
def factorial(n):
    rest = factorial(n - 1) if n > 1 else 1  # recurses
    return n * rest  # multiplies


def work(amount):
    return amount + 1  # in the thread


def fail(total):
    reason = "too much"
    raise ValueError(f"{reason}: {total > 0}")  # raises
