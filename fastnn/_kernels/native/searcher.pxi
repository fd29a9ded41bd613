"""The k-d tree of neighbors.py."""


cdef void* data_of(array):
    return cnp.PyArray_DATA(<cnp.ndarray?> array)


def build_tree(
    double[:, ::1] points,
    int32_t[::1] rows,
    int64_t[:, ::1] nodes,
    double[:, :, ::1] boxes,
    double[::1] spare,
):
    with nogil:
        build_in_place(
            &points[0, 0], &rows[0], rows.shape[0], points.shape[1],
            <Node*> &nodes[0, 0], &boxes[0, 0, 0], &spare[0],
        )


cdef class Searcher:
    """A tree's arrays, which are contiguous and of the types in kernels.hpp."""

    cdef const KernelTable* table
    cdef Tree tree
    cdef object arrays

    def __init__(
        self, Kernels kernels, exact, rounded, boxes, norms, rows, nodes,
        int64_t leaf, int bands, double growth, double noise, double floor, ties,
    ):
        self.table, self.arrays = kernels.table, (exact, rounded, boxes, norms, rows, nodes)
        cdef Tree* tree = &self.tree
        tree.exact, tree.rounded = <const double*> data_of(exact), data_of(rounded)
        tree.boxes, tree.norms = data_of(boxes), data_of(norms) if len(norms) else NULL
        tree.rows, tree.nodes = <const int32_t*> data_of(rows), <const Node*> data_of(nodes)
        tree.features, tree.leaf, tree.bands = exact.shape[1], leaf, bands
        tree.growth, tree.noise, tree.floor = growth, noise, floor
        tree.ties.least, tree.ties.most, tree.ties.resolution = ties

    def fill(
        self,
        int32_t[:, ::1] targets,
        double[:, ::1] lengths,
        const int64_t[::1] places,
        const int32_t[::1] outputs,
        queries,
        hiding,
    ):
        cdef Queries task
        cdef const int32_t[::1] labels, owners
        cdef const double[::1] radii
        task.are_own = queries is None
        exact, rounded = queries or self.arrays[:2]
        task.exact, task.rounded = <const double*> data_of(exact), data_of(rounded)
        task.places, task.outputs, task.count = &places[0], &outputs[0], places.shape[0]
        task.targets, task.lengths, task.k = &targets[0, 0], &lengths[0, 0], targets.shape[1]
        task.labels = NULL
        if hiding is not None:
            labels, owners, radii = hiding
            task.labels, task.owners, task.radii = &labels[0], &owners[0], &radii[0]
        cdef bint had_room
        with nogil:
            had_room = self.table.nearest(self.tree, task)
        if not had_room:
            raise MemoryError("There is no room for the candidate neighbours.")
