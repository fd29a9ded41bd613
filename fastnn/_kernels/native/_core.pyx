# cython: language_level=3, boundscheck=False, wraparound=False, freethreading_compatible=True
"""Hands arrays and scratch memory to the C++ kernels, with the GIL released."""

from cython cimport floating
from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

import numpy as np


cdef extern from "tree.hpp" namespace "fastnn" nogil:
    cppclass Node:
        pass

    cppclass Ties:
        double least, most, resolution

    void build_in_place "fastnn::build_tree" (
        double*, int32_t*, int64_t, int64_t, Node*, double*, double*
    )

cdef extern from "kernels.hpp" namespace "fastnn" nogil:
    cppclass Job:
        pass

    cppclass Neighborhoods:
        const double* X
        const int64_t* neighbors
        int64_t features, first, count, size
        double scale
        double* log_cross
        double* inner

    cppclass Pairs:
        const void* panels
        const void* half_squares
        int64_t features, begin, end
        double precision

    cppclass Tree:
        const double* exact
        const void* rounded
        const void* boxes
        const void* norms
        const int32_t* rows
        const Node* nodes
        int64_t features, leaf
        int bands
        double growth, noise, floor
        Ties ties

    cppclass Queries:
        const double* exact
        const void* rounded
        const int64_t* places
        const int32_t* outputs
        int64_t count, k
        bint are_own
        const int32_t* labels
        const int32_t* owners
        const double* radii
        int32_t* targets
        double* lengths

    cppclass KernelTable:
        bint nearest(const Tree&, const Queries&)
        size_t replay_scratch(const Job*)
        size_t neighbor_scratch(int64_t)
        void neighbor_sums(const Neighborhoods&, void*)
        double pair_sum(const Pairs&)
        bint min_max(const void*, int64_t, int64_t, const int64_t*, int64_t, void*, void*)

    const KernelTable* find_kernels(const char*, bint)

cdef extern from "team.hpp" namespace "fastnn" nogil:
    cdef enum class Effort:
        wait

    void replay_on_team(const KernelTable*, const Job*, int, char**, Effort)

cdef enum:
    CACHE_LINE = 64  # also the widest vector


def instruction_sets():
    """Those that this build has and this processor runs, the widest last."""
    return [name for name in ("baseline", "avx2", "avx512") if find_kernels(name.encode(), False)]


cdef class Scratch:
    """Aligned, uninitialised memory. It comes from NumPy, so running out is a MemoryError."""

    cdef unsigned char[::1] block
    cdef char* data

    def __init__(self, size_t size):
        self.block = np.empty(size + CACHE_LINE, np.uint8)
        self.data = <char*> &self.block[CACHE_LINE - <size_t> &self.block[0] % CACHE_LINE]

    @property
    def address(self):
        return <size_t> self.data


cdef class Kernels:
    """The kernels of one instruction set and precision."""

    cdef const KernelTable* table

    def __init__(self, str instruction_set, bint is_double):
        self.table = find_kernels(instruction_set.encode(), is_double)
        if not self.table:
            raise ValueError(f"This processor cannot run {instruction_set!r}.")

    @property
    def address(self):
        return <size_t> self.table

    def scratch_bytes(self, size_t job):
        return self.table.replay_scratch(<const Job*> job)

    def replay(self, size_t job, int n_threads):
        cdef size_t per_thread = self.table.replay_scratch(<const Job*> job)
        cdef Scratch scratch = Scratch(n_threads * per_thread)
        cdef vector[char*] scratches
        cdef int rank
        for rank in range(n_threads):
            scratches.push_back(scratch.data + rank * per_thread)
        with nogil:
            replay_on_team(self.table, <const Job*> job, n_threads, scratches.data(), Effort.wait)

    def neighbor_sums(
        self,
        const double[:, ::1] X,
        int64_t first,
        const int64_t[:, ::1] neighbors,
        double scale,
        bint within,
        double[:, ::1] log_cross,
        double[::1] inner,
    ):
        cdef Neighborhoods task
        task.X, task.features = &X[0, 0], X.shape[1]
        task.neighbors, task.size = &neighbors[0, 0], neighbors.shape[1]
        task.first, task.count, task.scale = first, neighbors.shape[0], scale
        task.log_cross = &log_cross[0, 0]
        task.inner = &inner[0] if within else NULL
        cdef Scratch scratch = Scratch(self.table.neighbor_scratch(task.size))
        with nogil:
            self.table.neighbor_sums(task, scratch.data)

    def pair_sum(
        self,
        const floating[:, :, ::1] panels,
        const floating[::1] half_squares,
        double precision,
        int64_t begin,
        int64_t end,
    ):
        cdef Pairs task
        task.panels, task.features = &panels[0, 0, 0], panels.shape[1]
        task.half_squares = &half_squares[0] if half_squares.shape[0] else NULL
        task.begin, task.end, task.precision = begin, end, precision
        cdef double total
        with nogil:
            total = self.table.pair_sum(task)
        return total

    def min_max(
        self, const floating[:, ::1] outputs, const int64_t[::1] parts, floating[:, ::1] scores
    ):
        cdef Scratch scratch = Scratch(parts.shape[0] * CACHE_LINE)
        cdef bint finite
        with nogil:
            finite = self.table.min_max(
                &outputs[0, 0], outputs.shape[0], outputs.shape[1],
                &parts[0], parts.shape[0], &scores[0, 0], scratch.data,
            )
        return finite


include "watch.pxi"
include "calls.pxi"
include "searcher.pxi"
