// Operations that treat each row on its own.
#pragma once

#include "marks.hpp"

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
            Normal ? stream.normal(row, column, draws) : stream.uniform(row, column, draws);
            for (int r = 0; r < rows.size(); ++r)
                output.at(row + r, column) =
                    output.unpadded(apply(input.at(row + r, column), draws[r]), column);
        }
        renew_marks(output, rows);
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

FASTNN_APART void run(const MultiplyAdd& op, const Context& context) {
    const Matrix output = *op.output;
    const Real scale = op.scale, low = op.low, high = op.high;
    const Range rows = context.my_rows(output);
    for (Index row = rows.begin; row < rows.end; ++row) {
        for (Index column = 0; column < output.columns; column += LANES) {
            const auto operand = [&](const Matrix* matrix, Real absent) {
                return matrix ? matrix->at(matrix->rows == 1 ? 0 : row, column) : splat(absent);
            };
            const Vec value = scale * operand(op.x, 1) * operand(op.y, 1) + operand(op.z, 0);
            output.at(row, column) = output.unpadded(clamp(value, low, high), column);
        }
    }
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
