// Products that pass activations forward and errors back, finished while each tile is in cache.
#pragma once

#include "activations.hpp"
#include "product.hpp"
#include "small.hpp"

namespace fastnn {
namespace {

constexpr int SAMPLE_ROWS = 32;  // few enough to be still in L1 when they are marked

// Writes finish(row, vector, sum) for each of the tile's sums to `output`.
template <class Finish>
FASTNN_INLINE void finish_tile(const Tile& tile, const Matrix& output, Finish finish) {
    const Window sums = tile.sums(), results = tile.in(output);
    const Index rows = tile.rows.size(), last = tile.width() - 1;
    const Mask unpadded = LANE_NUMBERS < Real(tile.columns.size() - last * LANES);
    for (Index r = 0; r < rows; ++r) {
        for (int v = 0; v < last; ++v) results[r][v] = finish(r, v, sums[r][v]);
        results[r][last] = unpadded ? finish(r, last, sums[r][last]) : Vec{};
    }
    renew_masks(output, tile.rows, tile.columns);
}

// Draws the states of a vector of columns, from a row that is a multiple of DRAW_ROWS on.
template <int Rows>
FASTNN_INLINE void draw_states(const Vec (&means)[Rows], const Stream& stream, Index row,
                               Index column, Window states, Index needed = LANES) {
    constexpr int height = Rows < DRAW_ROWS ? Rows : DRAW_ROWS;
    FOR_UNROLLED (group, Rows / height) {
        const int top = group * height;
        Vec draws[DRAW_ROWS];
        stream.uniform(row + top, column, draws, needed);
        FOR_UNROLLED (r, height) *states[top + r] = draws[r] < means[top + r] ? splat(1) : Vec{};
    }
}

// Draws states from activation(sum + bias), which also goes to `output` if there is one. Going down
// the rows lets the generator's first rounds be made once per vector of columns. Rows past the end
// fall in the padding or beyond the batch, where nobody reads them.
template <Activation Kind>
FASTNN_APART void sample_tile(const Tile tile, const Window bias, const Stream stream,
                              const Matrix* output, const Matrix& sample) {
    const Window sums = tile.sums(), states = tile.in(sample);
    const Window means = output ? tile.in(*output) : Window{tile.scratch.packed[0], 0};
    for (Index top = 0; top < tile.rows.size(); top += SAMPLE_ROWS) {
        const Index bottom = min(tile.rows.size(), top + SAMPLE_ROWS);
        for (int v = 0; v < tile.width(); ++v) {
            const Mask unpadded = LANE_NUMBERS < Real(tile.columns.size() - v * LANES);
            for (Index row = top; row < bottom; row += DRAW_ROWS) {
                Vec mean[DRAW_ROWS];
                FOR_UNROLLED (r, DRAW_ROWS)
                    mean[r] = unpadded ? Unit<Kind>::value(sums[row + r][v] + bias[row + r][v]) : Vec{};
                FOR_UNROLLED (r, DRAW_ROWS) means[row + r][v] = mean[r];
                draw_states(mean, stream, tile.rows.begin + row, tile.column(v),
                            {states[row] + v, states.stride});
            }
        }
        const Range rows{tile.rows.begin + top, tile.rows.begin + bottom};
        renew_masks(sample, rows, tile.columns);
        if (output) renew_masks(*output, rows, tile.columns);
    }
}

FASTNN_APART void run_in_tiles(const Affine& op, const Context& context) {
    const Product product({op.input, false}, {op.weights, bool(op.transposed)}, context);
    for_my_part(product, op.output ? *op.output : *op.sample, context, [&](const Tile& tile) {
        const Window bias = tile.part_of(op.bias);
        with_kind(op.activation, [&](auto kind) {
            if (op.sample)
                return sample_tile<kind>(tile, bias, context.stream(op.stream), op.output,
                                         *op.sample);
            finish_tile(tile, *op.output, [=](Index r, int v, Vec sum) FASTNN_ALWAYS {
                return Unit<decltype(kind)::value>::value(sum + bias[r][v]);
            });
        });
    });
}

FASTNN_APART void run_small(const Affine& op, const Context& context) {
    const Index columns = (op.output ? op.output : op.sample)->columns;
    const auto finish = [&](Index row, Index column, auto& sums, auto rows) FASTNN_ALWAYS {
        constexpr int height = rows;
        const Vec bias = op.bias ? *small_window(*op.bias, 0, column)[0] : Vec{};
        const Mask unpadded = LANE_NUMBERS < Real(columns - column);
        with_kind(op.activation, [&](auto kind) FASTNN_ALWAYS {
            FOR_UNROLLED (r, height) sums[r] = unpadded ? Unit<kind>::value(sums[r] + bias) : Vec{};
        });
        if (op.output) write_block(sums, *op.output, row, column);
        if (op.sample)
            draw_states(sums, context.stream(op.stream), row, column,
                        small_window(*op.sample, row, column), columns - column);
    };
    multiply_small(*op.input, *op.weights, op.transposed, context, finish);
}

FASTNN_INLINE void run(const Affine& op, const Context& context) {
    const bool is_small = are_small(*op.input, op.output ? *op.output : *op.sample);
    is_small && (!op.bias || op.bias->rows == 1) ? run_small(op, context)
                                                 : run_in_tiles(op, context);
}

FASTNN_APART void run_in_tiles(const Backpropagate& op, const Context& context) {
    const Product product({op.delta, false}, {op.weights, bool(op.transposed)}, context);
    for_my_part(product, *op.output, context, [&](const Tile& tile) {
        const Window values = tile.in(*op.values);
        with_kind(op.activation, [&](auto kind) {
            finish_tile(tile, *op.output, [=](Index r, int v, Vec sum) FASTNN_ALWAYS {
                return Unit<decltype(kind)::value>::chain(sum, values[r][v]);
            });
        });
    });
}

FASTNN_APART void run_small(const Backpropagate& op, const Context& context) {
    const auto finish = [&](Index row, Index column, auto& sums, auto rows) FASTNN_ALWAYS {
        constexpr int height = rows;
        const Window values = small_window(*op.values, row, column);
        const Mask unpadded = LANE_NUMBERS < Real(op.output->columns - column);
        with_kind(op.activation, [&](auto kind) FASTNN_ALWAYS {
            FOR_UNROLLED (r, height) sums[r] = unpadded ? Unit<kind>::chain(sums[r], *values[r]) : Vec{};
        });
        write_block(sums, *op.output, row, column);
    };
    multiply_small(*op.delta, *op.weights, op.transposed, context, finish);
}

FASTNN_INLINE void run(const Backpropagate& op, const Context& context) {
    are_small(*op.delta, *op.output) ? run_small(op, context) : run_in_tiles(op, context);
}

}  // namespace
}  // namespace fastnn
