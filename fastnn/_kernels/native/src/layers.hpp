// Products that pass activations forward and errors back, finished while each tile is in cache.
#pragma once

#include "activations.hpp"
#include "fixed_layer.hpp"
#include "product.hpp"
#include "sampling.hpp"
#include "small.hpp"

namespace fastnn {
namespace {

// Writes finish(row, vector) all over a tile.
template <class Finish>
FASTNN_INLINE void finish_tile(const Tile& tile, const Window results, Finish finish) {
    const Index rows = tile.rows.size(), last = tile.width() - 1;
    const Mask unpadded = LANE_NUMBERS < Real(tile.columns.size() - last * LANES);
    for (Index r = 0; r < rows; ++r) {
        for (int v = 0; v < last; ++v) results[r][v] = finish(r, v);
        results[r][last] = unpadded ? finish(r, last) : Vec{};
    }
}

// Sampling is a pass of its own, since one long chain of operations would fill the scheduler.
template <class Sums>
FASTNN_APART void activate(const Affine& op, const Context& context, const Tile& tile,
                           const Sums sums) {
    const Window bias = tile.part_of(op.bias),
                 means = op.output ? tile.in(*op.output) : tile.sums();
    const auto finish = [&](auto inputs) FASTNN_ALWAYS {
        with_kind(op.activation, [&](auto kind) {
            finish_tile(tile, means, [=](Index r, int v) FASTNN_ALWAYS {
                return Unit<decltype(kind)::value>::value(inputs(r, v));
            });
        });
    };
    if (op.beta) {
        const Window base = tile.in(*op.base);
        const Index stride = op.beta->rows > 1 ? op.beta->stride : 0;
        const Real* const betas = op.beta->data + tile.rows.begin * stride;
        finish([=](Index r, int v) FASTNN_ALWAYS {
            return fused(splat(betas[r * stride]), sums(r, v) + bias(r, v) - base(r, v),
                         base(r, v));
        });
    } else {
        finish([=](Index r, int v) FASTNN_ALWAYS { return sums(r, v) + bias(r, v); });
    }
    if (op.output) renew_masks(*op.output, tile.rows, tile.columns);
    if (op.sample) sample_tile(tile, means, context.stream(op.stream), *op.sample);
}

FASTNN_APART void run_in_tiles(const Affine& op, const Context& context) {
    const Matrix& result = op.output ? *op.output : *op.sample;
    if (context.worker.size > 1) fetch_masks(*op.input, context.rows(*op.input));
    if (const FixedLayer fixed(op, context); fixed.applies())
        return fixed.for_my_part(result.columns, [&](const Tile& tile, FixedSums sums) {
            activate(op, context, tile, sums);
        });
    const Product product({op.input, false}, {op.weights, bool(op.transposed)}, context, op.exact);
    for_my_part(product, result, context,
                [&](const Tile& tile) { activate(op, context, tile, tile.sums()); });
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
                        small_window(*op.sample, row, column));
    };
    multiply_small(*op.input, *op.weights, op.transposed, context, finish);
}

FASTNN_INLINE void run(const Affine& op, const Context& context) {
    const bool is_small = are_small(*op.input, op.output ? *op.output : *op.sample);
    is_small && !op.beta && (!op.bias || op.bias->rows == 1) ? run_small(op, context)
                                                             : run_in_tiles(op, context);
}

FASTNN_APART void run_in_tiles(const Backpropagate& op, const Context& context) {
    const Product product({op.delta, false}, {op.weights, bool(op.transposed)}, context);
    for_my_part(product, *op.output, context, [&](const Tile& tile) {
        const Window sums = tile.sums(), values = tile.in(*op.values);
        with_kind(op.activation, [&](auto kind) {
            finish_tile(tile, tile.in(*op.output), [=](Index r, int v) FASTNN_ALWAYS {
                return Unit<decltype(kind)::value>::chain(sums(r, v), values(r, v));
            });
        });
        renew_masks(*op.output, tile.rows, tile.columns);
    });
}

FASTNN_APART void run_small(const Backpropagate& op, const Context& context) {
    const auto finish = [&](Index row, Index column, auto& sums, auto rows) FASTNN_ALWAYS {
        constexpr int height = rows;
        const Window values = small_window(*op.values, row, column);
        const Mask unpadded = LANE_NUMBERS < Real(op.output->columns - column);
        with_kind(op.activation, [&](auto kind) FASTNN_ALWAYS {
            FOR_UNROLLED (r, height)
                sums[r] = unpadded ? Unit<kind>::chain(sums[r], *values[r]) : Vec{};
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
