"""Shows progress and the expected remaining time on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Lock

from noxsift.core.progress import ProgressCallback, ProgressEvent
from noxsift.io.atomic import register_cleanup
from noxsift.reporting.terminal import strip_control_characters

_MIN_LOG_INTERVAL_SECONDS, _MAX_LOG_INTERVAL_SECONDS = 10, 600
_LOG_INTERVAL_GROWTH = 0.25


@contextmanager
def display_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that draws bars if standard error is interactive, and else writes lines."""
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield _make_progress_logger()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

    description_column = TextColumn("{task.description}", markup=False)
    remaining_column = TextColumn("{task.fields[remaining]}")
    columns = (description_column, BarColumn(), TimeElapsedColumn(), remaining_column)
    bars = Progress(*columns, console=Console(stderr=True), transient=True)
    tasks: dict[int, TaskID] = {}
    lock = Lock()

    def update_bar(event: ProgressEvent) -> None:
        description = strip_control_characters(event.description)
        with lock:
            if not tasks:
                # The cleanup restores the cursor, also after Ctrl-C.
                cleanups.enter_context(register_cleanup(bars.stop))
                bars.start()
            if event.task_id not in tasks:
                tasks[event.task_id] = bars.add_task(description, total=event.total, remaining="")
            task, remaining = tasks[event.task_id], format_remaining(event.remaining_seconds)
            bars.update(
                task, completed=event.completed, description=description, remaining=remaining
            )
            if event.finished:
                bars.remove_task(tasks.pop(event.task_id))
            if not tasks:
                cleanups.close()

    with ExitStack() as cleanups:
        yield update_bar


def format_remaining(seconds: float | None) -> str:
    """Describe an expected remaining time, if it is known.

    >>> format_remaining(42.3), format_remaining(600), format_remaining(30_000)
    ('about 42 s remaining', 'about 10 min remaining', 'about 8.3 h remaining')
    """
    if seconds is None:
        return ""
    if seconds < 100:
        return f"about {max(seconds, 1):.0f} s remaining"
    duration = f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
    return f"about {duration} remaining"


def _make_progress_logger() -> ProgressCallback:
    """Return a callback that writes a line for each long task, at growing intervals."""
    starts: dict[int, float] = {}
    deadlines: dict[int, float] = {}

    def log_progress(event: ProgressEvent) -> None:
        now = time.monotonic()
        elapsed = now - starts.setdefault(event.task_id, now)
        is_due = elapsed >= deadlines.get(event.task_id, _MIN_LOG_INTERVAL_SECONDS)
        if is_due and event.total and event.remaining_seconds and not event.finished:
            interval = max(elapsed * _LOG_INTERVAL_GROWTH, _MIN_LOG_INTERVAL_SECONDS)
            deadlines[event.task_id] = elapsed + min(interval, _MAX_LOG_INTERVAL_SECONDS)
            proportion, remaining = event.completed / event.total, event.remaining_seconds
            line = f"{event.description}: {proportion:.0%}, {format_remaining(remaining)}"
            # A closed or full log must not end the analysis.
            with suppress(OSError):
                print(strip_control_characters(line), file=sys.stderr, flush=True)

    return log_progress
