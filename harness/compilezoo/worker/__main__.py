"""`python -m compilezoo.worker DEVICE SOCKET` is the fork server. It ends with its socket, however the runner died."""

import os
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from compilezoo.worker.functions import FunctionLog

if __name__ == "__main__":
    functions = FunctionLog()
    from compilezoo.worker.server import serve

    with suppress(EOFError, ConnectionError):
        serve(sys.argv[1], Connection(int(sys.argv[2])), functions)
    os._exit(0)  # tearing torch down takes a second and saves nothing
