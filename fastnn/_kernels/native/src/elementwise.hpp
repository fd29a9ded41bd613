// Operations that treat each row on its own.
#pragma once

#include "masks.hpp"

namespace fastnn {
namespace {

// output = apply(input, draw), with normal or uniform draws.
template <bool Normal, class Apply>
void corrupt(const Corrupt& op, const Context& context, Apply apply) {
    const Matrix input = *op.input, output = *op.output;
    const Stream stream = context.stream(op.stream);
    const Range mine = context.my_rows(output);
    for (Index row = mine.begin; row < mine.end; row += DRAW_ROWS) {
        const Range rows{row, min(mine.end, row + DRAW_ROWS)};
        for (Index column = 0; column < output.columns; column += LANES) {
            Vec draws[DRAW_ROWS];
            Normal ? stream.normal(row, column, draws)
                   : stream.uniform(row, column, draws, output.columns - column);
            for (int r = 0; r < rows.size(); ++r)
                output.at(row + r, column) =
                    output.unpadded(apply(input.at(row + r, column), draws[r]), column);
        }
        renew_masks(output, rows);
    }
}

FASTNN_APART void run(const Corrupt& op, const Context& context) {
    const Real level = op.level, gain = op.noise == Noise::dropout ? 1 / (1 - op.level) : 1;
    const Vec low = splat(op.low), high = splat(op.high);
    switch (op.noise) {
        case Noise::gaussian:
            return corrupt<true>(op, context, [=](Vec x, Vec z) { return x + level * z; });
        case Noise::masking:
        case Noise::dropout:
            return corrupt<false>(op, context,
                                  [=](Vec x, Vec u) { return u < level ? Vec{} : gain * x; });
        case Noise::salt_pepper:
            return corrupt<false>(op, context, [=](Vec x, Vec u) {
                return u < level / 2 ? low : u < level ? high : x;
            });
        case Noise::bernoulli:
            return corrupt<false>(op, context,
                                  [](Vec x, Vec u) { return u < x ? splat(1) : Vec{}; });
    }
}

template <Function Kind>
FASTNN_INLINE Vec evaluate(Vec x) {
    if constexpr (Kind == Function::sigmoid) return sigmoid(x);
    if constexpr (Kind == Function::softplus) return softplus(x);
    if constexpr (Kind == Function::exp) return exp(x);
    if constexpr (Kind == Function::reciprocal) return 1 / x;
    if constexpr (Kind == Function::inverse_sqrt) return 1 / sqrt(x);
    return x;
}

template <Function Kind>
FASTNN_APART void multiply_add(const MultiplyAdd& op, Range rows) {
    const Matrix output = *op.output;
    const Real scale = op.scale, low = op.low, high = op.high;
    for (Index first = 0; first < output.columns; first += PANEL) {
        const Index last = (min<Index>(PANEL, output.columns - first) - 1) / LANES;
        for (Index row = rows.begin; row < rows.end; ++row) {
            const auto start = [&](const Matrix* matrix) {
                return matrix ? &matrix->at(matrix->rows == 1 ? 0 : row, first) : nullptr;
            };
            const Vec *x = start(op.x), *y = start(op.y), *z = start(op.z);
            Vec* results = &output.at(row, first);
            for (Index v = 0; v <= last; ++v) {
                const Vec value = scale * x[v] * (y ? y[v] : splat(1)) + (z ? z[v] : Vec{});
                results[v] = evaluate<Kind>(clamp(value, low, high));
            }
            results[last] = output.unpadded(results[last], first + last * LANES);
        }
    }
    renew_masks(output, rows);
}

FASTNN_APART void run(const MultiplyAdd& op, const Context& context) {
    with_constant<6>(int(op.function) + 1, [&](auto number) {
        multiply_add<Function(number - 1)>(op, context.my_rows(*op.output));
    });
}

FASTNN_APART void run(const Resize& op, const Context& context) {
    const Matrix input = *op.input, output = *op.output;
    const Range rows = context.my_rows(output);
    for (Index row = rows.begin; row < rows.end; ++row)
        for (Index c = 0; c < output.columns; c += LANES)
            output.at(row, c) = c < op.columns ? output.unpadded(input.at(row, c), c) : Vec{};
    renew_masks(output, rows);
}

FASTNN_APART void run(const Choose& op, const Context& context) {
    const Matrix logits = *op.logits, output = *op.output;
    const Stream stream = context.stream(op.stream);
    const Range rows = context.my_rows(output);
    for (Index row = rows.begin; row < rows.end; ++row) {
        Real top = -INFINITE, total = 0;
        for (Index c = op.first; c < output.columns; ++c) top = max(top, *logits.entry(row, c));
        for (Index c = op.first; c < output.columns; ++c)
            *output.entry(row, c) = total += exp(splat(*logits.entry(row, c) - top))[0];
        Vec draws[DRAW_ROWS];
        stream.uniform(row, op.first, draws);
        const Real threshold = draws[row % DRAW_ROWS][0] * total;
        Index chosen = op.first;
        while (chosen + 1 < output.columns && *output.entry(row, chosen) <= threshold) ++chosen;
        for (Index c = op.first; c < output.columns; ++c) *output.entry(row, c) = c == chosen;
    }
    renew_masks(output, rows);
}

FASTNN_APART void run(const Center& op, const Context& context) {
    const Matrix input = *op.input, offset = *op.offset, output = *op.output;
    const Range rows = context.my_rows(output);
    for (Index row = rows.begin; row < rows.end; ++row) {
        Vec dot = {};
        for (Index column = 0; column < output.columns; column += LANES) {
            const Vec centered = input.at(row, column) - offset.at(0, column);
            output.at(row, column) = centered;
            dot += centered * offset.at(0, column);
        }
        *op.correction->entry(row, 0) = 1 - sum_of(dot);
    }
}

FASTNN_APART void run(const Normalize& op, const Context& context) {
    const Matrix matrix = *op.matrix;
    const Range rows = context.my_rows(matrix);
    for (Index row = rows.begin; row < rows.end; ++row) {
        Vec squares = {};
        for (Index c = 0; c < matrix.columns; c += LANES)
            squares += matrix.at(row, c) * matrix.at(row, c);
        const Real length = __builtin_sqrt(sum_of(squares));
        if (length == 0) continue;
        // An overflowing length must show as divergence, not as a row of zeros.
        const Real factor = length == INFINITE ? length : 1 / length;
        for (Index c = 0; c < matrix.columns; c += LANES) matrix.at(row, c) *= factor;
    }
}

}  // namespace
}  // namespace fastnn
