"""Runs the tasks of a job on a Dask cluster."""

import asyncio
import logging
import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any, override

from distributed import Client, KilledWorker, SchedulerPlugin, WorkerPlugin, get_worker
from distributed.utils import silence_logging_cmgr

from noxsift.analyses.cocktails.execution.executors import JobExecutor, JobTask, iter_completed
from noxsift.analyses.cocktails.execution.job import SearchJob
from noxsift.core.errors import InputError
from noxsift.core.progress import track_progress
from noxsift.version import __version__

_CONNECT_TIMEOUT_SECONDS = 10


class DaskExecutor(JobExecutor):
    """A worker plugin sends the job once to each worker, even one that joins or restarts later."""

    is_parallel = True

    def __init__(self, job: SearchJob, address: str) -> None:
        super().__init__(job)
        try:
            client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                "scheduler_unreachable",
                t"No Dask scheduler answers at {address}: {error}. Set [[scheduler]] to the "
                t"address that it printed at startup, such as tcp://10.0.0.1:8786.",
            ) from error
        # Dask logs a traceback for a lost scheduler, which `_translate_errors` reports instead.
        self._resources.enter_context(silence_logging_cmgr(logging.CRITICAL))
        self._resources.callback(client.close)
        self._client, self._address, self._is_registered = client, address, False

    @override
    def map_unordered[Item, Output](
        self, task: JobTask[Item, Output], items: Sequence[Item]
    ) -> Iterator[tuple[int, Output]]:
        client, plugin_name = self._client, f"noxsift-{self._client.id}"
        with self._translate_errors():
            if not self._is_registered:
                with track_progress("Waiting for a worker"):
                    client.wait_for_workers(1)
                client.register_plugin(_CleanupPlugin(plugin_name, client.id), plugin_name)
                client.register_plugin(_JobPlugin(self.job.copy_for_worker()), plugin_name)
                self._is_registered = True
            pool = client.get_executor(pure=False)
            yield from iter_completed(pool, partial(_run_in_worker, plugin_name), task, items)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        address, version = self._address, __version__
        try:
            yield
        except KilledWorker as error:
            text = t"The cluster at {address} lost several workers. Give each one more memory."
            raise InputError("worker_killed", text) from error
        except ImportError as error:
            raise InputError(
                "worker_version_mismatch",
                t"The cluster at {address} cannot run this analysis: {error}. Install "
                t"noxsift[dask] {version} for the scheduler and for every worker.",
            ) from error
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, CancelledError | OSError):
                raise
            text = t"The cluster at {address} disconnected. Restart it, and repeat the analysis."
            raise InputError("scheduler_disconnected", text) from error


class _JobPlugin(WorkerPlugin):  # type: ignore[misc]
    """Holds the job on a worker. `job` stays None if the worker has another version."""

    def __init__(self, job: SearchJob) -> None:
        self.version, self.pickled_job = __version__, pickle.dumps(job)
        self.job: SearchJob | None = None

    async def setup(self, worker: Any) -> None:
        if self.version == __version__:
            job, self.pickled_job = pickle.loads(self.pickled_job), b""
            # On a thread, so that the worker keeps responding to the scheduler.
            await asyncio.to_thread(job.exposure.prepare)
            self.job = job


class _CleanupPlugin(SchedulerPlugin):  # type: ignore[misc]
    """Removes the job from the cluster when its client disconnects, even if that was killed."""

    def __init__(self, name: str, client_id: str) -> None:
        self.name, self.client_id = name, client_id

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self.client_id:
            scheduler.remove_plugin(self.name)
            if self.name in scheduler.worker_plugins:
                scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, self.name)


def _run_in_worker[Item, Output](name: str, task: JobTask[Item, Output], item: Item) -> Output:
    plugin: Any = get_worker().plugins[name]
    if plugin.job is None:
        raise ImportError(f"a worker has noxsift {__version__}")
    return task(plugin.job, item)
