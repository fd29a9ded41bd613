// Values on their way between the caller's arrays and a step's matrices.
#pragma once

#include "views.hpp"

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
          first_row_(op.first_row),
          is_in_order_(!context.job.shuffle && !context.job.rows && !op.first_row &&
                       context.batch_start + context.batch_rows <= source_.rows) {}

    FASTNN_INLINE void run(double* scratch) const {
        claim_masks(output_, rows_, {0, output_.columns});
        source_.indptr ? from_sparse(scratch) : from_dense();
        if (source_.bounds) hold_to(source_.bounds[0], source_.bounds[1]);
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

    FASTNN_INLINE void hold_to(const Real low, const Real high) const {
        for_my_rows([=, output = output_](Index row, Index) {
            for (Index c = 0; c < output.columns; c += LANES)
                output.at(row, c) = clamp(output.at(row, c), low, high);
        });
    }

    // Whole strips go row by row. What is left goes down the rows, which suits narrow tables.
    FASTNN_INLINE void from_dense() const {
        const Index stride = source_.column_stride;
        if (is_in_order_ && stride != 1 && source_.row_stride == 1 && rows_.size() >= LANES)
            return from_columns();
        if (is_in_order_ && stride == 1 && output_.columns <= PANEL && rows_.size() >= LANES &&
            source_.row_stride > 0)
            return from_narrow_rows();
        if (!is_in_order_ && output_.columns <= 2 * STRIP && source_.rows > CACHED_ROWS)
            fetch_later_rows();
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

    // Consecutive rows, a column of vectors at a time. A load may run on into the next row.
    FASTNN_APART void from_narrow_rows() const {
        using Doubles = typename Lanes<double>::Vector;
        const Index step = source_.row_stride, first = indices_[rows_.begin], height = rows_.size();
        for (Index c = 0; c < output_.columns; c += LANES) {
            const Index count = min<Index>(LANES, output_.columns - c);
            const Index beyond = max<Index>(c + LANES - source_.columns, 0);
            const Index safe = min(height, source_.rows - first - ceil_div(beyond, step));
            const Mask unpadded = LANE_NUMBERS < Real(count);
            Doubles shift = {}, scale = {};
            for (Index i = 0; Scaled && i < count; ++i)
                shift[i] = source_.shift[c + i], scale[i] = source_.scale[c + i];
            const Stored* from = data_ + first * step + c;
            Vec* to = &output_.at(rows_.begin, c);
            const Index down = output_.stride / LANES;
            const auto move = [&](Index n_values) FASTNN_ALWAYS {
                typename Lanes<Stored>::Vector stored = {};
                std::memcpy(&stored, from, n_values * sizeof(Stored));
                Vec x = __builtin_convertvector(stored, Vec);
                if (Scaled)
                    x = __builtin_convertvector(
                        (__builtin_convertvector(stored, Doubles) - shift) * scale, Vec);
                *to = unpadded ? x : Vec{};
                from += step, to += down;
            };
            Index row = 0;
            for (; row < safe; ++row) move(LANES);
            for (; row < height; ++row) move(count);
        }
    }

    // Consecutive rows of a table that lies a column at a time, as a frame's does.
    FASTNN_APART void from_columns() const {
        const Stored* top = data_ + indices_[rows_.begin] - rows_.begin;
        for (Index column = 0; column < output_.columns; column += LANES)
            for (Index next = rows_.begin; next < rows_.end; next += LANES) {
                const Index row = min(next, rows_.end - LANES);
                Vec square[LANES];
                FOR_UNROLLED (i, LANES) {
                    const Index c = min<Index>(column + i, output_.columns - 1);
                    typename Lanes<Stored>::Vector stored;
                    std::memcpy(&stored, top + c * source_.column_stride + row, sizeof stored);
                    auto x = __builtin_convertvector(stored, typename Lanes<double>::Vector);
                    if (Scaled) x = (x - source_.shift[c]) * source_.scale[c];
                    square[i] = c == column + i ? __builtin_convertvector(x, Vec) : Vec{};
                }
                transpose(square);
                FOR_UNROLLED (i, LANES) output_.at(row + i, column) = square[i];
            }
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
    const bool is_in_order_;
};

template <class Stored>
FASTNN_APART void gather(const Gather& op, const Context& context) {
    double* scratch = reinterpret_cast<double*>(context.worker.scratch);
    if (op.source->scale) return Gatherer<Stored, true>(op, context).run(scratch);
    Gatherer<Stored, false>(op, context).run(scratch);
}

FASTNN_APART void run(const Gather& op, const Context& context) {
    if (op.output->table) return;
    switch (op.source->dtype) {
        case Dtype::uint8:
            return gather<std::uint8_t>(op, context);
        case Dtype::float32:
            return gather<float>(op, context);
        case Dtype::float64:
            return gather<double>(op, context);
    }
}

// Returns the largest magnitude. `to` begins at the matrix's first row.
FASTNN_APART Real copy_out(const Matrix matrix, const Range rows, const View<Real> to) {
    Largest largest;
    const Index columns = matrix.columns, n_vectors = ceil_div(columns, LANES);
    Index row = rows.begin;
    // A whole vector may run on into the next rows, which are written later.
    const Index beyond = n_vectors * LANES - to.row_stride;
    if (to.column_stride == 1 && columns <= PANEL && to.row_stride == to.columns)
        for (const Index end = rows.end - ceil_div(max<Index>(beyond, 0), to.row_stride); row < end;
             ++row) {
            const Vec* x = &matrix.at(row, 0);
            Real* line = to.data + row * to.row_stride;
            for (Index v = 0; v < n_vectors; ++v)
                largest.add(x[v]), store_some(line + v * LANES, x[v], LANES);
        }
    if (to.column_stride != 1 && to.row_stride == 1) {
        for (Index c = 0; c < columns; c += LANES)
            for (row = rows.begin; row < rows.end; row += LANES) {
                Vec square[LANES];
                FOR_UNROLLED (i, LANES)
                    largest.add(square[i] = matrix.at(min(row + i, rows.end - 1), c));
                transpose(square);
                FOR_UNROLLED (i, LANES)
                    if (c + i < columns) store_some(to.entry(row, c + i), square[i], rows.end - row);
            }
        return largest.value();
    }
    for (; row < rows.end; ++row)
        for (Index c = 0; c < columns; c += LANES) {
            const Vec x = matrix.at(row, c);
            largest.add(x);
            if (to.column_stride == 1) {
                store_some(to.data + row * to.row_stride + c, x, columns - c);
                continue;
            }
            for (Index i = 0; i < min<Index>(LANES, columns - c); ++i) *to.entry(row, c + i) = x[i];
        }
    return largest.value();
}

FASTNN_APART void run(const Scatter& op, const Context& context) {
    View<Real> to = view_of<Real>(*op.destination);
    to.data = to.entry(context.batch_start, 0);
    if (!(copy_out(*op.input, context.my_rows(*op.input), to) < INFINITE)) context.note_beyond();
}

FASTNN_APART void load(const Matrix matrix, const Range rows) {
    with_view(*matrix.home, false, [=](const auto view) {
        view.over(rows, {0, matrix.columns},
                  [=](Index row, Index c, Vec x) FASTNN_ALWAYS { matrix.at(row, c) = x; });
    });
}

}  // namespace
}  // namespace fastnn
