// The Gaussian kernel sums behind Rényi's quadratic entropy. docs/algorithms.md has the notation.
#pragma once

#include "math.hpp"

namespace fastnn {
namespace {

constexpr int FEATURE_BLOCK = 16;

// LANES points at once, one in each lane, with their m neighbours' offsets y_a.
class Neighborhood {
  public:
    static std::size_t bytes(Index m) { return m * (4 * m + FEATURE_BLOCK + 2) * sizeof(Vec); }

    Neighborhood(Index m, void* scratch) : m_(m), G_(static_cast<Vec*>(scratch)) {
        U_ = G_ + m * m, inverse_U_ = U_ + m * m, A_ = inverse_U_ + m * m;
        r_ = A_ + m * m, inverse_r_ = r_ + m, offsets_ = inverse_r_ + m;
    }

    // Returns the lanes whose exponents are too large for the factorised forms.
    Mask load(const Neighborhoods& task, Index first) {
        std::memset(G_, 0, m_ * m_ * sizeof(Vec));
        for (Index feature = 0; feature < task.features; feature += FEATURE_BLOCK)
            add_to_gram(task, first, feature, min<Index>(FEATURE_BLOCK, task.features - feature));
        Vec longest = {};
        Vec* decay = r_;
        for (Index a = 0; a < m_; ++a) {
            longest = max(longest, g(a));
            decay[a] = exp(-g(a));
            for (Index b = 0; b <= a; ++b) {
                const Index ab = a * m_ + b, ba = b * m_ + a;
                G_[ba] = G_[ab];
                U_[ab] = U_[ba] = exp(2 * G_[ab]);
                inverse_U_[ab] = inverse_U_[ba] = 1 / U_[ab];
                A_[ab] = A_[ba] = a == b ? Vec{} : U_[ab] * decay[a] * decay[b];
            }
        }
        return longest > 170;
    }

    Vec log_cross(Index j) const { return log(bilinear(U_ + j * m_, inverse_U_ + j * m_)) - g(j); }

    Vec inner() {
        Vec total = {};
        for (Index a = 0; a < m_; ++a)
            for (Index b = 0; b < a; ++b) {
                for (Index c = 0; c < m_; ++c) {
                    r_[c] = U_[a * m_ + c] * inverse_U_[b * m_ + c];
                    inverse_r_[c] = inverse_U_[a * m_ + c] * U_[b * m_ + c];
                }
                total += A_[a * m_ + b] * bilinear(r_, inverse_r_);
            }
        return 2 * total;
    }

    Vec direct_log_cross(Index j) const {
        const auto distance = [&](Index a, Index b) {
            return max(Vec{}, dot(a, b, a, b) + g(j) - 2 * (G(a, j) - G(b, j)));
        };
        Vec nearest = splat(INFINITE), total = {};
        for_each_difference([&](Index a, Index b) { nearest = min(nearest, distance(a, b)); });
        for_each_difference([&](Index a, Index b) { total += exp(nearest - distance(a, b)); });
        return log(total) - nearest;
    }

    Vec direct_inner() const {
        Vec total = {};
        for_each_difference([&](Index a, Index b) {
            if (a < b) return;  // the mirror image of (b, a)
            for_each_difference([&](Index c, Index d) {
                total += exp(min(Vec{}, 2 * dot(a, b, c, d) - dot(a, b, a, b) - dot(c, d, c, d)));
            });
        });
        return 2 * total;
    }

  private:
    Vec G(Index a, Index b) const { return G_[a * m_ + b]; }
    Vec g(Index a) const { return G(a, a); }
    // (y_a - y_b) · (y_c - y_d)
    Vec dot(Index a, Index b, Index c, Index d) const { return (G(a, c) - G(a, d)) - (G(b, c) - G(b, d)); }

    template <class Visit>
    FASTNN_INLINE void for_each_difference(Visit visit) const {
        for (Index a = 0; a < m_; ++a)
            for (Index b = 0; b < m_; ++b)
                if (a != b) visit(a, b);
    }

    void add_to_gram(const Neighborhoods& task, Index first, Index feature, Index count) {
        for (int lane = 0; lane < LANES; ++lane) {
            const Index point = min(first + lane, task.count - 1);
            const double* center = task.X + (task.first + point) * task.features + feature;
            for (Index a = 0; a < m_; ++a) {
                const double* x = task.X + task.neighbors[point * m_ + a] * task.features + feature;
                Real* y = reinterpret_cast<Real*>(offsets_ + a * count) + lane;
                for (Index f = 0; f < count; ++f) y[f * LANES] = (x[f] - center[f]) * task.scale;
            }
        }
        for (Index a = 0; a < m_; ++a)
            for (Index b = 0; b <= a; ++b) {
                Vec sum = {};
                for (Index f = 0; f < count; ++f) sum += offsets_[a * count + f] * offsets_[b * count + f];
                G_[a * m_ + b] += sum;
            }
    }

    // leftᵀ A right
    Vec bilinear(const Vec* left, const Vec* right) const {
        constexpr int most = 10;
        Vec total = {};
        for (Index b = 0; b < m_; b += most)
            with_constant<most>(min<Index>(most, m_ - b), [&](auto constant) {
                constexpr int width = constant;
                Vec sums[width] = {};
                for (Index a = 0; a < m_; ++a)
                    FASTNN_UNROLL
                    for (int i = 0; i < width; ++i) sums[i] += left[a] * A_[a * m_ + b + i];
                FASTNN_UNROLL
                for (int i = 0; i < width; ++i) total += sums[i] * right[b + i];
            });
        return total;
    }

    const Index m_;
    Vec *G_, *U_, *inverse_U_, *A_, *r_, *inverse_r_, *offsets_;
};

std::size_t neighbor_scratch(Index size) { return Neighborhood::bytes(size); }

void neighbor_sums(const Neighborhoods& task, void* scratch) {
    const FlushSubnormals flush;
    Neighborhood points(task.size, scratch);
    for (Index first = 0; first < task.count; first += LANES) {
        const Mask wide = points.load(task, first);
        const bool any_wide = unequal(wide ? splat(1) : Vec{}, Vec{});
        const int count = min<Index>(LANES, task.count - first);
        for (Index j = 0; j < task.size; ++j) {
            Vec log_cross = points.log_cross(j);
            if (any_wide) log_cross = wide ? points.direct_log_cross(j) : log_cross;
            for (int i = 0; i < count; ++i) task.log_cross[(first + i) * task.size + j] = log_cross[i];
        }
        if (!task.inner) continue;
        Vec inner = points.inner();
        if (any_wide) inner = wide ? points.direct_inner() : inner;
        for (int i = 0; i < count; ++i) task.inner[first + i] = inner[i];
    }
}

// The sum of exp(-precision ‖x_i - x_j‖²) over begin <= i < end and j < i; a row per feature.
double pair_sum(const void* points, Index features, Index stride, Index begin, Index end,
                double precision) {
    constexpr int width = 4;
    constexpr Index span = 32 * LANES;  // partners that stay in L1, and whose sum loses few digits
    const FlushSubnormals flush;
    const Real* columns = static_cast<const Real*>(points);
    double total = 0;
    for (Index first = 0; first < end; first += span)
        for (Index i = max(begin, first); i < end; ++i) {
            Vec sum = {};
            for (Index j = first; j < min(i, first + span); j += width * LANES) {
                Vec distances[width] = {};
                for (const Real* x = columns; x < columns + features * stride; x += stride)
                    FASTNN_UNROLL
                    for (int v = 0; v < width; ++v) {
                        const Vec difference = reinterpret_cast<const Vec*>(x + j)[v] - x[i];
                        distances[v] += difference * difference;
                    }
                FASTNN_UNROLL
                for (int v = 0; v < width; ++v)
                    sum += first_lanes(exp(Real(-precision) * distances[v]), i - j - v * LANES);
            }
            total += sum_of(sum);
        }
    return total;
}

}  // namespace
}  // namespace fastnn
