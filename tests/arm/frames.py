"""What `on`, `boot` and the emulated machine's `serve` say to each other."""

import struct

# START has a script, and from the machine it says that it is up. An empty INPUT ends the input.
START, INPUT, OUTPUT, ERRORS, STATUS = range(5)
HEADER = struct.Struct("<III")


def pack(command, kind, data):
    return HEADER.pack(command, kind, len(data)) + data


def read(connection):
    """Yields the command's id, the kind and the data of each frame."""
    stream = connection.makefile("rb")
    while len(header := stream.read(HEADER.size)) == HEADER.size:
        command, kind, length = HEADER.unpack(header)
        yield command, kind, stream.read(length)
