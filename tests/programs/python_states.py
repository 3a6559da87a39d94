"""Stands still, or moves, in the way that its argument names. It needs no MPI."""

import atexit
import ctypes
import os
import sys
import threading
import time

libc = ctypes.CDLL(None)


def ready():
    os.write(1, f"ready 0 {os.getpid()}\n".encode())


class Große:
    def __init__(self, sleeping):
        self.first = next(格子(sleeping))


def 格子(sleeping):
    for _ in range(3):
        sleeping.set()
        yield time.sleep(
            1000,
        )


def stacks():
    sleeping, (reader, writer) = threading.Event(), os.pipe()

    def compare(_first, _second):
        return Große(sleeping).first

    def awaits_gil():
        os.read(reader, 1)  # wakes up too late

    def holds_gil():
        sleeping.wait()
        threading.Thread(target=awaits_gil).start()
        ready()
        with_gil = ctypes.PyDLL(None)
        with_gil.write(writer, b"x", 1)
        with_gil.pause()  # keeps the lock

    # No thread is made to give up the lock, so each gets to the call in which it is to stay.
    sys.setswitchinterval(1000)
    threading.Thread(target=holds_gil).start()
    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
    libc.qsort((ctypes.c_int * 2)(), 2, 4, callback)


def counts():
    ready()
    step = 10**6
    while True:
        step += 1
        time.sleep(0.01)


def computes():
    ready()
    sum(range(10**15))


def sleeps():
    ready()
    request = Request()
    while not request.Test():
        time.sleep(0)
        while True:
            time.sleep(0.01)


class Request:
    def Test(self):
        return False


def polls():
    ready()
    request, tries = Request(), 0
    while not request.Test():
        tries += 1
        time.sleep(0.01)


def linger_after_teardown():
    ctypes.pythonapi.Py_AtExit(libc.pause)
    ready()


def fail():
    try:
        raise KeyError("handled")
    except KeyError:
        pass
    try:
        raise ValueError("no cells\nat all")  # dies here
    finally:
        os.getpid()


def raises():
    linger_after_teardown()
    fail()


def raises_and_lingers():
    atexit.register(time.sleep, 1000)
    ready()
    fail()


def exits():
    linger_after_teardown()
    sys.exit(3)


def ends():
    linger_after_teardown()
    try:
        fail()
    except ValueError:
        # As a test runner does.
        sys.last_type, sys.last_value, sys.last_traceback = sys.exc_info()


def joins():
    threading.Thread(target=never_ends).start()
    ready()
    fail()


def never_ends():
    threading.Event().wait()  # outlives the program


def handles():
    try:
        fail()
    finally:
        ready()
        threading.Event().wait()


def hooks():
    sys.excepthook = lambda *_: (ready(), threading.Event().wait())
    fail()


def start_mpi():
    ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
    ctypes.PyDLL(None).MPI_Init(None, None)
    ctypes.pythonapi.Py_AtExit(libc.MPI_Finalize)


def raises_in_mpi():
    start_mpi()
    fail()


class Verbose(Exception):
    def __str__(self):
        open("str_was_called", "w").close()
        return "verbose"


def raises_verbosely_in_mpi():
    start_mpi()
    sys.excepthook = lambda *_: None
    raise Verbose("quiet", Verbose())


def catches_in_mpi():
    start_mpi()
    raise Verbose()


def waits_in_mpi():
    world = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL).ompi_mpi_comm_world
    ctypes.PyDLL(None).MPI_Init(None, None)
    libc.MPI_Barrier(world)


try:
    globals()[sys.argv[1]]()
except Verbose:
    if sys.argv[1] != "catches_in_mpi":
        raise
    # As a console does.
    sys.last_type, sys.last_value, sys.last_traceback = sys.exc_info()
    sys.exit(1)
