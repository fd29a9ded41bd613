"""These tests start a Dask cluster, so they run only when named: `pytest tests/distributed`."""

from pathlib import Path

import pytest


def pytest_ignore_collect(config):
    named = (Path(config.invocation_params.dir, arg.partition("::")[0]) for arg in config.args)
    return not any(path.resolve().is_relative_to(Path(__file__).parent) for path in named) or None


@pytest.fixture(scope="session")
def _cluster(tmp_path_factory):
    import dask
    from distributed import Client, LocalCluster

    settings = {
        "temporary-directory": str(tmp_path_factory.mktemp("dask")),
        # Dask drops spare copies of data every two seconds, which a short fit would not feel.
        "distributed.scheduler.active-memory-manager.interval": "20ms",
        # On a busy machine a killed worker may take over the usual 15 s to come back.
        "distributed.deploy.lost-worker-timeout": "120s",
    }
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def client(_cluster):
    """A client of two worker processes on loopback."""
    _cluster.wait_for_workers(2, timeout=60)
    return _cluster
