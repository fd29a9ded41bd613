// Costs and their gradients.
#pragma once

#include "context.hpp"

namespace fastnn {
namespace {

constexpr Real LEAST_COUNT = 1e-30;  // so that 0 log 0 is 0

// A unit's cost is `plain` + log(`factor`). Factors lie in [1, 2], so one logarithm serves many.
struct UnitCost {
    Vec plain, factor, slope;
};

// A cost that is a sum over independent units.
template <bool HasFactors, class OfUnit>
void unit_loss(const Loss& op, const Context& context, OfUnit unit) {
    const Matrix prediction = *op.prediction, target = *op.target;
    const Matrix delta = op.delta ? *op.delta : Matrix{};
    const Range rows = context.my_rows(prediction);
    for (Index row = rows.begin; row < rows.end; ++row) {
        const Real weight = op.row_weights ? *op.row_weights->entry(row, 0) : 1;
        Vec total = {};
        for (Index first = 0; first < prediction.columns; first += PANEL) {
            const Vec *predicted = &prediction.at(row, first), *wanted = &target.at(row, first);
            Vec* slopes = delta.data ? &delta.at(row, first) : nullptr;
            Vec plain = {}, product = splat(1);
            for (Index v = 0, left = min<Index>(PANEL, prediction.columns - first); left > 0;
                 ++v, left -= LANES) {
                const UnitCost cost = unit(predicted[v], wanted[v]);
                plain += first_lanes(cost.plain, left);
                product *= first_lanes(cost.factor, left, 1);
                if (slopes) slopes[v] = first_lanes(weight * cost.slope, left);
            }
            total += HasFactors ? plain + log(product) : plain;
        }
        context.job.row_losses[row] += op.scale * weight * sum_of(total);
    }
}

// LANES rows of a matrix of one column, which is stored a strip to a row.
FASTNN_INLINE Vec first_column(const Matrix& matrix, Index row) {
    Vec values;
    FOR_UNROLLED (r, LANES) values[r] = matrix.data[(row + r) * STRIP];
    return values;
}

// Calls visit(column, logits) for each class, with one of LANES rows in each lane.
template <class Visit>
FASTNN_INLINE void for_each_class(const Matrix& logits, Index row, Visit visit) {
    for (Index column = 0; column < logits.columns; column += LANES) {
        Vec square[LANES];
        FOR_UNROLLED (r, LANES) square[r] = logits.at(row + r, column);
        transpose(square);
        const int count = min<Index>(LANES, logits.columns - column);
        for (int c = 0; c < count; ++c) visit(column + c, square[c]);
    }
}

// Classes are often few, so the vectors run down the rows. The scratch holds a vector per class.
void softmax_loss(const Loss& op, const Context& context) {
    const Matrix logits = *op.prediction;
    Vec* classes = reinterpret_cast<Vec*>(context.worker.scratch);
    const Range rows = context.my_share(context.rows(logits), LANES);
    for (Index row = rows.begin; row < rows.end; row += LANES) {
        const Vec label = first_column(*op.target, row);
        const Vec weight = op.row_weights ? first_column(*op.row_weights, row) : splat(1);
        Vec top = splat(-INFINITE), total = {}, correct = {};
        for_each_class(logits, row, [&](Index c, Vec logit) {
            classes[c] = logit;
            top = max(top, logit);
            correct = label == Real(c) ? logit : correct;
        });
        for (Index c = 0; c < logits.columns; ++c) total += classes[c] = exp(classes[c] - top);

        const Vec cost = weight * (log(total) + (top - correct)), share = 1 / total;
        const int count = min<Index>(LANES, rows.end - row);
        double* losses = context.job.row_losses + row;
        const double scale = op.scale;
        for (int r = 0; r < count; ++r) losses[r] += scale * cost[r];
        for (Index column = 0; op.delta && column < logits.columns; column += LANES) {
            Vec square[LANES];
            FOR_UNROLLED (i, LANES) {
                const Index c = column + i;
                const Vec wanted = label == Real(c) ? splat(1) : Vec{};
                square[i] = c < logits.columns ? weight * (classes[c] * share - wanted) : Vec{};
            }
            transpose(square);
            // Rows past the end fall in the padding or beyond the batch, where nobody reads them.
            Vec* delta = &op.delta->at(row, column);
            const Index stride = op.delta->stride / LANES;
            FOR_UNROLLED (r, LANES) delta[r * stride] = square[r];
        }
    }
}

FASTNN_APART void run(const Loss& op, const Context& context) {
    switch (op.cost) {
        case Cost::squared_error:
            return unit_loss<false>(op, context, [](Vec output, Vec target) {
                const Vec error = output - target;
                return UnitCost{Real(0.5) * error * error, splat(1), error};
            });
        case Cost::cross_entropy:
            return unit_loss<true>(op, context, [](Vec logit, Vec target) {
                const Vec small = exp2(-LOG2_E * abs(logit)), total = 1 + small;
                return UnitCost{max(Vec{}, logit) - target * logit, total,
                                (logit > 0 ? splat(1) : small) / total - target};
            });
        case Cost::softmax:
            return softmax_loss(op, context);
        case Cost::poisson:
            return unit_loss<false>(op, context, [](Vec log_mean, Vec count) {
                const Vec error = exp(log_mean) - count;
                const Vec log_count = log(max(splat(LEAST_COUNT), count));
                return UnitCost{error + count * (log_count - log_mean), splat(1), error};
            });
        case Cost::huber:
            return unit_loss<false>(op, context, [level = Real(op.level)](Vec output, Vec target) {
                const Vec error = output - target, slope = clamp(error, -level, level);
                return UnitCost{slope * (error - Real(0.5) * slope), splat(1), slope};
            });
        case Cost::quantile:
            return unit_loss<false>(op, context, [level = Real(op.level)](Vec output, Vec target) {
                const Vec error = output - target;
                const Vec slope = error > 0 ? splat(1 - level) : error < 0 ? splat(-level) : Vec{};
                return UnitCost{slope * error, splat(1), slope};
            });
        case Cost::itself:
            return unit_loss<false>(op, context, [](Vec cost, Vec) {
                return UnitCost{cost, splat(1), splat(1)};
            });
        case Cost::count:
            static_assert(int(Cost::count) == 7, "a cost has no case here");
    }
}

}  // namespace
}  // namespace fastnn
