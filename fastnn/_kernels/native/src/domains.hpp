// Whether a caller's table holds only values that a step may be given.
#pragma once

#include "views.hpp"

namespace fastnn {
namespace {

// As unsigned numbers, the bits of negative values are above those of all others.
template <class Stored>
bool is_within(View<Stored> view, Domain domain) {
    if (view.column_stride != 1 && view.row_stride == 1) view = view.transposed();
    if (view.column_stride == 1 && view.row_stride == view.columns)
        view = {view.data, 1, view.rows * view.columns, 0, 1};
    const bool unit_range = domain == Domain::unit;
    const Bits kept = ~Bits{} >> !unit_range;
    const Bits last = domain == Domain::gaps ? Bits(splat(INFINITE)) : ~Bits{};  // NaN lies above
    Bits most = {};
    view.over({0, view.rows}, {0, view.columns}, [&](Index, Index, Vec x) FASTNN_ALWAYS {
        const Bits bits = Bits(x) & kept;
        most = bits <= last ? max(most, bits) : most;
    });
    const Mask is_beyond = unit_range ? most > Bits(splat(1)) : most >= Bits(splat(INFINITE));
    return !unequal(is_beyond ? splat(1) : Vec{}, Vec{});
}

// Whether each row's columns rise, and exist. Python has checked `indptr`.
bool is_canonical(const Source& table) {
    int faults = 0;
    for (Index row = 0; row < table.rows; ++row) {
        const std::int32_t* columns = table.indices + table.indptr[row];
        const Index count = table.indptr[row + 1] - table.indptr[row];
        if (count) faults |= columns[0] < 0 || columns[count - 1] >= table.columns;
        for (Index i = 1; i < count; ++i) faults |= columns[i] <= columns[i - 1];
    }
    return !faults;
}

// Whether a table of this precision, or of bytes, has no value outside the domain.
bool is_within(const Source& source, Domain domain) {
    const auto scan = [&](auto view) {
        if (!source.indptr) return is_within(view, domain);
        const Index first = source.indptr[0], count = source.indptr[source.rows] - first;
        return is_within(decltype(view){view.data + first, 1, count, 0, 1}, domain);
    };
    if (source.indptr && !is_canonical(source)) return false;
    if (source.dtype == Dtype::uint8) return domain != Domain::unit || scan(view_of<std::uint8_t>(source));
    return scan(view_of<Real>(source));
}

}  // namespace
}  // namespace fastnn
