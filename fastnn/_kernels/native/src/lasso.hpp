// Exact sparse codes by an active-set method; docs/algorithms.md derives it.
#pragma once

#include "active_set.hpp"
#include "masks.hpp"

namespace fastnn {
namespace {

// As in ops.py.
constexpr double RIDGE = SINGLE ? 2e-6 : 1e-11, LOST = SINGLE ? 1e-2 : 1e-4;

// A sweep over all the atoms is dear once it reads so many values. It then names several, of which
// each is admitted if it still has this share of the best one's excess.
constexpr Index DEAR_SWEEP = 4096;
constexpr double STILL_WANTED = 0.4;
constexpr int CANDIDATE_VECTORS = 32 / LANES;

// Calls finish(column, start(column) - the sum of `count` rows, each times its factor).
template <class Start, class Row, class Finish>
FASTNN_INLINE void subtract_rows(const Matrix matrix, Index count, Start start, Row row_of,
                                 Finish finish) {
    constexpr int MOST = 8;
    const Index vectors = ceil_div(matrix.columns, LANES);
    for (Index first = 0; first < vectors; first += MOST)
        with_constant<MOST>(min<Index>(MOST, vectors - first), [&](auto constant) FASTNN_ALWAYS {
            constexpr int width = constant;
            const Index column = first * LANES;
            Vec sum[width];
            FOR_UNROLLED (v, width) sum[v] = start(column + v * LANES);
            const Real* const top = matrix.entry(0, column);
            for (Index i = 0; i < count; ++i) {
                const auto [row, factor] = row_of(i);
                const Vec* values = reinterpret_cast<const Vec*>(top + row * matrix.stride);
                FOR_UNROLLED (v, width) sum[v] -= factor * values[v];
            }
            FOR_UNROLLED (v, width) finish(column + v * LANES, sum[v]);
        });
}

// One row's problem.
class Coder {
  public:
    static Index bytes(const Lasso& op) {
        return 2 * vector_bytes(op) + ActiveSet::bytes(op.correlations->columns);
    }

    Coder(const Lasso& op, Index row, const Context& context)
        : op_(op),
          context_(context),
          row_(row),
          n_atoms_(op.correlations->columns),
          residual_(reinterpret_cast<Real*>(context.worker.scratch)),
          factors_(residual_ + vector_bytes(op) / sizeof(Real)),
          active_(n_atoms_, context.worker.scratch + 2 * vector_bytes(op)),
          alpha_(op.alpha) {}

    // Makes at most `limit` sweeps. Returns -1 when done or, if the inverse is lost on the way, the
    // limit that stops just short of that.
    Index solve(Index limit) {
        for (Index round = 0;; ++round) {
            const double error = sweep(), best = find_candidates();
            if (round == 0) largest_ = high_ = best;
            if (round == 0 && op_.lengths) alpha_ = best;
            if (error > LOST * largest_) return round - 1;
            if (round == limit || context_.cancelled()) break;
            const double enough = max(op_.tol * alpha_, 4 * (EPSILON * largest_ + error));
            if (best - alpha_ > enough && active_.size() < n_atoms_) admit_candidates(best, enough);
            else if (!op_.lengths || !approach_bound()) break;
        }
        write_code();
        return -1;
    }

  private:
    static Index vector_bytes(const Lasso& op) {
        return round_up(op.correlations->columns, STRIP) * sizeof(Real);
    }
    static Vec& at(Real* array, Index i) { return *reinterpret_cast<Vec*>(array + i); }

    Real target(Index atom) const {
        const Real pull = op_.predicted ? op_.beta * *op_.predicted->entry(row_, atom) : 0;
        return *op_.correlations->entry(row_, atom) + pull;
    }

    Real masked_overlap(Index a, Index b) const {
        const Matrix &atoms = *op_.atoms, &mask = *op_.mask;
        Vec sum = {};
        for (Index c = 0; c < mask.columns; c += LANES)
            sum += mask.at(row_, c) * atoms.at(a, c) * atoms.at(b, c);
        return sum_of(sum);
    }

    // Where a mask hides most of an atom, rounding still goes by its whole length.
    double ridge(Index atom) const { return RIDGE * *op_.gram->entry(atom, atom); }

    // Sets the residual to each idle atom's correlation with what the active ones leave unexplained.
    // Returns the largest error in theirs, which are known, as a measure of the rounding so far.
    double sweep() {
        const Matrix correlations = *op_.correlations, *const predicted = op_.predicted;
        const Index row = row_, size = active_.size();
        const Real beta = op_.beta;
        Real *const residual = residual_, *const factors = factors_;
        const auto start = [=](Index c) FASTNN_ALWAYS {
            return predicted ? correlations.at(row, c) + beta * predicted->at(row, c)
                             : correlations.at(row, c);
        };
        const auto finish = [=](Index c, Vec x) FASTNN_ALWAYS { at(residual, c) = x; };
        if (op_.mask) {
            const Matrix decoded = *op_.decoded;
            subtract_rows(
                *op_.atoms, size, [](Index) { return Vec{}; },
                [&](Index i) { return std::pair(active_.atom(i), Real(-active_.coefficient(i))); },
                [&](Index c, Vec x) { decoded.at(row, c) = x * op_.mask->at(row, c); });
            subtract_rows(*op_.columns, size ? op_.mask->columns : 0, start,
                          [=](Index i) { return std::pair(i, *decoded.entry(row, i)); }, finish);
        } else {
            for (Index i = 0; i < size; ++i) factors[i] = active_.coefficient(i);
            subtract_rows(*op_.gram, size, start,
                          [&](Index i) { return std::pair(active_.atom(i), factors[i]); }, finish);
        }
        double error = 0;
        for (Index i = 0; i < size; ++i) {
            const Index atom = active_.atom(i);
            const double due =
                (op_.beta + ridge(atom)) * active_.coefficient(i) + alpha_ * active_.sign(i);
            error = max(error, __builtin_fabs(residual[atom] - due));
            residual[atom] = 0;
        }
        return error;
    }

    // Each lane of the candidates gets the best of its own share of the atoms. Returns the largest.
    Real find_candidates() {
        Vec tops[CANDIDATE_VECTORS] = {}, places[CANDIDATE_VECTORS] = {};
        const bool is_positive = op_.positive;
        for (Index first = 0; first < n_atoms_; first += CANDIDATE_VECTORS * LANES)
            FOR_UNROLLED (v, CANDIDATE_VECTORS) {
                if (first + v * LANES >= n_atoms_) break;
                const Vec x = at(residual_, first + v * LANES), pull = is_positive ? x : abs(x);
                places[v] = pull > tops[v] ? splat(first) : places[v];
                tops[v] = pull > tops[v] ? pull : tops[v];
            }
        FOR_UNROLLED (v, CANDIDATE_VECTORS) pulls_[v] = tops[v], places_[v] = places[v];
        return best_pull();
    }

    FASTNN_INLINE Real best_pull() const {
        Vec top = pulls_[0];
        FOR_UNROLLED (v, CANDIDATE_VECTORS) top = max(top, pulls_[v]);
        return max_of(top);
    }

    FASTNN_INLINE Index take_candidate(Real pull) {
        std::uint32_t lesser = 0;
        FOR_UNROLLED (v, CANDIDATE_VECTORS) lesser |= below(pulls_[v], splat(pull)) << v * LANES;
        const int lane = __builtin_ctz(~lesser);
        reinterpret_cast<Real*>(pulls_)[lane] = 0;
        return Index(reinterpret_cast<Real*>(places_)[lane]) + lane;
    }

    // The active atoms' rows are in cache, and the candidate's is not.
    FASTNN_INLINE double meet(Index atom) {
        if (op_.mask) return active_.meet([&](Index other) { return masked_overlap(other, atom); });
        const Real* const column = op_.gram->entry(0, atom);
        const Index stride = op_.gram->stride;
        return active_.meet([=](Index other) { return column[other * stride]; });
    }

    void admit_candidates(double pull, double enough) {
        const double wanted = max(enough, STILL_WANTED * (pull - alpha_));
        const bool takes_more = op_.mask || active_.size() * n_atoms_ >= DEAR_SWEEP;
        for (bool is_first = true; pull - alpha_ >= wanted; pull = best_pull(), is_first = false) {
            const Index atom = take_candidate(pull);
            const double sign = residual_[atom] < 0 ? -1 : 1, explained = meet(atom);
            const double excess = (is_first ? pull : sign * (target(atom) - explained)) - alpha_;
            if (!(excess >= wanted)) continue;
            const double own = op_.mask ? masked_overlap(atom, atom) : *op_.gram->entry(atom, atom);
            const double extra = op_.beta + ridge(atom);
            active_.admit(atom, sign, excess, own + extra, extra);
            if (!takes_more) return;
        }
    }

    // At the optimum for one alpha, goes to the next as in scalar.py. False if there is none.
    bool approach_bound() {
        const double length = *op_.lengths->entry(row_, 0);
        double gap = length - op_.bound;
        for (Index i = 0; i < active_.size(); ++i)
            gap -= active_.coefficient(i) * (target(active_.atom(i)) + alpha_ * active_.sign(i));
        (gap > 0 ? high_ : low_) = alpha_;
        const bool is_met = __builtin_fabs(gap) <= op_.tol * op_.bound + 4 * EPSILON * length;
        if (is_met || !(high_ - low_ > 4 * EPSILON * largest_)) return false;
        const double slope = active_.slope();
        double next = slope > 0 ? __builtin_sqrt(max(alpha_ * alpha_ - gap / slope, 0.0)) : 0;
        if (!(max(low_, alpha_ / 2) < next && next < high_)) next = (low_ + high_) / 2;
        active_.shift(next - alpha_);
        alpha_ = next;
        return true;
    }

    void write_code() const {
        const Matrix output = *op_.output;
        Vec overflow = {};  // correlations that overflowed make the loss NaN
        for (Index c = 0; c < n_atoms_; c += LANES)
            overflow += 0 * at(residual_, c), output.at(row_, c) = Vec{};
        double norm = 0;
        for (Index i = 0; i < active_.size(); ++i)
            norm += __builtin_fabs(*output.entry(row_, active_.atom(i)) = active_.coefficient(i));
        context_.job.row_losses[row_] += op_.alpha * norm + sum_of(overflow);
    }

    const Lasso& op_;
    const Context& context_;
    const Index row_, n_atoms_;
    Real *const residual_, *const factors_;
    ActiveSet active_;
    double alpha_, largest_ = 0, low_ = 0, high_ = 0;  // the bound's alpha is between the last two
    Vec pulls_[CANDIDATE_VECTORS], places_[CANDIDATE_VECTORS];
};

FASTNN_APART void run(const Lasso& op, const Context& context) {
    const Range rows = context.my_rows(*op.output);
    for (Index row = rows.begin; row < rows.end; ++row) {
        // Every admission lowers the cost, so only rounding could keep this going to the limit.
        Index limit = 20 * op.gram->columns + 200;
        while (limit >= 0) limit = Coder(op, row, context).solve(limit);
        renew_masks(*op.output, {row, row + 1});
    }
}

}  // namespace
}  // namespace fastnn
