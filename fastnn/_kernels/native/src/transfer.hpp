// Rows on their way between the caller's arrays and a batch.
#pragma once

#include "marks.hpp"

namespace fastnn {
namespace {

// Scaling comes before the cast, so that a large offset costs no precision.
template <class Stored>
FASTNN_INLINE void convert_row(const Source& source, const Stored* __restrict from, Index stride,
                               Index columns, Real* __restrict to) {
    if (!source.scale) {
        for (Index c = 0; c < columns; ++c) to[c] = from[c * stride];
        return;
    }
    const double *__restrict shift = source.shift, *__restrict scale = source.scale;
    for (Index c = 0; c < columns; ++c) to[c] = (from[c * stride] - shift[c]) * scale[c];
    if (source.clip)
        for (Index c = 0; c < columns; ++c) to[c] = min(Real(1), max(Real(0), to[c]));
}

template <class Stored>
FASTNN_INLINE void gather_row(const Source& source, Index index, Index columns, Real* to,
                              double* scratch) {
    const Stored* data = static_cast<const Stored*>(source.data);
    if (source.indptr) {
        std::memset(scratch, 0, columns * sizeof(double));
        for (Index i = source.indptr[index]; i < source.indptr[index + 1]; ++i)
            scratch[source.indices[i]] += data[i];
        convert_row(source, scratch, 1, columns, to);
    } else if (source.column_stride == 1) {
        convert_row(source, data + index * source.row_stride, 1, columns, to);
    } else {
        convert_row(source, data + index * source.row_stride, source.column_stride, columns, to);
    }
}

template <class Stored>
void gather(const Gather& op, const Context& context) {
    const Source source = *op.source;
    const Matrix output = *op.output;
    const Range rows = context.my_rows(output);
    auto* scratch = reinterpret_cast<double*>(context.worker.scratch);
    for (Index row = rows.begin; row < rows.end; ++row) {
        const Index index = context.job.indices[row] - op.first_row;
        if (index < 0 || index >= source.rows) continue;
        gather_row<Stored>(source, index, output.columns, output.row(row), scratch);
        renew_marks(output, {row, row + 1});
    }
}

void run(const Gather& op, const Context& context) {
    switch (op.source->dtype) {
        case Dtype::uint8: return gather<std::uint8_t>(op, context);
        case Dtype::float32: return gather<float>(op, context);
        case Dtype::float64: return gather<double>(op, context);
    }
}

void run(const Scatter& op, const Context& context) {
    const Source& destination = *op.destination;
    const Range rows = context.my_rows(*op.input);
    for (Index row = rows.begin; row < rows.end; ++row) {
        const Real* from = op.input->row(row);
        Real* to = static_cast<Real*>(destination.data) +
                   (context.batch_start + row) * destination.row_stride;
        for (Index c = 0; c < op.input->columns; ++c) to[c * destination.column_stride] = from[c];
    }
}

}  // namespace
}  // namespace fastnn
