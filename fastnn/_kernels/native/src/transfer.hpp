// Rows on their way between the caller's arrays and a batch.
#pragma once

#include "masks.hpp"

namespace fastnn {
namespace {

constexpr Index CACHED_ROWS = 8192;  // of a narrow table; so few stay in L2

// Converts `Count` values. Scaling before the cast keeps a large offset from costing precision.
template <int Count, bool Scaled, class Stored>
FASTNN_INLINE void convert(const Source& source, const Stored* from, Index column, Real* to) {
    Real values[Count];
    _Pragma("GCC unroll 1")  // kept as a loop, it becomes vector instructions
    for (int i = 0; i < Count; ++i)
        values[i] = Scaled ? Real((from[i] - source.shift[column + i]) * source.scale[column + i])
                           : Real(from[i]);
    std::memcpy(to, values, sizeof values);
}

template <class Stored, bool Scaled>
class Gatherer {
  public:
    Gatherer(const Gather& op, const Context& context)
        : source_(*op.source),
          output_(*op.output),
          rows_(context.my_rows(output_)),
          data_(static_cast<const Stored*>(source_.data)),
          indices_(context.indices),
          known_rows_(context.known_rows),
          first_row_(op.first_row) {}

    FASTNN_INLINE void run(double* scratch) const {
        source_.indptr ? from_sparse(scratch) : from_dense();
        if (source_.clip)
            for_my_rows([&](Index row, Index) {
                for (Index c = 0; c < output_.columns; c += LANES)
                    output_.at(row, c) = clamp(output_.at(row, c), 0, 1);
            });
        renew_masks(output_, rows_);
    }

  private:
    // Calls visit(row of the batch, row of the source) wherever this source has the row.
    template <class Visit>
    FASTNN_INLINE void for_my_rows(Visit visit) const {
        for (Index row = rows_.begin; row < rows_.end; ++row)
            if (const Index index = indices_[row] - first_row_;
                std::uint64_t(index) < std::uint64_t(source_.rows))
                visit(row, index);
    }

    // Whole strips go row by row. What is left goes down the rows, which suits narrow tables.
    FASTNN_INLINE void from_dense() const {
        const Index stride = source_.column_stride;
        if (output_.columns <= 2 * STRIP && source_.rows > CACHED_ROWS) fetch_later_rows();
        const Index whole = stride == 1 ? output_.columns / STRIP * STRIP : 0;
        if (whole)
            for_my_rows([&](Index row, Index index) {
                const Index later = indices_[min(row + 2, rows_.end - 1)] - first_row_;
                for (Index c = 0; c < whole; c += STRIP) {
                    fetch(data_ + later * source_.row_stride + c);
                    convert<STRIP, Scaled>(source_, data_ + index * source_.row_stride + c, c,
                                           output_.entry(row, c));
                }
            });
        Index column = whole;
        if (stride == 1 && column + 8 <= output_.columns) down_rows<8>(column), column += 8;
        if (stride == 1 && column + 4 <= output_.columns) down_rows<4>(column), column += 4;
        for (; column < output_.columns; ++column) down_rows<1>(column);
    }

    // A small step on a narrow table can take less time than one read from memory.
    FASTNN_INLINE void fetch_later_rows() const {
        const Index distance = max<Index>(rows_.end, 4), last = output_.columns - 1;
        for (Index row = rows_.begin + distance; row < min(known_rows_, rows_.end + distance);
             ++row) {
            const Stored* first = data_ + (indices_[row] - first_row_) * source_.row_stride;
            fetch(first), fetch(first + last * source_.column_stride);
        }
    }

    template <int Count>
    FASTNN_INLINE void down_rows(Index column) const {
        const Stored* top = data_ + column * source_.column_stride;
        for_my_rows([&](Index row, Index index) {
            convert<Count, Scaled>(source_, top + index * source_.row_stride, column,
                                   output_.entry(row, column));
        });
    }

    FASTNN_INLINE void from_sparse(double* dense) const {
        for_my_rows([&](Index row, Index index) {
            std::memset(dense, 0, output_.columns * sizeof(double));
            for (Index i = source_.indptr[index]; i < source_.indptr[index + 1]; ++i)
                dense[source_.indices[i]] += data_[i];
            Index c = 0;
            for (; c + STRIP <= output_.columns; c += STRIP)
                convert<STRIP, Scaled>(source_, dense + c, c, output_.entry(row, c));
            for (; c < output_.columns; ++c)
                convert<1, Scaled>(source_, dense + c, c, output_.entry(row, c));
        });
    }

    const Source source_;
    const Matrix output_;
    const Range rows_;
    const Stored* const data_;
    const Index* const indices_;
    const Index known_rows_, first_row_;
};

template <class Stored>
FASTNN_APART void gather(const Gather& op, const Context& context) {
    double* scratch = reinterpret_cast<double*>(context.worker.scratch);
    if (op.source->scale) return Gatherer<Stored, true>(op, context).run(scratch);
    Gatherer<Stored, false>(op, context).run(scratch);
}

FASTNN_APART void run(const Gather& op, const Context& context) {
    switch (op.source->dtype) {
        case Dtype::uint8:
            return gather<std::uint8_t>(op, context);
        case Dtype::float32:
            return gather<float>(op, context);
        case Dtype::float64:
            return gather<double>(op, context);
    }
}

FASTNN_APART void run(const Scatter& op, const Context& context) {
    const Source& destination = *op.destination;
    const Range rows = context.my_rows(*op.input);
    for (Index row = rows.begin; row < rows.end; ++row) {
        Real* to = static_cast<Real*>(destination.data) +
                   (context.batch_start + row) * destination.row_stride;
        for (Index c = 0; c < op.input->columns; c += PANEL)
            std::memcpy(to + c, op.input->entry(row, c),
                        min<Index>(PANEL, op.input->columns - c) * sizeof(Real));
    }
}

}  // namespace
}  // namespace fastnn
