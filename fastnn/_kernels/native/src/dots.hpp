// A matrix times a transposed one, as dot products. With few rows or few columns in the result,
// that costs less than transposing the right factor.
#pragma once

#include "passes.hpp"

namespace fastnn {
namespace {

constexpr int DOT_ROWS = REGISTERS == 32 ? 6 : 3, DOT_COLUMNS = LANES < 4 ? LANES : 4;

// lanes[r][c] gets the products of a row of each factor, summed but for the lanes of one vector.
template <int Rows>
FASTNN_APART void dot_block(const Matrix left, Index row, const Matrix right, Index column,
                            Vec (*lanes)[LANES], int first) {
    Vec block[Rows][DOT_COLUMNS] = {};
    const Index left_stride = left.stride / LANES, right_stride = right.stride / LANES;
    for (Index panel = 0; panel < left.columns; panel += PANEL) {
        const Vec *x = &left.at(row, panel), *w = &right.at(column + first, panel);
        for (const Vec* end = x + ceil_div(min<Index>(PANEL, left.columns - panel), LANES); x < end;
             ++x, ++w) {
            Vec factors[Rows];
            FOR_UNROLLED (r, Rows) factors[r] = in_register(x[r * left_stride]);
            FOR_UNROLLED (c, DOT_COLUMNS) {
                const Vec weights = in_register(w[c * right_stride]);
                FOR_UNROLLED (r, Rows) block[r][c] += factors[r] * weights;
            }
        }
    }
    FOR_UNROLLED (r, Rows)
        FOR_UNROLLED (c, DOT_COLUMNS) lanes[r][first + c] = block[r][c];
}

// Sets `sums` to these rows of left @ rightᵀ, at these columns.
void take_dots(const Matrix& left, const Matrix& right, Range rows, Range columns, SumRow* sums) {
    for (Index column = columns.begin, v = 0; column < columns.end; column += LANES, ++v)
        for (Index row = rows.begin; row < rows.end; row += DOT_ROWS) {
            const int height = min<Index>(DOT_ROWS, rows.end - row);
            Vec lanes[DOT_ROWS][LANES];
            int c = 0;
            for (; c < min<Index>(LANES, columns.end - column); c += DOT_COLUMNS)
                with_constant<DOT_ROWS>(
                    height, [&](auto h) { dot_block<h>(left, row, right, column, lanes, c); });
            for (int r = 0; r < height; ++r) {
                Vec square[LANES];
                FOR_UNROLLED (i, LANES) square[i] = i < c ? lanes[r][i] : Vec{};
                sums[row - rows.begin + r][v] = sums_of(square);
            }
        }
}

}  // namespace
}  // namespace fastnn
