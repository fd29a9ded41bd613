// Exact sparse codes by an active-set method; docs/algorithms.md derives it.
#pragma once

#include "masks.hpp"

namespace fastnn {
namespace {

// Rounding leaves a Gram matrix slightly indefinite. Its diagonal counts as larger by this share.
constexpr double RIDGE = SINGLE ? 2e-6 : 1e-11;

// The atoms in use, each flipped so that its coefficient is positive, and the inverse of their Gram
// matrix. Each one's correlation with the residual is exactly alpha.
class ActiveSet {
  public:
    static Index bytes(Index atoms) { return (atoms + 5) * padded(atoms) * sizeof(double); }

    ActiveSet(const Lasso& op, char* scratch)
        : gram_(*op.gram), beta_(op.beta), stride_(padded(gram_.columns)) {
        atoms_ = reinterpret_cast<Index*>(scratch);
        signs_ = reinterpret_cast<double*>(atoms_ + stride_);
        sizes_ = signs_ + stride_;
        direction_ = sizes_ + stride_;
        overlaps_ = direction_ + stride_;
        inverse_ = overlaps_ + stride_;
    }

    Index size() const { return size_; }
    Index atom(Index i) const { return atoms_[i]; }
    double extra_length(Index atom) const { return beta_ + RIDGE * *gram_.entry(atom, atom); }
    double sign(Index i) const { return signs_[i]; }
    Real coefficient(Index i) const { return signs_[i] * sizes_[i]; }

    // Raises an atom whose correlation is `excess` beyond alpha until that excess is gone, moving
    // the others to keep theirs. One whose coefficient reaches zero on the way leaves.
    void admit(Index atom, double sign, double excess) {
        for (double raised = 0;;) {
            const double curvature = find_direction(atom, sign);
            double step = excess / curvature;
            Index blocker = -1;
            for (Index i = 0; i < size_; ++i)
                if (sizes_[i] < step * direction_[i]) step = sizes_[blocker = i] / direction_[i];
            for (Index i = 0; i < size_; ++i)
                sizes_[i] = max(0.0, sizes_[i] - step * direction_[i]);
            raised += step;
            if (blocker < 0) return append(atom, sign, raised, curvature);
            excess = max(0.0, excess - step * curvature);
            remove(blocker);
        }
    }

  private:
    static constexpr int WIDTH = VECTOR_BYTES / sizeof(double);
    typedef double Doubles __attribute__((vector_size(VECTOR_BYTES), may_alias));

    static Index padded(Index atoms) { return STRIP * (ceil_div(atoms, STRIP) | 1); }
    static Doubles& at(double* array, Index i) { return *reinterpret_cast<Doubles*>(array + i); }
    double* inverse_row(Index i) const { return inverse_ + i * stride_; }

    // Expresses the atom in the active ones, and returns the squared length of what is left over.
    // Like the inverse's rows, the direction is zero from `size_` to the end of its vector.
    double find_direction(Index atom, double sign) {
        const Index size = size_;
        for (Index i = 0; i < size; ++i)
            overlaps_[i] = sign * signs_[i] * *gram_.entry(atom, atoms_[i]);
        at(direction_, size / WIDTH * WIDTH) = Doubles{};
        for (Index j = 0; j < size; j += WIDTH) {
            Doubles sum = {};
            for (Index i = 0; i < size; ++i) sum += overlaps_[i] * at(inverse_row(i), j);
            at(direction_, j) = sum;
        }
        const double length = *gram_.entry(atom, atom) + extra_length(atom);
        double left = length;
        for (Index i = 0; i < size; ++i) left -= overlaps_[i] * direction_[i];
        return max(left, RIDGE * length);
    }

    // inverse += factor * direction directionᵀ
    void add_outer(double factor) {
        const Index size = size_;
        for (Index i = 0; i < size; ++i) {
            const double scale = factor * direction_[i];
            double *row = inverse_row(i), *direction = direction_;
            for (Index j = 0; j < size; j += WIDTH) at(row, j) += scale * at(direction, j);
        }
    }

    void append(Index atom, double sign, double size, double curvature) {
        const Index last = size_++;
        atoms_[last] = atom, signs_[last] = sign, sizes_[last] = size;
        if (last % WIDTH == 0)
            for (Index i = 0; i < last; ++i) at(inverse_row(i), last) = Doubles{};
        for (Index j = 0; j <= last; j += WIDTH) at(inverse_row(last), j) = Doubles{};
        direction_[last] = -1;
        add_outer(1 / curvature);
    }

    void remove(Index gone) {
        for (Index j = 0; j < size_; j += WIDTH) at(direction_, j) = at(inverse_row(gone), j);
        add_outer(-1 / direction_[gone]);
        const Index last = --size_;
        atoms_[gone] = atoms_[last], signs_[gone] = signs_[last], sizes_[gone] = sizes_[last];
        for (Index j = 0; j <= last; j += WIDTH)
            at(inverse_row(gone), j) = at(inverse_row(last), j);
        for (Index i = 0; i < last; ++i) {
            inverse_row(i)[gone] = inverse_row(i)[last];
            inverse_row(i)[last] = 0;
        }
    }

    const Matrix gram_;
    const double beta_;
    const Index stride_;
    Index size_ = 0;
    Index* atoms_;
    double *signs_, *sizes_, *direction_, *overlaps_, *inverse_;
};

// Sets `residual` to each idle atom's correlation with what the active ones leave unexplained.
// Returns the largest error in theirs, which are known, as a measure of the rounding so far.
double correlate(const Lasso& op, Index row, const ActiveSet& active, Vec* residual) {
    const Matrix gram = *op.gram;
    const Index vectors = ceil_div(gram.columns, LANES);
    for (Index first = 0; first < vectors; first += 8)
        with_constant<8>(min<Index>(8, vectors - first), [&](auto constant) {
            constexpr int width = constant;
            const Index column = first * LANES;
            Vec sum[width];
            FOR_UNROLLED (v, width) {
                sum[v] = op.correlations->at(row, column + v * LANES);
                if (op.predicted)
                    sum[v] += Real(op.beta) * op.predicted->at(row, column + v * LANES);
            }
            for (Index i = 0; i < active.size(); ++i) {
                const Vec* overlaps = &gram.at(active.atom(i), column);
                const Real coefficient = active.coefficient(i);
                FOR_UNROLLED (v, width) sum[v] -= coefficient * overlaps[v];
            }
            FOR_UNROLLED (v, width) residual[first + v] = sum[v];
        });
    double error = 0;
    for (Index i = 0; i < active.size(); ++i) {
        Real& correlation = reinterpret_cast<Real*>(residual)[active.atom(i)];
        const double due =
            active.extra_length(active.atom(i)) * active.coefficient(i) + op.alpha * active.sign(i);
        error = max(error, __builtin_fabs(correlation - due));
        correlation = 0;
    }
    return error;
}

// The place of the entry of largest magnitude; 0 if all are NaN.
Index largest_entry(const Vec* values, Index count) {
    const Index vectors = ceil_div(count, LANES);
    Vec top = {};
    for (Index v = 0; v < vectors; ++v) top = max(abs(values[v]), top);
    top = splat(max_of(top));
    for (Index v = 0; v < vectors; ++v)
        if (const unsigned equal = unequal(abs(values[v]), top) ^ ((1u << LANES) - 1))
            return min(count - 1, v * LANES + __builtin_ctz(equal));
    return 0;
}

Index residual_bytes(Index atoms) { return round_up(atoms, STRIP) * sizeof(Real); }

// An error of this share of the first correlation means that the inverse has lost its digits.
constexpr double LOST = SINGLE ? 1e-2 : 1e-4;

// Writes the row's code, and returns its L1 norm.
double write_code(const Matrix& output, Index row, const ActiveSet& active) {
    for (Index column = 0; column < output.columns; column += LANES) output.at(row, column) = Vec{};
    double norm = 0;
    for (Index i = 0; i < active.size(); ++i)
        norm += __builtin_fabs(*output.entry(row, active.atom(i)) = active.coefficient(i));
    return norm;
}

// Admits at most `limit` atoms. Returns -1 when done or, if the inverse is lost on the way,
// the limit that stops just short of that.
Index solve(const Lasso& op, Index row, const Context& context, Index limit) {
    const Index atoms = op.gram->columns;
    ActiveSet active(op, context.worker.scratch + residual_bytes(atoms));
    Vec* residual = reinterpret_cast<Vec*>(context.worker.scratch);
    double largest = 0;
    for (Index round = 0;; ++round) {
        const double error = correlate(op, row, active, residual);
        const Index atom = largest_entry(residual, atoms);
        const double correlation = reinterpret_cast<Real*>(residual)[atom];
        const double excess = __builtin_fabs(correlation) - op.alpha;
        if (round == 0) largest = __builtin_fabs(correlation);
        if (error > LOST * largest) return round - 1;
        const double enough = max(op.tol * op.alpha, 4 * (EPSILON * largest + error));
        if (!(excess > enough) || round == limit || active.size() == atoms || context.cancelled())
            break;
        active.admit(atom, correlation < 0 ? -1 : 1, excess);
    }
    Vec overflow = {};  // correlations that overflowed make the loss NaN
    for (Index v = 0; v * LANES < atoms; ++v) overflow += 0 * residual[v];
    context.job.row_losses[row] +=
        op.alpha * write_code(*op.output, row, active) + sum_of(overflow);
    return -1;
}

FASTNN_APART void run(const Lasso& op, const Context& context) {
    const Range rows = context.my_rows(*op.output);
    for (Index row = rows.begin; row < rows.end; ++row) {
        // Every admission lowers the cost, so only rounding could keep this going to the limit.
        Index limit = 20 * op.gram->columns + 100;
        while (limit >= 0) limit = solve(op, row, context, limit);
        renew_masks(*op.output, {row, row + 1});
    }
}

}  // namespace
}  // namespace fastnn
