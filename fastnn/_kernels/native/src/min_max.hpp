// Lu and Ito's min-max combination, with a row in each lane.
#pragma once

#include "simd.hpp"

namespace fastnn {
namespace {

// Hands out the columns of up to LANES rows in order, a run at a time, and checks them on the way.
class ColumnReader {
  public:
    static constexpr Index RUN = 64;

    ColumnReader(const Real* data, Index rows, Index columns) : columns_(columns) {
        for (Index r = 0; r < LANES; ++r) rows_[r] = data + min(r, rows - 1) * columns;
    }

    FASTNN_APART const Vec* next_run() {
        const Index end = min(columns_, column_ + RUN);
        for (Vec* square = run_; column_ < end; column_ += LANES, square += LANES) read(square);
        return run_;
    }

    bool all_finite() const { return !unequal(zero_if_finite_, Vec{}); }

  private:
    FASTNN_INLINE void read(Vec* into) {
        // Memory is slow at so many short streams, so the next rows are fetched as one.
        const Real* const ahead = rows_[0] + (columns_ + column_) * LANES;
        for (Index i = 0; i < LANES * LANES; i += 64 / sizeof(Real)) __builtin_prefetch(ahead + i);
        Vec square[LANES], checks[2] = {};
        if (column_ + LANES <= columns_) {
            FOR_UNROLLED (r, LANES) square[r] = load_unaligned(rows_[r] + column_);
        } else {
            std::memset(into, 0, sizeof square);
            for (int r = 0; r < LANES; ++r)
                std::memcpy(into + r, rows_[r] + column_, (columns_ - column_) * sizeof(Real));
            FOR_UNROLLED (r, LANES) square[r] = into[r];
        }
        transpose(square);
        FOR_UNROLLED (c, LANES) checks[c % 2] += 0 * (into[c] = square[c]);
        zero_if_finite_ += checks[0] + checks[1];
    }

    Vec run_[RUN], zero_if_finite_ = {};
    const Real* rows_[LANES];
    const Index columns_;
    Index column_ = 0;
};

// With the same few parts in every class, `Parts` is their number, and its loops are unrolled.
template <int Parts>
FASTNN_APART void combine(ColumnReader& reader, const Index* parts, Index classes, Vec* scores) {
    const Vec *column = nullptr, *end = nullptr;
    const auto next = [&]() FASTNN_ALWAYS {
        if (__builtin_expect(column == end, false))
            column = reader.next_run(), end = column + ColumnReader::RUN;
        return *column++;
    };
    for (Index c = 0; c < classes; ++c) scores[c] = splat(INFINITE);
    for (Index i = 0; i < classes; ++i) {
        Vec own = scores[i];
        for (Index j = i + 1; j < classes; ++j) {
            Vec best = splat(-INFINITE);
            for (Index k = 0; k < (Parts ? Parts : parts[i]); ++k) {
                Vec worst = next();
                for (Index l = 1; l < (Parts ? Parts : parts[j]); ++l) worst = min(worst, next());
                best = max(best, worst);
            }
            own = min(own, best);
            scores[j] = min(scores[j], 1 - best);
        }
        scores[i] = own;
    }
}

bool min_max(const void* outputs, Index rows, Index modules, const Index* parts, Index classes,
             void* scores, void* scratch) {
    Vec* lanes = static_cast<Vec*>(scratch);
    Index even = parts[0];
    for (Index c = 1; c < classes; ++c) even *= parts[c] == parts[0];
    const auto combine_all = even == 1   ? combine<1>
                             : even == 2 ? combine<2>
                             : even == 3 ? combine<3>
                                         : combine<0>;
    bool finite = true;
    for (Index row = 0; row < rows; row += LANES) {
        const Index count = min<Index>(LANES, rows - row);
        ColumnReader reader(static_cast<const Real*>(outputs) + row * modules, count, modules);
        combine_all(reader, parts, classes, lanes);
        finite &= reader.all_finite();
        Real* result = static_cast<Real*>(scores) + row * classes;
        for (Index r = 0; r < count; ++r)
            for (Index c = 0; c < classes; ++c) result[r * classes + c] = lanes[c][r];
    }
    return finite;
}

}  // namespace
}  // namespace fastnn
