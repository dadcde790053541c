"""Terminates a command promptly and cleanly on Ctrl-C, whatever its threads are doing.

Python handles a signal only between two bytecodes of the main thread, which a compiled loop or a
query can delay for minutes. A watchdog thread therefore also receives the signal. It waits for the
main thread to unwind, and after a timeout runs the cleanups and exits the process itself.
"""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from noxsift.io.atomic import run_cleanups

_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
_UNWIND_TIMEOUT, _CHILD_EXIT_TIMEOUT = 0.4, 0.4
_exit_lock = threading.Lock()


@contextmanager
def handle_interrupts() -> Iterator[None]:
    """Install the handlers. Only for the main thread of the command's own process."""
    available = [getattr(signal, name) for name in _SIGNALS if hasattr(signal, name)]
    signal_numbers = [
        signal_number
        for signal_number in available
        if signal.getsignal(signal_number) is not signal.SIG_IGN
    ]
    received: list[int] = []
    # On Windows, the wakeup descriptor must be a socket.
    listener, wakeup_socket = socket.socketpair()
    wakeup_socket.setblocking(False)

    def raise_interrupt(signal_number: int, _: object) -> None:
        if not received:
            received.append(signal_number)
            # Raised inside a compiler's callback, the exception would be printed and dropped.
            sys.unraisablehook = lambda _: None
            raise KeyboardInterrupt

    def watch_signals() -> None:
        while (signal_number := listener.recv(1)[0]) not in signal_numbers:
            pass
        # Each file deletion yields the GIL to the busy threads for this interval.
        sys.setswitchinterval(1e-4)
        time.sleep(_UNWIND_TIMEOUT)
        _exit_process(signal_number)

    threading.Thread(target=watch_signals, name="interrupt-watchdog", daemon=True).start()
    signal.set_wakeup_fd(wakeup_socket.detach())
    try:
        for signal_number in signal_numbers:
            signal.signal(signal_number, raise_interrupt)
        yield
    except KeyboardInterrupt:
        # Polars raises it from its own signal handler.
        received.append(signal.SIGINT)
    finally:
        if received:
            _exit_process(received[0])
        for signal_number in signal_numbers:
            signal.signal(signal_number, signal.SIG_DFL)


def _exit_process(signal_number: int) -> NoReturn:
    """Python's own exit would wait for the threads that are still computing."""
    _exit_lock.acquire()
    try:
        with suppress(Exception):
            _terminate_children()
        run_cleanups()
        os.write(2, b"noxsift: Stopped.\n")
    finally:
        os._exit(128 + signal_number)


def _terminate_children() -> None:
    import psutil

    children = psutil.Process().children(recursive=True)
    for send_signal in (psutil.Process.terminate, psutil.Process.kill):
        for child in children:
            with suppress(psutil.Error):
                send_signal(child)
        _, children = psutil.wait_procs(children, _CHILD_EXIT_TIMEOUT)
