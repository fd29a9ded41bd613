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

// Copies the inputs at some depths to the slab's left from `place` on, unless all are zero.
FASTNN_INLINE bool pack_inputs(const FewRows& layer, Range depths, Index place,
                               FewRowsScratch& scratch) {
    unsigned nonzero = 0;
    for (Index row = 0; row < layer.rows; ++row) {
        const Real* from = static_cast<const Real*>(layer.X) + row * layer.inputs + depths.begin;
        const Vec x = load_some(from, depths.size());
        std::memcpy(scratch.left[row] + place, &x, sizeof x);
        nonzero |= unequal(x, Vec{});
    }
    return nonzero;
}

// At most a vector of depths.
FASTNN_INLINE void pack_weights(const FewRows& layer, Range depths, Range columns, SumRow* packed) {
    const Real* W = static_cast<const Real*>(layer.weights);
    const Index inputs = layer.inputs, outputs = layer.outputs;
    for (Index c = columns.begin, v = 0; c < columns.end; c += LANES, ++v) {
        Vec square[LANES];
        const Real* corner =
            W + (layer.transposed ? c * inputs + depths.begin : depths.begin * outputs + c);
        const Index lines = layer.transposed ? columns.end - c : depths.size();
        const Index length = layer.transposed ? depths.size() : columns.end - c;
        const Index stride = layer.transposed ? inputs : outputs;
        if (lines >= LANES && length >= LANES)
            FOR_UNROLLED (i, LANES) square[i] = load_unaligned(corner + i * stride);
        else
            for (int i = 0; i < LANES; ++i)
                square[i] = i < lines ? load_some(corner + i * stride, length) : Vec{};
        if (layer.transposed) transpose(square);
        FOR_UNROLLED (i, LANES) packed[i][v] = square[i];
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
            slab.depth = 0, slab.is_first = k == 0;
            for (Index first = k; first < min(layer.inputs, k + SLAB_DEPTH); first += LANES) {
                const Range depths{first, min(layer.inputs, first + LANES)};
                if (!pack_inputs(layer, depths, slab.depth, scratch)) continue;
                pack_weights(layer, depths, columns, scratch.right + slab.depth);
                slab.depth += depths.size();
            }
            dense_pass(slab, ceil_div(columns.size(), LANES));
        }
        finish_rows(layer, columns, scratch.sums);
    }
}

}  // namespace
}  // namespace fastnn
