// Lu and Ito's min-max combination, with a row in each lane.
#pragma once

#include "simd.hpp"

namespace fastnn {
namespace {

// Hands out the columns of up to LANES rows in order, and checks them on the way.
class ColumnReader {
  public:
    ColumnReader(const Real* data, Index rows, Index columns) : columns_(columns) {
        for (Index r = 0; r < LANES; ++r) rows_[r] = data + min(r, rows - 1) * columns;
    }

    FASTNN_INLINE Vec next(Index column) {
        if (column % LANES == 0) read_square(column);
        return square_[column % LANES];
    }

    bool all_finite() const { return !unequal(zero_if_finite_, Vec{}); }

  private:
    FASTNN_APART void read_square(Index column) {
        Vec square[LANES], check = {};
        if (column + LANES <= columns_) {
            FOR_UNROLLED (r, LANES) {
                __builtin_prefetch(rows_[r] + column + 256 / sizeof(Real));
                square[r] = load_unaligned(rows_[r] + column);
            }
        } else {
            std::memset(square_, 0, sizeof square_);
            for (int r = 0; r < LANES; ++r)
                std::memcpy(square_ + r, rows_[r] + column, (columns_ - column) * sizeof(Real));
            FOR_UNROLLED (r, LANES) square[r] = square_[r];
        }
        transpose(square);
        FOR_UNROLLED (c, LANES) check += 0 * (square_[c] = square[c]);
        zero_if_finite_ += check;
    }

    Vec square_[LANES], zero_if_finite_ = {};
    const Real* rows_[LANES];
    const Index columns_;
};

FASTNN_INLINE void combine(ColumnReader& reader, const Index* parts, Index classes, Vec* scores) {
    for (Index c = 0; c < classes; ++c) scores[c] = splat(INFINITE);
    Index module = 0;
    for (Index i = 0; i < classes; ++i)
        for (Index j = i + 1; j < classes; ++j) {
            Vec best = splat(-INFINITE);
            for (Index k = 0; k < parts[i]; ++k) {
                Vec worst = reader.next(module++);
                for (Index l = 1; l < parts[j]; ++l) worst = min(worst, reader.next(module++));
                best = max(best, worst);
            }
            scores[i] = min(scores[i], best);
            scores[j] = min(scores[j], 1 - best);
        }
}

bool min_max(const void* outputs, Index rows, Index modules, const Index* parts, Index classes,
             void* scores, void* scratch) {
    Vec* lanes = static_cast<Vec*>(scratch);
    bool finite = true;
    for (Index row = 0; row < rows; row += LANES) {
        const Index count = min<Index>(LANES, rows - row);
        ColumnReader reader(static_cast<const Real*>(outputs) + row * modules, count, modules);
        combine(reader, parts, classes, lanes);
        finite &= reader.all_finite();
        Real* result = static_cast<Real*>(scores) + row * classes;
        for (Index r = 0; r < count; ++r)
            for (Index c = 0; c < classes; ++c) result[r * classes + c] = lanes[c][r];
    }
    return finite;
}

}  // namespace
}  // namespace fastnn
