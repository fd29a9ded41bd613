// The atoms that a sparse code uses; docs/algorithms.md derives the method.
#pragma once

#include "context.hpp"

namespace fastnn {
namespace {

// Each atom is flipped so that its coefficient is positive, and its correlation with the residual
// is exactly alpha. Every vector, and each row of the inverse of their Gram matrix, is zero from
// `size()` to the end of a `Doubles`.
class ActiveSet {
  public:
    static Index bytes(Index atoms) { return (atoms + 5) * padded(atoms) * sizeof(double); }

    ActiveSet(Index atoms, char* scratch) : stride_(padded(atoms)) {
        atoms_ = reinterpret_cast<Index*>(scratch);
        signs_ = reinterpret_cast<double*>(atoms_ + stride_);
        sizes_ = signs_ + stride_;
        direction_ = sizes_ + stride_;
        overlaps_ = direction_ + stride_;
        inverse_ = overlaps_ + stride_;
    }

    Index size() const { return size_; }
    Index atom(Index i) const { return atoms_[i]; }
    double sign(Index i) const { return signs_[i]; }
    double coefficient(Index i) const { return signs_[i] * sizes_[i]; }

    // Notes an idle atom's overlap(other) with each of these. Returns that with their whole code.
    template <class Overlap>
    FASTNN_INLINE double meet(Overlap overlap) {
        for (Index i = 0; i < size_; ++i) overlaps_[i] = signs_[i] * overlap(atoms_[i]);
        return dot(overlaps_, sizes_);
    }

    // Raises the atom just met, whose correlation is `excess` beyond alpha, until that excess is
    // gone. The others move to keep theirs, and one whose coefficient reaches zero leaves.
    void admit(Index atom, double sign, double excess, double length, double least_curvature) {
        find_direction(sign);
        double curvature = length - sign * dot(overlaps_, direction_), raised = 0;
        for (;;) {
            curvature = max(curvature, least_curvature);
            double step = excess / curvature;
            const Index blocker = advance(step);
            raised += step;
            if (blocker < 0) return append(atom, sign, raised, curvature);
            excess = max(0.0, excess - step * curvature);
            curvature += remove(blocker);
        }
    }

    // How fast the code's L1 norm falls as alpha rises.
    double slope() {
        for (Index i = 0; i < size_; ++i) overlaps_[i] = 1;
        find_direction(1);
        return dot(overlaps_, direction_);
    }

    // Follows a change of alpha, just after `slope`.
    void shift(double rise) {
        for (Index j = 0; rise < 0 && j < size_; j += WIDTH) at(direction_, j) *= -1;
        for (double left = __builtin_fabs(rise);;) {
            double step = left;
            const Index blocker = advance(step);
            if (blocker < 0) return;
            left -= step;
            remove(blocker);
        }
    }

  private:
    static constexpr int WIDTH = VECTOR_BYTES / sizeof(double), MOST_VECTORS = 8;
    typedef double Doubles __attribute__((vector_size(VECTOR_BYTES), may_alias));
    static constexpr auto EACH = std::make_integer_sequence<int, WIDTH>();

    static Index padded(Index atoms) { return STRIP * (ceil_div(atoms, STRIP) | 1); }
    static Doubles& at(double* array, Index i) { return *reinterpret_cast<Doubles*>(array + i); }
    double* inverse_row(Index i) const { return inverse_ + i * stride_; }

    template <int Distance = WIDTH / 2>
    FASTNN_INLINE static double total(Doubles x) {
        x += swap_lanes<Distance>(x, EACH);
        if constexpr (Distance > 1) return total<Distance / 2>(x);
        return x[0];
    }

    FASTNN_INLINE double dot(double* a, double* b) const {
        Doubles sum = {};
        for (Index j = 0; j < size_; j += WIDTH) sum += at(a, j) * at(b, j);
        return total(sum);
    }

    // Calls body(first column, number of vectors) on stretches that fit in registers.
    template <class Body>
    FASTNN_INLINE void in_stretches(Body body) const {
        const Index vectors = ceil_div(size_, WIDTH);
        for (Index first = 0, count; first < vectors; first += count) {
            count = vectors - first > MOST_VECTORS ? MOST_VECTORS - 2 : vectors - first;
            with_constant<MOST_VECTORS>(count,
                                        [&](auto n) FASTNN_ALWAYS { body(first * WIDTH, n); });
        }
    }

    // direction = sign * inverse * overlaps: how the sizes must fall as the new atom rises.
    void find_direction(double sign) {
        in_stretches([this, sign](Index first, auto vectors) FASTNN_ALWAYS {
            constexpr int count = vectors;
            Doubles sums[count] = {};
            double* row = inverse_ + first;
            for (Index i = 0; i < size_; ++i, row += stride_)
                FOR_UNROLLED (v, count) sums[v] += overlaps_[i] * at(row, v * WIDTH);
            FOR_UNROLLED (v, count) at(direction_, first + v * WIDTH) = sign * sums[v];
        });
    }

    // inverse += factor * vector vectorᵀ
    void add_outer(double factor, double* vector) {
        const Index size = size_, stride = stride_;
        in_stretches([&](Index first, auto vectors) FASTNN_ALWAYS {
            constexpr int count = vectors;
            Doubles scaled[count];
            FOR_UNROLLED (v, count) scaled[v] = factor * at(vector, first + v * WIDTH);
            double* row = inverse_ + first;
            for (Index i = 0; i < size; ++i, row += stride) {
                const double own = vector[i];
                FOR_UNROLLED (v, count) at(row, v * WIDTH) += own * scaled[v];
            }
        });
    }

    // Moves the sizes against the direction, but only until one is zero. Returns that one, or -1.
    FASTNN_INLINE Index advance(double& step) {
        const Index size = size_;
        Index blocker = -1;
        for (Index j = 0; j < size; j += WIDTH)
            if (bits_of(Mask(at(sizes_, j) < step * at(direction_, j))))
                for (Index i = j; i < min<Index>(size, j + WIDTH); ++i)
                    if (sizes_[i] < step * direction_[i])
                        step = sizes_[blocker = i] / direction_[i];
        for (Index j = 0; j < size; j += WIDTH)
            at(sizes_, j) = max(Doubles{}, at(sizes_, j) - step * at(direction_, j));
        return blocker;
    }

    void append(Index atom, double sign, double size, double curvature) {
        const Index last = size_++;
        if (last % WIDTH == 0) {
            at(sizes_, last) = at(direction_, last) = at(overlaps_, last) = Doubles{};
            for (Index i = 0; i < last; ++i) at(inverse_row(i), last) = Doubles{};
        }
        atoms_[last] = atom, signs_[last] = sign, sizes_[last] = size, direction_[last] = -1;
        for (Index j = 0; j <= last; j += WIDTH) at(inverse_row(last), j) = Doubles{};
        add_outer(1 / curvature, direction_);
    }

    // The direction becomes that without the atom. Returns what that adds to the curvature.
    double remove(Index gone) {
        const double pivot = inverse_row(gone)[gone], share = direction_[gone] / pivot;
        double* const column = overlaps_;
        for (Index j = 0; j < size_; j += WIDTH)
            at(direction_, j) -= share * (at(column, j) = at(inverse_row(gone), j));
        add_outer(-1 / pivot, column);
        const Index last = --size_;
        atoms_[gone] = atoms_[last], signs_[gone] = signs_[last];
        for (Index j = 0; j <= last; j += WIDTH)
            at(inverse_row(gone), j) = at(inverse_row(last), j);
        const auto close_gap = [=](double* row) { row[gone] = row[last], row[last] = 0; };
        close_gap(sizes_), close_gap(direction_), close_gap(overlaps_);
        for (Index i = 0; i < last; ++i) close_gap(inverse_row(i));
        return share * share * pivot;
    }

    const Index stride_;
    Index size_ = 0;
    Index* atoms_;
    double *signs_, *sizes_, *direction_, *overlaps_, *inverse_;
};

}  // namespace
}  // namespace fastnn
