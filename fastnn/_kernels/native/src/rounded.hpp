// The fixed-point copies of weights between stochastic units, one for each direction.
//
// Both hold the same numbers, so a Gibbs chain is an exact sampler of the rounded model. The
// quantum follows from the shape alone. Large weights do not coarsen it, but make sums widen more
// often.
#pragma once

#include "blocks.hpp"
#include "tiles.hpp"

namespace fastnn {
namespace {

constexpr double INPUT_ERROR = 0.005;  // rms, of a unit whose inputs are all on
constexpr double COARSEST_QUANTUM = 0x1p-11;
constexpr int SQUARE = BLOCK_DEPTH, SQUARE_BANDS = SQUARE / BAND;  // the weights renewed together

// Precedes the blocks. rounding.py sets the first field.
struct alignas(64) RoundedState {
    Index fewest_rows;  // of a product that repays the rounding
    Flag is_current;
    Index n_beyond;  // squares with a weight that 16 bits cannot hold
};

class Rounded {
  public:
    explicit Rounded(const Matrix& weights) : weights_(weights), state_(*weights.rounded) {}

    // A dithered value's error has a variance of a sixth of the quantum's square.
    Real quantum() const {
        const double side = max(weights_.rows, weights_.columns);
        return min(COARSEST_QUANTUM, INPUT_ERROR * __builtin_sqrt(6 / side));
    }

    // The blocks of the band that begins at a column of the result, by depth.
    Block* band(bool transposed, Index column) const {
        const Index down = ceil_div(weights_.rows, SQUARE),
                    along = ceil_div(weights_.columns, SQUARE);
        Block* const first = reinterpret_cast<Block*>(&state_ + 1);
        return transposed ? first + down * along * SQUARE_BANDS + column / BAND * along
                          : first + column / BAND * down;
    }

    // For whoever changes the weights.
    void set_current(bool is_current) const {
        if (__atomic_load_n(&state_.is_current, __ATOMIC_RELAXED) != is_current)
            __atomic_store_n(&state_.is_current, is_current, __ATOMIC_RELAXED);
    }

    // Whether a product of so many rows should use them. The whole team must ask together.
    bool prepare(Index rows, const Context& context) const {
        if (rows < state_.fewest_rows) return false;
        if (!__atomic_load_n(&state_.is_current, __ATOMIC_RELAXED)) {
            for_my_tiles(context, {0, weights_.rows}, weights_.columns, {SQUARE, SQUARE, SQUARE},
                         [&](const Tile& square) { renew(square); });
            if (context.worker.size > 1) wait_for_team(context.worker);
            set_current(true);
        }
        return !__atomic_load_n(&state_.n_beyond, __ATOMIC_RELAXED);
    }

    // The transposed blocks of a square, most of which other threads read.
    void claim_square(Index top, Index left) const {
        for (int b = 0; b < SQUARE_BANDS && top < weights_.rows; ++b)
            claim(band(true, top + b * BAND) + left / SQUARE, sizeof(Block));
    }

    FASTNN_APART void renew(const Tile& square) const {
        const Index top = square.rows.begin, left = square.columns.begin;
        const Index rows = square.rows.size(), columns = square.columns.size();
        if (weights_.data)
            return renew(View<Real>{weights_.entry(top, left), rows, columns, weights_.stride, 1},
                         top, left);
        with_view(*weights_.home, false, [&](auto view) {
            view.data = view.entry(top, left), view.rows = rows, view.columns = columns;
            renew(view, top, left);
        });
    }

  private:
    template <class Stored>
    FASTNN_APART void renew(const View<Stored> square, Index top, Index left) const {
        const Real scale = Dither::ONE / quantum();
        Block *ups[SQUARE_BANDS], *downs[SQUARE_BANDS];
        const int n_ups = ceil_div(square.columns, BAND), n_downs = ceil_div(square.rows, BAND);
        Largest largest;
        for (int b = 0; b < SQUARE_BANDS; ++b) {
            ups[b] = band(false, left + b * BAND) + top / SQUARE;
            downs[b] = band(true, top + b * BAND) + left / SQUARE;
        }
        for (int b = 0; b < n_ups; ++b) {
            const Index first = b * BAND;
            const auto fill = [&](auto read) FASTNN_ALWAYS {
                fill_block(*ups[b], square.rows, Dither(top, left + first),
                           [&](Index r, int c) FASTNN_ALWAYS {
                               const Vec values = scale * read(r, first + c);
                               largest.add(values);
                               return values;
                           });
            };
            if (square.column_stride == 1 && first + BAND <= square.columns)
                fill([=](Index r, Index c) FASTNN_ALWAYS {
                    return load_some(square.data + r * square.row_stride + c, LANES);
                });
            else
                fill([=](Index r, Index c)
                         FASTNN_ALWAYS { return c < square.columns ? square.at(r, c) : Vec{}; });
        }
        const Real most = largest.value() / Dither::ONE + 1;
        const bool is_beyond = !(most < MOST_SHORT), was_beyond = (*ups)->largest == MOST_SHORT;
        if (is_beyond != was_beyond)
            __atomic_fetch_add(&state_.n_beyond, is_beyond - was_beyond, __ATOMIC_RELAXED);
        if (is_beyond) return void((*ups)->largest = MOST_SHORT);
        for (int i = 0; i < n_downs; ++i) {
            for (int j = 0; j < n_ups; ++j)
                transpose_band(ups[j]->rows + i * BAND, downs[i]->rows + j * BAND);
            set_limits(*downs[i], most);
        }
        for (int j = 0; j < n_ups; ++j) set_limits(*ups[j], most);
    }

    const Matrix& weights_;
    RoundedState& state_;
};

}  // namespace
}  // namespace fastnn
