"""Running jobs: plan their rows on the card, queue their steps, and bring back their losses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np

from fastnn._kernels.contract import Job
from fastnn._kernels.cuda import arrays, records
from fastnn._kernels.cuda.kernels import replay
from fastnn._kernels.cuda.machine import CudaMachine, run_resident
from fastnn._kernels.cuda.records import WORD
from fastnn._kernels.cuda.schedule import BLOCK

PLAN_BYTES = 2**28  # for the rows and partial losses of all the steps that are planned at once


def run_jobs(jobs: Sequence[Job]) -> None:
    """Resident machines of one dtype share a launch. The others take the card in turn."""
    groups: dict[object, list[Job]] = {}
    for job in jobs:
        machine = _machine(job)
        groups.setdefault(machine.dtype if machine.layout.is_resident else machine, []).append(job)
    for group in groups.values():
        room = min(PLAN_BYTES, _machine(group[0]).device.free_bytes() // 4)
        while group := [job for job in group if len(job.rates)]:
            counts = [_steps_at_once(job, room // len(group)) for job in group]
            _Round([job.part(0, n) for job, n in zip(group, counts, strict=True)]).run()
            group = [job.part(n, None) for job, n in zip(group, counts, strict=True)]


def _machine(job: Job) -> CudaMachine:
    return cast(CudaMachine, job.machine)


def _first_batch(job: Job) -> int:
    return (job.start - job.batches.first_step) % job.batches.per_epoch


def _steps_at_once(job: Job, room: int) -> int:
    machine = _machine(job)
    count = max(room // (WORD * (machine.batch_rows + machine.layout.n_losses + 2)), 1)
    if staged := [*machine.drains, *(table for table, _ in machine.streams)]:
        count = min(count, job.batches.per_epoch - _first_batch(job), *(t.n_steps for t in staged))
    return min(count, len(job.rates))


class _Round:
    """Jobs of one dtype that are planned together, with one allocation and a few transfers."""

    def __init__(self, jobs: list[Job]) -> None:
        self.jobs, self.machines = jobs, [*map(_machine, jobs)]
        self.device, self.dtype = self.machines[0].device, self.machines[0].dtype
        subsets = [np.arange(0) if job.batches.rows is None else job.batches.rows for job in jobs]
        steps = np.array([len(job.rates) for job in jobs])
        # The arrays that a job's record points into, in its order, and each job's share of them.
        shares = (
            (np.array([*map(len, subsets)]), np.int64),
            (steps, self.dtype),
            (steps * [machine.batch_rows for machine in self.machines], np.int64),
            (steps * [machine.layout.n_losses for machine in self.machines], self.dtype),
            (steps, np.float64),
        )
        self.records, *parts = arrays.carve(
            self.device,
            ((len(jobs), records.n_words(records.DeviceJobRecord)), np.int64),
            *(((int(sizes.sum()),), dtype) for sizes, dtype in shares),
        )
        self.addresses = np.transpose(
            [
                part.address + part.dtype.itemsize * (np.cumsum(sizes) - sizes)
                for part, (sizes, _) in zip(parts, shares, strict=True)
            ]
        )
        all_subsets, rates, _, partial_losses, self.losses = parts
        image = b"".join(map(self._describe, jobs, self.addresses.tolist()))
        self.device.upload(np.frombuffer(image, np.uint8), self.records.address)
        self.device.upload(np.concatenate(subsets, dtype=np.int64), all_subsets.address)
        with np.errstate(over="ignore"):
            all_rates = np.concatenate([job.rates for job in jobs], dtype=self.dtype)
        self.device.upload(all_rates, rates.address)
        self.device.zero(partial_losses.address, partial_losses.size * self.dtype.itemsize)

    def _describe(self, job: Job, addresses: list[int]) -> bytes:
        batches, machine, (subset, *others) = job.batches, _machine(job), addresses
        seed = int(np.uint64(batches.seed).view(np.int64))
        fields = (
            *(0, len(job.rates), job.start, _first_batch(job), seed, bool(batches.shuffle)),
            *(batches.n_rows, batches.per_epoch, *divmod(batches.n_rows, batches.per_epoch)),
            *(machine.batch_rows, machine.layout.n_losses, machine.memory.address),
            *(0 if batches.rows is None else subset, *others),
        )
        return records.pack(records.DeviceJobRecord._make(fields), self.dtype)

    def run(self) -> None:
        cells = max(len(job.rates) * _machine(job).batch_rows for job in self.jobs)
        blocks = self._per_job(-(-cells // BLOCK))
        self.device.launch(replay.PLAN.on(blocks * len(self.jobs), self.records.address, blocks))
        for job, (_, _, indices, *_) in zip(self.jobs, self.addresses.tolist(), strict=True):
            self._stream_in(job, indices)
        try:
            self._queue_steps()
            self._collect()
        except KeyboardInterrupt:  # the steps that were queued are made all the same
            self._collect()
            raise

    def _per_job(self, useful: int) -> int:
        return min(useful, -(-8 * self.device.n_processors // len(self.jobs)))

    def _stream_in(self, job: Job, address: int) -> None:
        machine = _machine(job)
        if machine.streams:
            indices = np.empty(len(job.rates) * machine.batch_rows, np.int64)
            self.device.download(address, indices)
            for table, first_row in machine.streams:
                table.fill(indices[indices >= 0] - first_row)

    def _queue_steps(self) -> None:
        if self.machines[0].layout.is_resident:
            self.device.launch(run_resident(self.machines, self.records.address))
        else:
            self.machines[0].replay(len(self.jobs[0].rates))

    def _collect(self) -> None:
        warps = self._per_job(max(len(job.rates) for job in self.jobs))
        tally = replay.tally_kernel(self.dtype)
        self.device.launch(tally.on(warps * len(self.jobs), self.records.address, warps))
        losses, first = np.asarray(self.losses), 0
        for job, made in zip(self.jobs, np.asarray(self.records)[:, 0].tolist(), strict=True):
            job.losses[:made] = losses[first : first + made]
            first += len(job.rates)
            for table in _machine(job).drains:
                table.drain(*(job.batches.position(_first_batch(job) + n) for n in (0, made)))
