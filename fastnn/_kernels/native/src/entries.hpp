// A batch that stays in its CSR table, so that a product with it takes time by its non-zeros.
#pragma once

#include "context.hpp"

namespace fastnn {
namespace {

using Columns = const std::int32_t*;

FASTNN_INLINE Columns first_from(Columns begin, Columns end, Index column) {
    for (Index count = column ? end - begin : 0; count > 0; count /= 2)
        begin += begin[count / 2] < column ? (count + 1) / 2 : 0;
    return begin;
}

FASTNN_INLINE double stored_value(const Source& table, Index place) {
    if (table.dtype == Dtype::float32) return static_cast<const float*>(table.data)[place];
    if (table.dtype == Dtype::float64) return static_cast<const double*>(table.data)[place];
    return static_cast<const std::uint8_t*>(table.data)[place];
}

// Calls visit(column, scaled value), in order, wherever a row may not be zero in these columns.
template <class Visit>
FASTNN_INLINE void for_each_entry(const Source& table, Index row, Range columns, Visit visit) {
    const Columns end = table.indices + table.indptr[row + 1];
    const Columns filled_end = table.filled + 1 + *table.filled;
    Columns next = first_from(table.indices + table.indptr[row], end, columns.begin);
    Columns filled = first_from(table.filled + 1, filled_end, columns.begin);
    const Real low = table.bounds ? table.bounds[0] : -INFINITE;
    const Real high = table.bounds ? table.bounds[1] : INFINITE;
    const auto held = [=](Real value) FASTNN_ALWAYS { return min(high, max(low, value)); };
    if (!*table.filled && low < 0) {  // then no shift has any effect
        for (; next < end && *next < columns.end; ++next) {
            const double raw = stored_value(table, next - table.indices);
            visit(*next, held(table.scale ? raw * table.scale[*next] : raw));
        }
        return;
    }
    while (true) {
        const Index stored = next < end ? *next : columns.end;
        const Index other = filled < filled_end ? *filled : columns.end, c = min(stored, other);
        if (c >= columns.end) return;
        const double raw = c == stored ? stored_value(table, next++ - table.indices) : 0;
        filled += c == other;
        visit(c, held(table.scale ? (raw - table.shift[c]) * table.scale[c] : raw));
    }
}

}  // namespace
}  // namespace fastnn
