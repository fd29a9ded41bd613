"""A small call as one trip into compiled code: its checks, its arithmetic and its result."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uint64_t

from collections import deque
from time import monotonic, perf_counter


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewLikeArray(cnp.ndarray, cnp.NPY_ORDER, cnp.PyArray_Descr*, int)

cdef extern from "call.hpp" namespace "fastnn" nogil:
    cdef enum class Dtype:
        uint8, float32, float64

    cdef enum class Domain:
        finite, unit, gaps

    cdef enum class Verdict:
        done, bad_input, huge, not_finite

    cppclass Source:
        void* data
        Dtype dtype
        int64_t rows, columns, row_stride, column_stride
        const int64_t* indptr
        const int32_t* indices

    cppclass Workspace:
        pass

    cppclass Call:
        char** arrays
        const Source* tables
        const Workspace** workspaces
        int n_threads
        double work, work_for_barriers
        Domain domain
        const KernelTable* scanner
        uint64_t seed

    Verdict predict(const Call&, int64_t, int64_t, int64_t, int64_t)
    Verdict train(const Call&, int64_t, int64_t, const double*, double*, bint)
    bint is_finite(const KernelTable*, void*, Dtype, int64_t)


cdef double RECOUNT_SECONDS = 0.01  # asking for the usable cores takes as long as a small call
# In multiply-adds.
cdef double WORK_TO_RELEASE = 2e5  # the GIL, which may take far longer to get back
cdef double SLICE_WORK = 2e9  # for each thread, between two chances for Ctrl-C
cdef double WORK_TO_TIME = 3e6
WORK_TO_SHARE = 2.5e5  # for each thread
cdef double FIRST_SHARES = 200  # so many times that repay a second room, if no other call follows


cdef class Csr:
    """The arrays of a CSR matrix. A call checks the columns of each row as it comes to them."""

    cdef cnp.ndarray data, indptr, indices
    cdef int64_t width
    cdef bint is_sound

    def __init__(self, matrix):
        self.data = np.ascontiguousarray(matrix.data)
        self.indptr = np.array(matrix.indptr, np.int64)
        self.indices = np.ascontiguousarray(matrix.indices)
        cdef int64_t n_rows, i
        n_rows, self.width = matrix.shape
        cdef const int64_t* ends = <int64_t*> self.indptr.data
        self.is_sound = (
            cnp.PyArray_TYPE(self.indices) == cnp.NPY_INT32
            and cnp.PyArray_ISBEHAVED_RO(self.indices)
            and self.indptr.size == len(self.indptr) == n_rows + 1
            and ends[0] == 0
            and ends[n_rows] <= min(self.data.size, self.indices.size)
        )
        for i in range(n_rows if self.is_sound else 0):
            self.is_sound &= ends[i] <= ends[i + 1]


cdef bint describe(table, Source* source) except -1:
    """False unless it has rows that the kernels can read."""
    cdef cnp.ndarray array
    cdef Csr csr
    if type(table) is Csr and (<Csr> table).is_sound:
        csr = table
        array, source.rows, source.columns = csr.data, len(csr.indptr) - 1, csr.width
        source.indptr, source.indices = <int64_t*> csr.indptr.data, <int32_t*> csr.indices.data
    elif type(table) is cnp.ndarray and cnp.PyArray_NDIM(table) == 2:
        array = table
        source.indptr = NULL
    else:
        return False
    cdef int kind = cnp.PyArray_TYPE(array), size = cnp.PyArray_ITEMSIZE(array)
    if kind not in (cnp.NPY_UINT8, cnp.NPY_FLOAT32, cnp.NPY_FLOAT64):
        return False
    source.data = array.data
    source.dtype = Dtype.uint8 if size == 1 else Dtype.float32 if size == 4 else Dtype.float64
    if not source.indptr:
        source.rows, source.columns = array.shape[0], array.shape[1]
        source.row_stride = array.strides[0] // size
        source.column_stride = array.strides[1] // size if source.columns > 1 else 1
    return cnp.PyArray_ISBEHAVED_RO(array) and source.rows > 0


cdef class Room:
    """A `Workspace` at an address, and whatever owns its memory."""

    cdef const Workspace* workspace
    cdef object owner

    def __init__(self, size_t address, owner):
        self.workspace, self.owner = <const Workspace*> address, owner


cdef class Prepared:
    """Steps that are kept assembled, for as long as their `watch` holds on a model's attributes.

    `plan` is a `Plan` of workspace.py. A call returns None if it cannot take what it is given.
    """

    cdef Same watch
    cdef Kernels single, double
    cdef object plan, idle
    cdef tuple widths
    cdef Py_ssize_t n_arrays, batch_rows, most_rooms
    cdef double row_work, fixed_work
    cdef int kind
    cdef Domain domain
    cdef bint may_cut, has_few_weights, has_run
    cdef double most_threads, counted_at

    def __init__(self, plan, Same watch, Py_ssize_t n_arrays):
        self.plan, self.watch, self.n_arrays = plan, watch, n_arrays
        self.single, self.double = plan.kernels
        self.widths, self.batch_rows, self.kind = plan.widths, plan.batch_rows, plan.dtype.num
        self.row_work, self.fixed_work = plan.row_work, plan.fixed_work
        self.most_rooms, self.domain = plan.most_rooms, <Domain> <int> plan.domain
        self.may_cut, self.has_few_weights = plan.may_cut, plan.has_few_weights
        self.idle = deque()  # so that calls at the same time have rooms of their own

    cdef list arrays_of(self, attributes):
        cdef list arrays = [None] * self.n_arrays
        return arrays if self.watch.holds(attributes, arrays) else None

    cdef bint read(self, tuple tables, vector[Source]& sources) except -1:
        sources.resize(len(self.widths))
        cdef Py_ssize_t i
        for i in range(len(tables)):
            if not describe(tables[i], &sources[i]):
                return False
            if sources[i].columns != self.widths[i] or sources[i].rows != sources[0].rows:
                return False
        return True

    cdef list begin(
        self, Call* call, list arrays, vector[Source]& sources, vector[char*]& addresses,
        vector[const Workspace*]& workspaces, int limit=4096,
    ):
        """Fill in the call, whose work is known, and take rooms for it."""
        call.n_threads, call.work_for_barriers = 1, 6 * <double> WORK_TO_SHARE
        if call.work >= (2 if self.has_run else FIRST_SHARES) * <double> WORK_TO_SHARE:
            if monotonic() > self.counted_at + RECOUNT_SECONDS:
                self.most_threads, self.counted_at = self.plan.count_threads(), monotonic()
            call.n_threads = <int> min(call.work / <double> WORK_TO_SHARE, self.most_threads)
            call.n_threads = min(call.n_threads, limit)
        self.has_run = True
        cdef list rooms = []
        for _ in range(call.n_threads):
            try:
                rooms.append(self.idle.pop())
            except IndexError:
                rooms.append(self.plan.new_room())
            workspaces.push_back((<Room> rooms[len(rooms) - 1]).workspace)
        addresses.reserve(len(arrays))
        for array in arrays:
            addresses.push_back((<cnp.ndarray> array).data)
        call.arrays, call.tables = addresses.data(), sources.data()
        call.workspaces = workspaces.data()
        call.scanner = (self.double if sources[0].dtype == Dtype.float64 else self.single).table
        return rooms

    cdef give_back(self, list rooms):
        """In the order in which they came, so that each returns to the core that has it cached."""
        for room in reversed(rooms[: self.most_rooms]):
            self.idle.append(room)

    cdef int64_t batch_size(self, int64_t n_rows, int64_t n_batches):
        cdef int64_t size = (n_rows - 1) // n_batches + 1
        if size > 24 and n_batches > 1:  # whole blocks of the dense pass
            size = min((size + 5) // 6 * 6, self.batch_rows)
        return size

    def holds(self, attributes):
        return self.arrays_of(attributes) is not None

    def predict(self, attributes, tuple tables, uint64_t seed=0, bint is_checked=False):
        """The last table, from the others."""
        cdef vector[Source] sources
        cdef list arrays = self.arrays_of(attributes)
        if arrays is None or len(tables) + 1 != len(self.widths) or not self.read(tables, sources):
            return None
        cdef int64_t n_rows = sources[0].rows
        cdef cnp.npy_intp[2] shape = [n_rows, self.widths[len(tables)]]
        result = cnp.PyArray_EMPTY(2, shape, self.kind, 0)
        describe(result, &sources[len(tables)])

        cdef double row_work = self.row_work
        if sources[0].indptr:
            row_work += self.plan.entry_work * (sources[0].indptr[n_rows] / <double> n_rows)
        cdef Call call
        cdef vector[char*] addresses
        cdef vector[const Workspace*] workspaces
        call.work = self.fixed_work + n_rows * row_work
        call.domain, call.seed = Domain.gaps if is_checked else self.domain, seed
        cdef list rooms = self.begin(&call, arrays, sources, addresses, workspaces)

        cdef int64_t n_batches = (n_rows - 1) // self.batch_rows + 1, begin = 0, end
        cdef int64_t lone_size = self.batch_size(n_rows, n_batches)
        # With rows of its own a thread needs no barriers, but must read all the weights.
        cdef int fewest = 2 if self.has_few_weights else min(2 * call.n_threads, 32)
        if self.may_cut and n_rows >= fewest * call.n_threads:
            n_batches = ((n_batches - 1) // call.n_threads + 1) * call.n_threads
        cdef int64_t size = self.batch_size(n_rows, n_batches)
        cdef int64_t at_once = size * call.n_threads * <int64_t> (SLICE_WORK / size / row_work + 1)
        cdef Verdict verdict = Verdict.done
        while begin < n_rows and verdict == Verdict.done:
            end = min(begin + at_once, n_rows)
            if call.work < WORK_TO_RELEASE:
                verdict = predict(call, begin, end, size, lone_size)
            else:
                with nogil:
                    verdict = predict(call, begin, end, size, lone_size)
                PyErr_CheckSignals()
            begin = end
        if verdict != Verdict.not_finite:  # which may leave NaN even in their padding
            self.give_back(rooms)
        return result if verdict == Verdict.done else None

    def train(self, attributes, tuple tables, uint64_t seed, int64_t start, cnp.ndarray rates):
        """An epoch at these rates: the attributes with new arrays, its first loss and its total."""
        cdef vector[Source] sources
        cdef list arrays = self.arrays_of(attributes)
        if arrays is None or len(tables) != len(self.widths) or not self.read(tables, sources):
            return None
        cdef Call call
        cdef int64_t n_steps = len(rates)
        call.work = self.fixed_work * n_steps + sources[0].rows * self.row_work
        if call.work > SLICE_WORK or sources[0].rows > n_steps * self.batch_rows:
            return None
        cdef list fresh = [PyArray_NewLikeArray(a, cnp.NPY_KEEPORDER, NULL, 0) for a in arrays]
        cdef vector[char*] addresses
        cdef vector[const Workspace*] workspaces
        cdef vector[double] losses = vector[double](n_steps)
        call.domain, call.seed = self.domain, seed
        cdef list rooms = self.begin(&call, arrays + fresh, sources, addresses, workspaces)
        cdef Verdict verdict
        with nogil:
            verdict = train(call, start, n_steps, <double*> rates.data, losses.data(), True)
        if verdict != Verdict.done:
            return None
        self.give_back(rooms)
        cdef double total = 0, loss
        for loss in losses:
            total += loss
        return self.watch.renewed(fresh), losses[0], total

    def derive(self, list every, Py_ssize_t n_checked, tuple tables, uint64_t seed, int64_t step):
        """As `KeptStep` has it."""
        cdef vector[Source] sources
        cdef list arrays = self.arrays_of({"arrays": every})
        if arrays is None or not self.read(tables, sources) or sources[0].rows > self.batch_rows:
            return None
        cdef Call call
        call.work = self.fixed_work + sources[0].rows * self.row_work
        if call.work > 10 * SLICE_WORK:  # too long to go without Ctrl-C
            return None
        cdef cnp.ndarray array
        for array in every[:n_checked]:
            if not (
                is_finite(self.single.table, array.data, Dtype.float32, cnp.PyArray_SIZE(array))
                if cnp.PyArray_ITEMSIZE(array) == 4 else
                is_finite(self.double.table, array.data, Dtype.float64, cnp.PyArray_SIZE(array))
            ):
                return None
        cdef vector[char*] addresses
        cdef vector[const Workspace*] workspaces
        call.domain, call.seed = self.domain, seed
        # Between two calls the caller's library works, and its threads may still be spinning.
        team = self.plan.sizer(call.work) if call.work > WORK_TO_TIME else None
        cdef int size = team.plan(1)[0] if team else 4096
        cdef list rooms = self.begin(&call, arrays + arrays, sources, addresses, workspaces, size)
        began = perf_counter() if team else 0
        cdef double rate = 0, loss = 0
        cdef Verdict verdict
        with nogil:
            verdict = train(call, step, 1, &rate, &loss, False)
        if team:
            team.record(size, 1, perf_counter() - began)
        if verdict == Verdict.not_finite or loss - loss != 0:
            return float("nan")
        self.give_back(rooms)
        return None if verdict == Verdict.bad_input else loss / sources[0].rows
