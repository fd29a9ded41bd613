// A layer on one row, which reads the caller's weights where they lie.
//
// It adds in the order of the dense and sparse passes, so a row gets the bits that a batch gives,
// unless that whole batch is binary.
#pragma once

#include "layers.hpp"

namespace fastnn {
namespace {

// So many values, which may be none or more than fit, and then zeros.
FASTNN_INLINE Vec load_some(const Real* from, Index count) {
    if (count >= LANES) return load_unaligned(from);
    Vec x = {};
    for (Index i = 0; i < count; ++i) x[i] = from[i];
    return x;
}

// From weights that are stored a row per input.
FASTNN_INLINE void add_rows(const OneRow& layer, Range depths, Index column, SumRow& share) {
    const Real *x = static_cast<const Real*>(layer.x), *W = static_cast<const Real*>(layer.weights);
    const Index left = layer.outputs - column;
    for (Index k = depths.begin; k < depths.end; ++k)
        if (x[k] != 0)
            FOR_UNROLLED (v, TILE_WIDTH)
                if (v * LANES < left)
                    share[v] += x[k] * load_some(W + k * layer.outputs + column + v * LANES,
                                                 left - v * LANES);
}

// From weights that are stored a row per output.
FASTNN_INLINE void add_columns(const OneRow& layer, Range depths, Index column, Vec& share) {
    const Real *x = static_cast<const Real*>(layer.x), *W = static_cast<const Real*>(layer.weights);
    for (Index k = depths.begin; k < depths.end; k += LANES) {
        const Vec factors = load_some(x + k, depths.end - k);
        if (!unequal(factors, Vec{})) continue;
        Vec square[LANES];
        FOR_UNROLLED (i, LANES)
            square[i] = column + i < layer.outputs
                            ? load_some(W + (column + i) * layer.inputs + k, depths.end - k)
                            : Vec{};
        transpose(square);
        FOR_UNROLLED (i, LANES) share += factors[i] * square[i];
    }
}

void forward_one_row(const OneRow& layer) {
    const FlushSubnormals flush;
    for (Index column = 0; column < layer.outputs; column += TILE_COLUMNS) {
        const Index width = min<Index>(TILE_WIDTH, ceil_div(layer.outputs - column, LANES));
        SumRow sums = {};
        for (Index k = 0; k < layer.inputs; k += SLAB_DEPTH) {
            const Range depths{k, min(layer.inputs, k + SLAB_DEPTH)};
            if (layer.transposed) {
                for (Index v = 0; v < width; ++v) {
                    Vec share = {};
                    add_columns(layer, depths, column + v * LANES, share);
                    sums[v] += share;
                }
            } else {
                SumRow share = {};
                add_rows(layer, depths, column, share);
                FOR_UNROLLED (v, TILE_WIDTH) sums[v] += share[v];
            }
        }
        for (Index v = 0, c = column; v < width; ++v, c += LANES) {
            Vec y =
                sums[v] + load_some(static_cast<const Real*>(layer.bias) + c, layer.outputs - c);
            with_activation(Activation(layer.activation),
                            [&](auto kind) { y = activate<kind>(y); });
            std::memcpy(static_cast<Real*>(layer.y) + c, &y,
                        min<Index>(LANES, layer.outputs - c) * sizeof(Real));
        }
    }
}

}  // namespace
}  // namespace fastnn
