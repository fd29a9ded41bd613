// Sums down the rows. Those of outer products are applied to their target a tile at a time.
#pragma once

#include "fixed_terms.hpp"
#include "product.hpp"
#include "small.hpp"

namespace fastnn {
namespace {

Index depth_of(const Term* const* terms, const Context& context) {
    Index depth = 0;
    for (; *terms; ++terms) depth += context.rows(*(*terms)->right);
    return depth;
}

// A weighted sum of products.
class Terms {
  public:
    FASTNN_INLINE Terms(const Term* const* terms, double scale, const Context& context)
        : depth_(depth_of(terms, context)) {
        for (; terms[count_]; ++count_) {
            const Term& term = *terms[count_];
            products_[count_] = Product({term.left, true}, {term.right, false}, context);
            gains_[count_] = scale * term.weight / context.rows(*term.right);
        }
    }

    // Adds a tile of them to `sums`, or `replaces` those, and fetches `upcoming` meanwhile.
    void deliver(const Tile& tile, Window sums, bool replaces, Window upcoming) const {
        for (int i = 0; i < count_; ++i)
            products_[i].deliver(tile, {sums, gains_[i], replaces && i == 0,
                                        i + 1 == count_ ? upcoming : Window{sums.corner, 0}});
    }

    // A shallow sum is mostly the moving of its tiles, so those had better stay in L1.
    Index tile_rows() const { return depth_ <= 64 ? TILE_ROWS / 4 : TILE_ROWS; }

  private:
    Product products_[MOST_TERMS];
    Real gains_[MOST_TERMS];
    int count_ = 0;
    const Index depth_;
};

// target = keep * target + scale * the sum of the terms, with no copy in between.
FASTNN_APART void accumulate(const Matrix& target, Real keep, double scale, const Term* const* list,
                             const Context& context) {
    const Terms terms(list, scale, context);
    for_my_tiles(
        context, {0, target.rows}, target.columns, {terms.tile_rows()}, [&](const Tile tile) {
            const Window values = tile.in(target);
            for (Index r = 0; keep != 0 && keep != 1 && r < tile.rows.size(); ++r)
                for (int v = 0; v < tile.width(); ++v) values[r][v] *= keep;
            terms.deliver(tile, values, keep == 0, Window{values[tile.rows.size()], values.stride});
        });
}

void run(const Accumulate& op, const Context& context) {
    accumulate(*op.output, op.keep, 1, op.terms, context);
}

// A thread takes whole columns, which are about those that it multiplies by.
FASTNN_APART void run(const SumSquares& op, const Context& context) {
    const Matrix input = *op.input;
    const Range mine = context.my_share(input.columns, TILE_COLUMNS);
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

// As in scalar.py.
FASTNN_INLINE Real adam_decay(const Descend& op, Index step) {
    if (op.decay == 0 || !op.square) return op.decay;
    const auto warmth = [=](double momentum) { return 1 - __builtin_pow(momentum, step + 1); };
    return op.decay * warmth(op.momentum) / __builtin_sqrt(warmth(op.square_momentum));
}

// Calls descend(direction), where the parameter is to move against direction(place, gradient,
// value). The place is the same in any matrix of its shape.
template <class Descent>
FASTNN_INLINE void with_direction(const Descend& op, Real decay, Descent descend) {
    if (!op.velocity) return descend([=](Index, Vec g, Vec value) { return g + decay * value; });

    Vec* const velocity = &op.velocity->at(0, 0);
    const Real momentum = op.momentum;
    if (!op.square)
        return descend([=](Index i, Vec g, Vec value) {
            return velocity[i] = momentum * velocity[i] + (g + decay * value);
        });

    Vec* const square = &op.square->at(0, 0);
    const Real pull = 1 - op.momentum, square_pull = 1 - op.square_momentum, epsilon = op.epsilon;
    descend([=](Index i, Vec g, Vec value) {
        const Vec mean = velocity[i] += pull * (g - velocity[i]);
        return mean / (sqrt(square[i] += square_pull * (g * g - square[i])) + epsilon) +
               decay * value;
    });
}

FASTNN_INLINE Vec times_sign(Vec x, Vec of) { return of > 0 ? x : of < 0 ? -x : Vec{}; }

// Moves a tile of the parameter, given the sums(row, vector) of its terms.
template <class Sums>
FASTNN_APART void move_tile(const Descend& op, const Tile tile, Real rate, Real decay,
                            const Sums sums) {
    const Window values = tile.in(*op.parameter);
    const Vec* const origin = &op.parameter->at(0, 0);
    const Vec* const column_decay = tile.part_of(op.column_decay)[0];
    const Vec* const column_l1 = op.column_l1 ? tile.part_of(op.column_l1)[0] : nullptr;
    const int width = tile.width();
    with_direction(op, decay, [&](auto direction) FASTNN_ALWAYS {
        for (Index r = 0; r < tile.rows.size(); ++r)
            for (int v = 0; v < width; ++v) {
                Vec& value = values[r][v];
                if (!std::is_same_v<Sums, Window>)
                    fetch(&value + SQUARE * values.stride);  // the next square
                Vec gradient = fused(column_decay[v], value, sums(r, v));
                if (column_l1) gradient += times_sign(column_l1[v], value);
                value -= rate * direction(&value - origin, gradient, value);
            }
    });
}

FASTNN_APART void run_in_tiles(const Descend& op, const Context& context) {
    const Matrix& target = *op.parameter;
    const FixedTerms fixed(op, context);
    const bool renews = fixed.any() && !context.is_last_step();
    if (target.rounded && context.worker.rank == 0) Rounded(target).set_current(renews);
    // Adding straight to the weights rounds once per slab, which would lose a small decay, or the
    // small shares of a large batch.
    if (!fixed.any() && !op.velocity && !op.column_decay && !op.column_l1 && op.decay == 0 &&
        depth_of(op.terms, context) <= 4 * SLAB_DEPTH)
        return accumulate(target, 1, -context.rate, op.terms, context);

    const Terms terms(fixed.others(), 1, context);
    const Real decay = adam_decay(op, context.step);
    if (!fixed.any())
        return for_my_tiles(context, {0, target.rows}, target.columns, {terms.tile_rows()},
                            [&](const Tile& tile) {
                                terms.deliver(tile, tile.sums(), true, tile.in(target));
                                move_tile(op, tile, context.rate, decay, tile.sums());
                            });

    const auto move = [&](const Tile& tile, FixedSums sums) {
        if (!*fixed.others()) return move_tile(op, tile, context.rate, decay, sums);
        const Window others = tile.sums();
        terms.deliver(tile, others, true, tile.in(target));
        move_tile(op, tile, context.rate, decay,
                  [=](Index r, int v) FASTNN_ALWAYS { return sums(r, v) + others(r, v); });
    };
    fixed.for_my_part(move, [&](const Tile& square) {
        if (!renews) return;
        if (context.worker.size > 1)
            Rounded(target).claim_square(square.rows.end, square.columns.begin);
        Rounded(target).renew(square);
    });
}

FASTNN_APART void run_small(const Descend& op, const Context& context) {
    const Matrix& target = *op.parameter;
    const Real rate = context.rate, decay = adam_decay(op, context.step);
    const Vec* const origin = small_window(target, 0, 0)[0];
    const auto finish = [&](Index row, Index column, auto& sums, auto rows) FASTNN_ALWAYS {
        constexpr int height = rows;
        const Window values = small_window(target, row, column);
        const Vec own = op.column_decay ? *small_window(*op.column_decay, 0, column)[0] : Vec{};
        with_direction(op, decay, [&](auto direction) FASTNN_ALWAYS {
            FOR_UNROLLED (r, height) {
                Vec& value = *values[r];
                value -= rate * direction(&value - origin, sums[r] + own * value, value);
            }
        });
    };
    sum_small_terms(op.terms, target, context, finish);
}

FASTNN_INLINE void run(const Descend& op, const Context& context) {
    // A longer sum needs slabs to keep its digits.
    const bool is_small = max(op.parameter->rows, op.parameter->columns) <= STRIP &&
                          depth_of(op.terms, context) <= 2 * SLAB_DEPTH;
    is_small && !op.column_l1 ? run_small(op, context) : run_in_tiles(op, context);
}

}  // namespace
}  // namespace fastnn
