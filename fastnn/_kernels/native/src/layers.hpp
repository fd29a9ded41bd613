// Products that pass activations forward and errors back, finished while each tile is in cache.
#pragma once

#include "product.hpp"

namespace fastnn {
namespace {

template <Activation Kind>
FASTNN_INLINE Vec activate(Vec x) {
    if constexpr (Kind == Activation::sigmoid) return sigmoid(x);
    if constexpr (Kind == Activation::tanh) return tanh(x);
    if constexpr (Kind == Activation::relu) return max(Vec{}, x);
    return x;
}

// delta times the activation's slope, given its value.
template <Activation Kind>
FASTNN_INLINE Vec chain(Vec delta, Vec value) {
    if constexpr (Kind == Activation::sigmoid) return delta * value * (1 - value);
    if constexpr (Kind == Activation::tanh) return delta * (1 - value * value);
    if constexpr (Kind == Activation::relu) return value > 0 ? delta : Vec{};
    return delta;
}

template <class Body>
FASTNN_INLINE void with_activation(Activation activation, Body body) {
    with_constant<4>(int(activation) + 1, [&](auto number) {
        body(std::integral_constant<Activation, Activation(number - 1)>());
    });
}

// Stores value(row, vector) throughout the tile's place in a matrix.
template <class Value>
FASTNN_INLINE void write_tile(const Tile tile, const Matrix matrix, Value value) {
    for (Index row = tile.rows.begin; row < tile.rows.end; ++row)
        for (int v = 0; v < tile.width(); ++v)
            matrix.at(row, tile.column(v)) = matrix.unpadded(value(row, v), tile.column(v));
    renew_marks(matrix, tile.rows, tile.columns);
}

// Replaces the tile's sums by their activations, and copies those to the output if there is one.
template <Activation Kind>
void activate_tile(const Affine& op, const Tile tile) {
    Vec bias[PANEL] = {};
    for (int v = 0; op.bias && v < tile.width(); ++v) bias[v] = op.bias->at(0, tile.column(v));
    const auto value = [&](Index row, int v) {
        return tile.at(row, v) = activate<Kind>(tile.at(row, v) + bias[v]);
    };
    if (op.output) return write_tile(tile, *op.output, value);
    for (Index row = tile.rows.begin; row < tile.rows.end; ++row)
        for (int v = 0; v < tile.width(); ++v) value(row, v);
}

void sample_tile(const Tile tile, const Stream stream, const Matrix sample) {
    for (Index row = tile.rows.begin; row < tile.rows.end; row += DRAW_ROWS) {
        const Range rows{row, min(tile.rows.end, row + DRAW_ROWS)};
        for (int v = 0; v < tile.width(); ++v) {
            const Index column = tile.column(v);
            Vec draws[DRAW_ROWS];
            stream.uniform(row, column, draws);
            const Vec ones = sample.unpadded(splat(1), column);
            for (int r = 0; r < rows.size(); ++r)
                sample.at(row + r, column) = draws[r] < tile.at(row + r, v) ? ones : Vec{};
        }
        renew_marks(sample, rows, tile.columns);
    }
}

void run(const Affine& op, const Context& context) {
    const Matrix& result = op.output ? *op.output : *op.sample;
    for_my_tiles(context, context.rows(result), result.columns, [&](const Tile& tile) {
        multiply(tile, {*op.input, false}, {*op.weights, bool(op.transposed)}, op.input->columns);
        with_activation(op.activation, [&](auto kind) { activate_tile<kind>(op, tile); });
        if (op.sample) sample_tile(tile, context.stream(op.stream), *op.sample);
    });
}

void run(const Backpropagate& op, const Context& context) {
    const Matrix values = *op.values;
    for_my_tiles(context, context.rows(values), values.columns, [&](const Tile tile) {
        multiply(tile, {*op.delta, false}, {*op.weights, bool(op.transposed)}, op.delta->columns);
        with_activation(op.activation, [&](auto kind) {
            write_tile(tile, *op.output, [&](Index row, int v) {
                return chain<decltype(kind)::value>(tile.at(row, v), values.at(row, tile.column(v)));
            });
        });
    });
}

}  // namespace
}  // namespace fastnn
