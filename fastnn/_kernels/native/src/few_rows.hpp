// A layer on a few rows, which reads the caller's weights where they lie.
//
// It makes the dense passes of a step, so a row gets the bits that a large batch gives it, unless
// that whole batch is binary.
#pragma once

#include "layers.hpp"

namespace fastnn {
namespace {

struct FewRowsScratch {
    SumRow right[SLAB_DEPTH];
    SumRow sums[FEW_ROWS];
    Real left[FEW_ROWS][SLAB_DEPTH + STRIP];
};

// So many values, which may be more than fit, and then zeros.
FASTNN_INLINE Vec load_some(const Real* from, Index count) {
    if (count >= LANES) return load_unaligned(from);
    Vec x = {};
    for (Index i = 0; i < count; ++i) x[i] = from[i];
    return x;
}

void pack_weights(const FewRows layer, Range depths, Range columns, SumRow* packed) {
    const Real* W = static_cast<const Real*>(layer.weights);
    if (!layer.transposed) {
        for (Index k = depths.begin; k < depths.end; ++k)
            for (Index c = columns.begin, v = 0; c < columns.end; c += LANES, ++v)
                packed[k - depths.begin][v] = load_some(W + k * layer.outputs + c, columns.end - c);
        return;
    }
    for (Index c = columns.begin, v = 0; c < columns.end; c += LANES, ++v)
        for (Index k = depths.begin; k < depths.end; k += LANES) {
            Vec square[LANES];
            FOR_UNROLLED (i, LANES)
                square[i] = c + i < columns.end
                                ? load_some(W + (c + i) * layer.inputs + k, depths.end - k)
                                : Vec{};
            transpose(square);
            FOR_UNROLLED (i, LANES) packed[k - depths.begin + i][v] = square[i];
        }
}

void finish_rows(const FewRows layer, Range columns, const SumRow* sums) {
    for (Index c = columns.begin, v = 0; c < columns.end; c += LANES, ++v) {
        const Index count = min<Index>(LANES, columns.end - c);
        const Vec bias = load_some(static_cast<const Real*>(layer.bias) + c, count);
        with_activation(Activation(layer.activation), [&](auto kind) {
            for (Index row = 0; row < layer.rows; ++row) {
                const Vec y = activate<kind>(sums[row][v] + bias);
                std::memcpy(static_cast<Real*>(layer.Y) + row * layer.outputs + c, &y,
                            count * sizeof(Real));
            }
        });
    }
}

void forward_few_rows(const FewRows& layer, void* room) {
    const FlushSubnormals flush;
    auto& scratch = *static_cast<FewRowsScratch*>(room);
    Slab slab = {};
    slab.left = scratch.left[0], slab.left_stride = SLAB_DEPTH + STRIP, slab.rows = layer.rows;
    slab.right = slab.upcoming = {scratch.right[0], TILE_WIDTH};
    slab.sums = {scratch.sums[0], TILE_WIDTH}, slab.gain = 1;
    for (Index column = 0; column < layer.outputs; column += TILE_COLUMNS) {
        const Range columns{column, min(layer.outputs, column + TILE_COLUMNS)};
        for (Index k = 0; k < layer.inputs; k += SLAB_DEPTH) {
            slab.depth = min<Index>(SLAB_DEPTH, layer.inputs - k), slab.is_first = k == 0;
            const Real* X = static_cast<const Real*>(layer.X) + k;
            for (Index row = 0; row < layer.rows; ++row)
                std::memcpy(scratch.left[row], X + row * layer.inputs, slab.depth * sizeof(Real));
            pack_weights(layer, {k, k + slab.depth}, columns, scratch.right);
            dense_pass(slab, ceil_div(columns.size(), LANES));
        }
        finish_rows(layer, columns, scratch.sums);
    }
}

}  // namespace
}  // namespace fastnn
