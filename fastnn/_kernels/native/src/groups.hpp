// Operations on groups of columns. Groups are narrow and lie anywhere, so these turn a block of
// examples on its side: each value is then a vector, with one example in each lane.
#pragma once

#include "activations.hpp"
#include "views.hpp"

namespace fastnn {
namespace {

// Up to LANES examples, of `height` rows each. The columns that are turned begin on a vector.
struct Examples {
    Index first, count;

    FASTNN_APART void to_lanes(const Matrix matrix, Index height, Range columns, Vec* lanes) const {
        const Index step = height * matrix.stride / LANES;
        for (Index part = 0; part < height; ++part, lanes += matrix.columns)
            for (Index c = columns.begin; c < columns.end; c += LANES) {
                const Vec* top = &matrix.at(first * height + part, c);
                Vec square[LANES];
                FOR_UNROLLED (i, LANES) square[i] = top[i < count ? i * step : 0];
                transpose(square);
                FOR_UNROLLED (i, LANES) lanes[c + i] = square[i];
            }
    }

    // A column that may be one value for all, or absent and so zero.
    FASTNN_INLINE Vec of_column(const Matrix* column) const {
        if (!column || column->rows == 1) return splat(column ? *column->data : 0);
        Vec values = {};
        for (Index i = 0; i < count; ++i) values[i] = *column->entry(first + i, 0);
        return values;
    }

    // Their uniform draws for LANES columns.
    FASTNN_APART void draw(const Stream& stream, Index column, Index needed, Vec* lanes) const {
        Vec square[LANES] = {}, draws[DRAW_ROWS];
        for (Index row = first / DRAW_ROWS * DRAW_ROWS; row < first + count; row += DRAW_ROWS) {
            stream.uniform(row, column, draws, needed);
            FOR_UNROLLED (i, DRAW_ROWS)
                if (const Index lane = row + i - first; 0 <= lane && lane < LANES)
                    square[lane] = draws[i];
        }
        transpose(square);
        FOR_UNROLLED (i, LANES) lanes[i] = square[i];
    }

    FASTNN_APART void from_lanes(const Vec* lanes, const Matrix matrix, Index height,
                                 Range columns) const {
        const Index step = height * matrix.stride / LANES;
        for (Index part = 0; part < height; ++part, lanes += matrix.columns)
            for (Index c = columns.begin; c < columns.end; c += LANES) {
                Vec square[LANES];
                FOR_UNROLLED (i, LANES) square[i] = c + i < matrix.columns ? lanes[c + i] : Vec{};
                transpose(square);
                Vec* top = &matrix.at(first * height + part, c);
                // Backwards, so that the first overwrites those that are past the end.
                FOR_UNROLLED (i, LANES)
                    top[LANES - 1 - i < count ? (LANES - 1 - i) * step : 0] = square[LANES - 1 - i];
            }
        renew_masks(matrix, {first * height, (first + count) * height},
                    {columns.begin / STRIP * STRIP, columns.end});
    }
};

template <class Visit>
FASTNN_INLINE void for_examples(Range mine, Visit visit) {
    for (Index first = mine.begin; first < mine.end; first += LANES)
        visit(Examples{first, min<Index>(LANES, mine.end - first)});
}

template <class Visit>
FASTNN_INLINE void for_my_examples(Index count, const Context& context, Visit visit) {
    for_examples(context.my_share(count, LANES), visit);
}

Index height_of(const Matrix& matrix) { return max<Index>(matrix.per_example, 1); }
Index lanes_for(const Matrix& matrix) { return height_of(matrix) * matrix.columns + LANES; }
FASTNN_INLINE Index number_at(const Matrix& row, Index column) { return *row.entry(0, column); }

// The values are value(0) to value(count - 1). `room` has space for them.
template <Reduction Kind, class Value>
FASTNN_INLINE Vec reduce(Index count, Value value, Vec* room) {
    static_assert(int(Reduction::count) == 5, "a reduction has no case here");
    if constexpr (Kind == Reduction::median) {
        for (Index i = 0; i < count; ++i) {
            Vec x = value(i);
            for (Index j = 0; j < i; ++j) {
                const Vec other = room[j];
                room[j] = min(other, x), x = max(other, x);
            }
            room[i] = x;
        }
        return Real(0.5) * room[(count - 1) / 2] + Real(0.5) * room[count / 2];
    }
    Vec result = value(0);
    for (Index i = 1; i < count; ++i)
        result = Kind == Reduction::sum   ? result + value(i)
                 : Kind == Reduction::min ? min(result, value(i))
                                          : max(result, value(i));
    if constexpr (Kind != Reduction::log_sum_exp) return result;
    Vec total = {};
    for (Index i = 0; i < count; ++i) total += exp(value(i) - result);
    return result + log(total);
}

Index scratch_bytes(const Reduce& op) {
    const Index to_sort = op.reduction == Reduction::median ? op.places->columns : 0;
    return (lanes_for(*op.input) + lanes_for(*op.output) + to_sort) * sizeof(Vec);
}

FASTNN_APART void run(const Reduce& op, const Context& context) {
    const Matrix input = *op.input, output = *op.output, edges = *op.edges, places = *op.places;
    Vec* const values = reinterpret_cast<Vec*>(context.worker.scratch);
    Vec *const results = values + lanes_for(input), *const room = results + lanes_for(output);
    for_my_examples(context.rows(input) / height_of(input), context, [&](const Examples examples) {
        examples.to_lanes(input, height_of(input), {0, input.columns}, values);
        with_kind(op.reduction, [&](auto kind) {
            for (Index g = 0, first = 0, stop; g + 1 < edges.columns; ++g, first = stop) {
                stop = number_at(edges, g + 1);
                const auto value = [&](Index i) { return values[number_at(places, first + i)]; };
                results[g] = first < stop ? reduce<kind>(stop - first, value, room) : Vec{};
            }
        });
        examples.from_lanes(results, output, height_of(output), {0, output.columns});
    });
}

// Some units of one layer. Weights are read one at a time, so their layout hardly matters.
template <int Units, class Stored>
FASTNN_INLINE void weigh(const Vec* inputs, const View<Stored> weights, Index unit, Vec* results) {
    Vec sums[Units] = {};
    const Stored* row = weights.entry(0, unit);
    for (Index k = 0; k < weights.rows; ++k, row += weights.row_stride) {
        const Vec x = in_register(inputs[k]);
        FOR_UNROLLED (j, Units) sums[j] += x * Real(row[j * weights.column_stride]);
    }
    FOR_UNROLLED (j, Units) results[unit + j] = sums[j];
}

template <class Stored>
FASTNN_APART void weigh_layers(const Stacked op, const View<Stored> all, const Vec* inputs,
                               Vec* results) {
    const Index step = op.input->columns > op.inputs ? op.inputs : 0;
    const Index count = op.output->columns / op.outputs;
    for (Index layer = 0; layer < count; ++layer, inputs += step, results += op.outputs) {
        Stored* corner =
            op.transposed ? all.entry(0, layer * op.outputs) : all.entry(layer * op.inputs, 0);
        const View<Stored> own{corner, op.inputs, op.outputs, all.row_stride, all.column_stride};
        Index unit = 0;
        for (; unit + 8 <= op.outputs; unit += 8) weigh<8>(inputs, own, unit, results);
        if (unit + 4 <= op.outputs) weigh<4>(inputs, own, unit, results), unit += 4;
        for (; unit < op.outputs; ++unit) weigh<1>(inputs, own, unit, results);
    }
}

Index scratch_bytes(const Stacked& op) {
    return (op.input->columns + op.output->columns + 2 * LANES) * sizeof(Vec);
}

FASTNN_APART void run(const Stacked& op, const Context& context) {
    const Matrix input = *op.input, output = *op.output;
    Vec* const values = reinterpret_cast<Vec*>(context.worker.scratch);
    Vec* const results = values + input.columns + LANES;
    for_my_examples(context.rows(input), context, [&](const Examples rows) {
        rows.to_lanes(input, 1, {0, input.columns}, values);
        with_view(*op.weights->home, op.transposed,
                  [&](auto weights) { weigh_layers(op, weights, values, results); });
        with_view(*op.bias->home, false, [&](const auto bias) {
            with_kind(op.activation, [=](auto kind) {
                for (Index c = 0; c < output.columns; ++c)
                    results[c] = Unit<kind>::value(results[c] + Real(*bias.entry(0, c)));
            });
        });
        rows.from_lanes(results, output, 1, {0, output.columns});
    });
}

}  // namespace
}  // namespace fastnn
