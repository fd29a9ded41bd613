"""The two Rényi entropy kernels in float64, against PyTorch."""

from fastnn._cli.bench import workloads

from . import NATIVE


def test_renyi_entropy_matrix(race):
    workload = workloads.renyi_entropy_matrix(workloads.Request((8, 20), NATIVE))
    work = f"`renyi_entropy_matrix`, {workload.description}"
    race(work, workload.ours, workload.peers["torch"](), rows=workload.rows, target=4)


def test_renyi_entropy_of_sample(race):
    workload = workloads.renyi_entropy(workloads.Request((20_000, 8), NATIVE))
    work = f"`renyi_entropy`, {workload.description}"
    race(work, workload.ours, workload.peers["torch"](), rows=workload.rows, target=3)
