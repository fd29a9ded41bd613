"""The two Rényi entropy kernels in float64, against PyTorch."""

import pytest

from fastnn._cli.bench import workloads

from . import NATIVE


@pytest.mark.parametrize("shape", [(8, 20), (200, 20), (8, 50), (8, 100)], ids=str)
def test_renyi_entropy_matrix(race, shape):
    workload = workloads.renyi_entropy_matrix(workloads.Request(shape, NATIVE))
    work = f"`renyi_entropy_matrix`, {workload.description}"
    race(work, workload.ours, workload.peers["torch"](), rows=workload.rows, target=2)


@pytest.mark.parametrize("shape", [(20_000, 8), (5000, 200), (2000, 1000)], ids=str)
def test_renyi_entropy_of_sample(race, shape):
    workload = workloads.renyi_entropy(workloads.Request(shape, NATIVE))
    work = f"`renyi_entropy`, {workload.description}"
    race(work, workload.ours, workload.peers["torch"](), rows=workload.rows, target=2)
