"""`python -m compilezoo.worker DEVICE SOCKET` is the fork server. It ends with its socket, however the runner died."""

import gc
import os
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from compilezoo.compat.interpreter import with_roomy_stack
from compilezoo.errors import behind_lazy_import
from compilezoo.worker.functions import FunctionLog

if __name__ == "__main__":
    gc.disable()  # imports leave next to no garbage, and searching it takes a second
    functions = FunctionLog()
    try:
        from compilezoo.worker.server import serve

        with suppress(EOFError, ConnectionError):
            with_roomy_stack(lambda: serve(sys.argv[1], Connection(int(sys.argv[2])), functions))
    except Exception as error:
        raise behind_lazy_import(error) from None  # the runner shows the last lines
    os._exit(0)  # tearing torch down takes a second and saves nothing
