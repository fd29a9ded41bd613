// Sums of outer products, applied to their target while each tile is in cache.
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
        const Index rows = context.rows(*term.right);
        const Real ratio = factor / (term.weight / rows);
        if (next != terms && ratio != 1)
            for (Index row = tile.rows.begin; row < tile.rows.end; ++row)
                for (int v = 0; v < tile.width(); ++v) tile.at(row, v) *= ratio;
        multiply(tile, {*term.left, true}, {*term.right, false}, rows, next != terms);
        factor = term.weight / rows;
    }
    return factor;
}

// Calls apply(row, column, sum of the terms) on this thread's part of the target.
template <class Apply>
FASTNN_INLINE void for_my_sums(const Term* const* terms, const Matrix& target,
                               const Context& context, Apply apply) {
    for_my_tiles(context, target.rows, target.columns, [&](const Tile tile) {
        const Real factor = sum_terms(terms, tile, context);
        // The sign of a zero sum depends on which kernel made it; adding zero removes that.
        for (Index row = tile.rows.begin; row < tile.rows.end; ++row)
            for (int v = 0; v < tile.width(); ++v)
                apply(row, tile.column(v), tile.at(row, v) * factor + Real(0));
    });
}

void run(const Accumulate& op, const Context& context) {
    const Matrix output = *op.output;
    const Real keep = op.keep;
    for_my_sums(op.terms, output, context, [=](Index row, Index column, Vec sum) {
        Vec& value = output.at(row, column);
        value = keep == 0 ? sum : keep * value + sum;
    });
}

// Moves the parameter against direction(row, column, gradient).
template <class Direction>
FASTNN_INLINE void descend(const Descend& op, const Context& context, Direction direction) {
    const Matrix parameter = *op.parameter;
    const Real rate = context.rate, decay = op.decay;
    for_my_sums(op.terms, parameter, context, [=](Index row, Index column, Vec sum) {
        Vec& value = parameter.at(row, column);
        value -= rate * direction(row, column, sum + decay * value);
    });
}

void run(const Descend& op, const Context& context) {
    if (!op.velocity) return descend(op, context, [](Index, Index, Vec g) { return g; });

    const Matrix velocity = *op.velocity;
    const Real momentum = op.momentum;
    if (!op.square)
        return descend(op, context, [=](Index row, Index column, Vec g) {
            return velocity.at(row, column) = momentum * velocity.at(row, column) + g;
        });

    const Matrix square = *op.square;
    const Real pull = 1 - op.momentum, square_pull = 1 - op.square_momentum, epsilon = op.epsilon;
    descend(op, context, [=](Index row, Index column, Vec g) {
        Vec &mean = velocity.at(row, column), &mean_square = square.at(row, column);
        mean += pull * (g - mean);
        mean_square += square_pull * (g * g - mean_square);
        return mean / (sqrt(mean_square) + epsilon);
    });
}

}  // namespace
}  // namespace fastnn
