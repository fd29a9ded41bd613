// Sums down the rows. Those of outer products are applied to their target a tile at a time.
#pragma once

#include "product.hpp"

namespace fastnn {
namespace {

// Leaves the sum of the terms in the tile, up to the factor that it returns. Factoring out each
// term's weight in turn keeps a binary term a plain sum.
Real sum_terms(const Term* const* terms, const Tile tile, const Context& context) {
    double factor = 0;
    for (const Term* const* next = terms; *next; ++next) {
        const Term& term = **next;
        const double weight = term.weight / context.rows(*term.right);
        Product({*term.left, true}, {*term.right, false}, context)
            .multiply(tile, next == terms ? 0 : factor / weight);
        factor = weight;
    }
    return factor;
}

// Calls apply(target's value, its place, sum of the terms, its column of `row`) on this thread's
// part of the target. The place is the same in any matrix of that shape.
template <class Apply>
FASTNN_INLINE void for_my_sums(const Term* const* terms, const Matrix& target, const Matrix* row,
                               const Context& context, Apply apply) {
    Vec* const origin = &target.at(0, 0);
    for_my_tiles(context, target.rows, target.columns, [&](const Tile tile) {
        const Real factor = sum_terms(terms, tile, context);
        const Window sums(tile, nullptr), values(tile, &target);
        const Vec* by_column = tile.part_of(row);
        // The sign of a zero sum depends on which pass made it; adding zero removes that.
        for (Index r = 0; r < tile.rows.size(); ++r)
            for (int v = 0; v < tile.width(); ++v)
                apply(values[r][v], values[r] + v - origin, sums[r][v] * factor + Real(0),
                      by_column[v]);
    });
}

FASTNN_APART void run(const Accumulate& op, const Context& context) {
    const Real keep = op.keep;
    for_my_sums(op.terms, *op.output, nullptr, context, [=](Vec& value, Index, Vec sum, Vec) {
        value = keep == 0 ? sum : keep * value + sum;
    });
}

// A thread takes whole columns, which are about those that it multiplies by.
FASTNN_APART void run(const SumSquares& op, const Context& context) {
    const Matrix input = *op.input;
    const Worker& worker = context.worker;
    const Range mine = split({0, input.columns}, TILE_COLUMNS, worker.rank, worker.size);
    for (Index first = mine.begin; first < mine.end; first += TILE_COLUMNS) {
        const int width = ceil_div(min<Index>(TILE_COLUMNS, mine.end - first), LANES);
        with_constant<TILE_WIDTH>(width, [&](auto w) {
            constexpr int count = w;
            Vec sums[count] = {};
            for (Index row = 0; row < op.rows; ++row) {
                const Vec* values = &input.at(row, first);
                FOR_UNROLLED (v, count) sums[v] += values[v] * values[v];
            }
            FOR_UNROLLED (v, count) (&op.output->at(0, first))[v] = sums[v];
        });
    }
}

// Moves the parameter against direction(place, gradient).
template <class Direction>
FASTNN_INLINE void descend(const Descend& op, const Context& context, Direction direction) {
    const Real rate = context.rate, decay = op.decay;
    for_my_sums(op.terms, *op.parameter, op.column_decay, context,
                [=](Vec& value, Index place, Vec sum, Vec column_decay) {
                    value -= rate * direction(place, sum + (decay + column_decay) * value);
                });
}

FASTNN_APART void run(const Descend& op, const Context& context) {
    if (!op.velocity) return descend(op, context, [](Index, Vec g) { return g; });

    Vec* const velocity = &op.velocity->at(0, 0);
    const Real momentum = op.momentum;
    if (!op.square)
        return descend(op, context,
                       [=](Index i, Vec g) { return velocity[i] = momentum * velocity[i] + g; });

    Vec* const square = &op.square->at(0, 0);
    const Real pull = 1 - op.momentum, square_pull = 1 - op.square_momentum, epsilon = op.epsilon;
    descend(op, context, [=](Index i, Vec g) {
        const Vec mean = velocity[i] += pull * (g - velocity[i]);
        return mean / (sqrt(square[i] += square_pull * (g * g - square[i])) + epsilon);
    });
}

}  // namespace
}  // namespace fastnn
