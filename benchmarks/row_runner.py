"""Runs benchmark rows in parallel processes, but times only one at a time.

A row sets up, and perhaps compiles, beside the others. While it is timed they are suspended.
"""

import multiprocessing
import os
import signal
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import wait

REQUEST_EXCLUSIVE = "exclusive"


def run_rows(rows, process_count, timeout, start_method):
    """Yield (name, result) as each row ends. A failure's result is {"error": message}.

    Args:
        rows: {name: function}, in order of priority. A function returns a dict. Its argument is a
            callable that blocks until every other row is suspended.
        process_count: the limit on concurrent rows.
        timeout: seconds from a row's start until it is killed.
    """
    context, pending = multiprocessing.get_context(start_method), list(rows.items())
    running = {}  # connection -> (name, process, deadline)
    exclusive = None
    try:
        while pending or running:
            while pending and len(running) < process_count and exclusive is None:
                name, function = pending.pop(0)
                connection, child_connection = context.Pipe()
                process = context.Process(target=_run_row, args=(function, child_connection))
                process.start()
                child_connection.close()
                running[connection] = (name, process, time.monotonic() + timeout)
            candidates = [exclusive] if exclusive else list(running)
            earliest = min(candidates, key=lambda connection: running[connection][2])
            ready = wait(candidates, max(0, running[earliest][2] - time.monotonic()))
            connection = next((c for c in candidates if c in ready), earliest)
            name, process, _ = running[connection]
            try:
                message = connection.recv() if ready else {"error": f"timeout after {timeout} s"}
            except (EOFError, OSError):
                message = {"error": "the process exited without a result"}
            others = [entry[1] for other, entry in running.items() if other is not connection]
            if message == REQUEST_EXCLUSIVE:
                exclusive = connection
                _send_signal(others, signal.SIGSTOP)
                connection.send(True)
                continue
            _kill_process(process)
            del running[connection]
            exclusive = None
            _send_signal(others, signal.SIGCONT)
            yield name, message
    finally:
        for _, process, _ in running.values():
            _kill_process(process)


def _run_row(function, connection):
    os.setsid()  # a process group, so that signals also reach loader and compiler workers

    def acquire_exclusive():
        connection.send(REQUEST_EXCLUSIVE)
        connection.recv()

    try:
        connection.send(function(acquire_exclusive))
    except Exception as error:
        traceback.print_exc()
        summary = str(error).strip().partition("\n")[0][:100]
        connection.send({"error": f"{type(error).__name__}: {summary}"})


def _send_signal(processes, signal_number):
    for process in processes:
        with suppress(ProcessLookupError):  # the row has exited, or has no group yet
            os.killpg(process.pid, signal_number)


def _kill_process(process):
    _send_signal([process], signal.SIGKILL)
    process.kill()
    process.join()
