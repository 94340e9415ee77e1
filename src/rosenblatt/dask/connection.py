"""Connect to a Dask cluster, and check that it has the same version of this package."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from distributed import Client, KilledWorker, LocalCluster

from rosenblatt.core.runtime.threads import resolve_thread_count
from rosenblatt.errors import InputError

_LOOPBACK_HOST = "127.0.0.1"
_CONNECT_TIMEOUT_SECONDS = 15
_WORKER_TIMEOUT_SECONDS = 300


@contextmanager
def connect_to_cluster(address: str) -> Iterator[Client]:
    """Yield a client of the scheduler at `address`. The address "local" starts a cluster with one worker per core."""
    try:
        with _open_client(address) as client:
            yield client
    except KilledWorker:
        raise InputError(
            "Workers were killed repeatedly, most likely because they ran out of memory. "
            "Split the data into more files."
        ) from None


@contextmanager
def _open_client(address: str) -> Iterator[Client]:
    if address == "local":
        with _start_local_cluster() as cluster, Client(cluster) as client:
            yield client
    else:
        with Client(address, timeout=_CONNECT_TIMEOUT_SECONDS) as client:
            yield client


def _start_local_cluster() -> LocalCluster:
    # Dask serves HTTP even without a dashboard, and by default on every network interface.
    return LocalCluster(
        n_workers=resolve_thread_count(None),
        threads_per_worker=1,
        host=_LOOPBACK_HOST,
        dashboard_address=None,
        worker_dashboard_address=f"{_LOOPBACK_HOST}:0",
        scheduler_kwargs={"dashboard_address": f"{_LOOPBACK_HOST}:0"},
        silence_logs=logging.CRITICAL,
    )


def check_cluster(client: Client, on_note: Callable[[str], None]) -> None:
    """Raise `InputError` unless the scheduler and every worker have the client's version of this package.

    A process without the package cannot deserialise a task, and the client would wait indefinitely.
    """

    def get_version() -> str:
        # A local function is pickled by value, so the remote process can run it without this package.
        import importlib.metadata
        import importlib.util

        if not importlib.util.find_spec("rosenblatt"):
            return "no copy"
        try:
            return importlib.metadata.version("rosenblatt")
        except importlib.metadata.PackageNotFoundError:
            return "an uninstalled copy"

    client_version = get_version()
    _check_version("The scheduler", client.run_on_scheduler(get_version), client_version)
    if not client.nthreads():
        on_note("Waiting for the cluster's first worker.")
        try:
            # An adaptive cluster starts a worker only once a task is pending.
            client.submit(get_version, pure=False).result(_WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise InputError(f"No worker joined the cluster in {_WORKER_TIMEOUT_SECONDS} seconds.") from None
    for address, worker_version in client.run(get_version).items():
        _check_version(f"The worker {address}", worker_version, client_version)


def _check_version(process_name: str, version: str, client_version: str) -> None:
    if version != client_version:
        raise InputError(
            f"{process_name} has {version} of rosenblatt, but the client has {client_version}. "
            "Install the same version on each."
        )
