"""Tells, in under a microsecond, whether a model is still what its steps were recorded from."""

cimport numpy as cnp
from libc.string cimport memcmp

cnp.import_array()

cdef object ABSENT = object()


cdef class Same:
    """Expects this very object."""

    cdef object value

    def __init__(self, value):
        self.value = value

    cdef bint holds(self, value, list arrays) except -1:
        """It puts the arrays that the steps read in their places in `arrays`."""
        return value is self.value

    cdef object renewed(self, list arrays):
        """What it expects, with these arrays in their places."""
        return self.value


cdef bint lies_alike(value, cnp.ndarray old):
    if not cnp.PyArray_Check(value):
        return False
    cdef cnp.ndarray new = value
    cdef size_t size = cnp.PyArray_NDIM(old) * sizeof(cnp.npy_intp)
    return (
        cnp.PyArray_TYPE(new) == cnp.PyArray_TYPE(old)
        and cnp.PyArray_NDIM(new) == cnp.PyArray_NDIM(old)
        and cnp.PyArray_ISBEHAVED_RO(new)
        and not memcmp(cnp.PyArray_DIMS(new), cnp.PyArray_DIMS(old), size)
        and not memcmp(cnp.PyArray_STRIDES(new), cnp.PyArray_STRIDES(old), size)
    )


cdef class Alike(Same):
    """An array that the steps read afresh, so any that is laid out like this one will do."""

    cdef Py_ssize_t number

    def __init__(self, array, number):
        # A view keeps its shape and dtype, even if the array's own are changed.
        self.value, self.number = array.view(np.ndarray), number

    cdef bint holds(self, value, list arrays) except -1:
        arrays[self.number] = value
        return lies_alike(value, self.value)

    cdef object renewed(self, list arrays):
        return arrays[self.number]


cdef tuple _contents(array):
    return array.shape, array.dtype, array.tobytes()


cdef class Unedited(Same):
    """An array from which something was computed, so its contents must be the same too."""

    cdef cnp.ndarray copy

    def __init__(self, array):
        self.value, self.copy = array, array.copy("K")

    cdef bint holds(self, value, list arrays) except -1:
        if value is not self.value:
            return False
        cdef cnp.ndarray array = value
        if not (cnp.PyArray_ISONESEGMENT(array) and lies_alike(array, self.copy)):
            return _contents(array) == _contents(self.copy)
        return not memcmp(array.data, self.copy.data, cnp.PyArray_NBYTES(array))


cdef class Items(Same):
    """A list or a tuple."""

    cdef tuple items

    def __init__(self, kind, items):
        self.value, self.items = kind, tuple(items)

    cdef bint holds(self, value, list arrays) except -1:
        if type(value) is not self.value or len(value) != len(self.items):
            return False
        cdef Py_ssize_t i = 0
        for item in value:
            if i == len(self.items) or not (<Same> self.items[i]).holds(item, arrays):
                return False
            i += 1
        return i == len(self.items)

    cdef object renewed(self, list arrays):
        return self.value([(<Same> item).renewed(arrays) for item in self.items])


cdef class Entries(Same):
    """A dict, or the attributes of a part. The `absent` keys must stay so, and others are free."""

    cdef tuple keys, entries

    def __init__(self, entries, absent=(), part=None):
        self.keys, self.value = (*entries, *absent), part
        self.entries = (*entries.values(), *[Same(ABSENT) for _ in absent])

    cdef bint holds(self, value, list arrays) except -1:
        if self.value is not None:
            if value is not self.value:
                return False
            value = value.__dict__
        if type(value) is not dict:
            return False
        cdef Py_ssize_t i
        for i in range(len(self.keys)):
            if not (<Same> self.entries[i]).holds((<dict> value).get(self.keys[i], ABSENT), arrays):
                return False
        return True

    cdef object renewed(self, list arrays):
        if self.value is not None:
            return self.value
        cdef dict found = {}
        for key, entry in zip(self.keys, self.entries):
            if (<Same> entry).value is not ABSENT:
                found[key] = (<Same> entry).renewed(arrays)
        return found
