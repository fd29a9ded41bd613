// The Gaussian kernel sums of LEGClust's entropy matrix. docs/algorithms.md has the notation.
#pragma once

#include "math.hpp"

namespace fastnn {
namespace {

// The largest g at which the factorised forms cannot overflow, and at which G has digits enough.
constexpr Real LONGEST_FACTORISED = 170, LONGEST_PRECISE = 1e5;
constexpr int FEATURE_BLOCK = 16;
constexpr int FORMS = REGISTERS / 8;  // bilinear forms that share each load of A
constexpr int BATCH = 16;             // and each pass over it, when it is too large for the cache
constexpr Index MOST_CACHED = 48;     // neighbours

// LANES points at once, one in each lane, with their m neighbours' offsets y_a.
class Neighborhood {
  public:
    static std::size_t bytes(Index m) {
        return m * (2 * m + FEATURE_BLOCK + BATCH + 2) * sizeof(Vec);
    }

    Neighborhood(Index m, void* scratch) : m_(m), lower_(static_cast<Vec*>(scratch)) {
        A_ = lower_ + m * (m + 1) / 2, g_ = A_ + m * m, decay_ = g_ + m;
        left_ = decay_ + m, offsets_ = left_ + BATCH * m;
    }

    // Makes G. Returns each point's largest g.
    Vec load(const Neighborhoods& task, Index first) {
        for (Index feature = 0; feature < task.features; feature += FEATURE_BLOCK) {
            const Index count = min<Index>(FEATURE_BLOCK, task.features - feature);
            load_offsets(task, first, feature, count);
            add_to_gram(count, feature == 0);
        }
        Vec longest = {};
        for (Index a = 0; a < m_; ++a) longest = max(longest, g_[a] = G(a, a));
        return longest;
    }

    // Replaces G by U, and makes A.
    void factorise() {
        const Index m = m_;
        Vec *A = A_, *decay = decay_, *U = lower_;
        for (Index a = 0; a < m; ++a) {
            const Vec own_decay = decay[a] = exp2(-LOG2_E * g_[a]);
            for (Index b = 0; b <= a; ++b, ++U) {
                *U = exp2(2 * LOG2_E * *U);
                A[a * m + b] = A[b * m + a] = *U * own_decay * decay[b];
            }
            A[a * m + a] = Vec{};
        }
    }

    // Calls visit(j, log C_j).
    template <class Visit>
    void log_cross(Visit visit) {
        for_each_form(
            m_, [&](Index j, Index c) { return U(j, c); },
            [&](Index j, Vec form) { visit(j, log(form) - g(j)); });
    }

    Vec inner() {
        Vec total = {};
        for (Index a = 1; a < m_; ++a)
            for_each_form(
                a, [&](Index b, Index c) { return U(a, c) * reciprocal(U(b, c)); },
                [&](Index b, Vec form) { total += A_[a * m_ + b] * form; });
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
    Vec symmetric(Index a, Index b) const {
        const std::uint64_t high = max(a, b);
        return lower_[high * (high + 1) / 2 + min(a, b)];
    }
    Vec G(Index a, Index b) const { return symmetric(a, b); }  // until `factorise`
    Vec U(Index a, Index b) const { return symmetric(a, b); }  // after it
    Vec g(Index a) const { return g_[a]; }
    // (y_a - y_b) · (y_c - y_d)
    Vec dot(Index a, Index b, Index c, Index d) const {
        return (G(a, c) - G(a, d)) - (G(b, c) - G(b, d));
    }

    template <class Visit>
    FASTNN_INLINE void for_each_difference(Visit visit) const {
        for (Index a = 0; a < m_; ++a)
            for (Index b = 0; b < m_; ++b)
                if (a != b) visit(a, b);
    }

    void load_offsets(const Neighborhoods& task, Index first, Index feature, Index count) {
        Index points[LANES];
        for (int lane = 0; lane < LANES; ++lane) points[lane] = min(first + lane, task.count - 1);
        const auto load = [&](Vec* to, auto row_of) {
            const Real* rows[LANES];
            for (int lane = 0; lane < LANES; ++lane)
                rows[lane] = reinterpret_cast<const Real*>(task.X) +
                             row_of(points[lane]) * task.features + feature;
            Index f = 0;
            for (; f + LANES <= count; f += LANES) {
                Vec square[LANES];
                FOR_UNROLLED (lane, LANES) square[lane] = load_unaligned(rows[lane] + f);
                transpose(square);
                FOR_UNROLLED (i, LANES) to[f + i] = square[i];
            }
            for (; f < count; ++f)
                for (int lane = 0; lane < LANES; ++lane) to[f][lane] = rows[lane][f];
        };
        Vec center[FEATURE_BLOCK];
        load(center, [&](Index point) { return task.first + point; });
        const Real scale = task.scale;
        for (Index a = 0; a < m_; ++a) {
            Vec* y = offsets_ + a * count;
            load(y, [&](Index point) { return task.neighbors[point * m_ + a]; });
            for (Index f = 0; f < count; ++f) y[f] = (y[f] - center[f]) * scale;
        }
    }

    void add_to_gram(Index count, bool first) {
        Vec* G = lower_;
        const Vec* y = offsets_;
        for (Index a = 0; a < m_; ++a)
            for (Index b = 0; b <= a; b += 8)
                with_constant<8>(min<Index>(8, a + 1 - b), [&](auto constant) FASTNN_ALWAYS {
                    constexpr int width = constant;
                    Vec sums[width] = {};
                    for (Index f = 0; f < count; ++f)
                        FOR_UNROLLED (i, width)
                            sums[i] += y[a * count + f] * y[(b + i) * count + f];
                    FOR_UNROLLED (i, width) G[i] = first ? sums[i] : G[i] + sums[i];
                    G += width;
                });
    }

    // Calls visit(i, rᵀ A (1 / r)) for each i < count, where r_c = entry(i, c).
    template <class Entry, class Visit>
    FASTNN_INLINE void for_each_form(Index count, Entry entry, Visit visit) {
        const int batch = m_ > MOST_CACHED ? BATCH : FORMS;
        for (Index first = 0; first < count; first += batch) {
            const int size = round_up(min<Index>(batch, count - first), FORMS);
            Vec forms[BATCH];
            for (int i = 0; i < size; ++i) {
                Vec* r = left_ + i / FORMS * FORMS * m_ + i % FORMS;
                for (Index c = 0, form = min(first + i, count - 1); c < m_; ++c)
                    r[c * FORMS] = entry(form, c);
                forms[i] = Vec{};
            }
            for (Index b = 0; b < m_; b += 5)
                with_constant<5>(min<Index>(5, m_ - b), [&](auto width) FASTNN_ALWAYS {
                    for (int i = 0; i < size; i += FORMS)
                        add_rows<width>(b, left_ + i * m_, forms + i);
                });
            for (int i = 0; i < size && first + i < count; ++i) visit(first + i, forms[i]);
        }
    }

    template <int Width>
    FASTNN_INLINE void add_rows(Index first, const Vec* left, Vec* forms) const {
        Vec sums[FORMS][Width] = {};
        const Vec *r = left, *A = A_ + first * m_;
        for (Index a = m_; a > 0; --a, r += FORMS, ++A)
            FOR_UNROLLED (b, Width) {
                const Vec entry = in_register(A[b * m_]);
                FOR_UNROLLED (i, FORMS) sums[i][b] += r[i] * entry;
            }
        FOR_UNROLLED (b, Width)
            FOR_UNROLLED (i, FORMS)
                forms[i] += sums[i][b] * reciprocal(left[(first + b) * FORMS + i]);
    }

    const Index m_;
    Vec *lower_, *A_, *g_, *decay_, *left_, *offsets_;  // `lower_` packs a symmetric matrix
};

std::size_t neighbor_scratch(Index size) { return Neighborhood::bytes(size); }

// Inlined, or the compiler sees a function with no effect and drops the call.
FASTNN_INLINE void fetch_neighbors(const Neighborhoods& task, Index first, Index j) {
    for (Index point = first; point < min(task.count, first + LANES); ++point) {
        const double* row = task.X + task.neighbors[point * task.size + j] * task.features;
        fetch(row), fetch(row + task.features - 1);
    }
}

void neighbor_sums(const Neighborhoods& task, void* scratch) {
    const FlushSubnormals flush;
    Neighborhood points(task.size, scratch);
    for (Index first = 0; first < task.count; first += LANES) {
        const Vec longest = points.load(task, first);
        const unsigned wide = unequal(longest > LONGEST_FACTORISED ? splat(1) : Vec{}, Vec{});
        const int count = min<Index>(LANES, task.count - first);
        const auto write = [&](double* to, Index stride, Vec values, bool direct) {
            for (int i = 0; i < count; ++i)
                if (bool(wide >> i & 1) == direct) to[(first + i) * stride] = values[i];
        };
        if (wide) {
            for (Index j = 0; j < task.size; ++j)
                write(task.log_cross + j, task.size, points.direct_log_cross(j), true);
            if (task.inner) write(task.inner, 1, points.direct_inner(), true);
        }
        points.factorise();
        points.log_cross([&](Index j, Vec value) {
            write(task.log_cross + j, task.size, value, false);
            fetch_neighbors(task, first + LANES, j);  // all at once, they would stall the core
        });
        if (task.inner) write(task.inner, 1, points.inner(), false);
        for (int i = 0; i < count; ++i)
            if (longest[i] > LONGEST_PRECISE)
                task.log_cross[(first + i) * task.size] = __builtin_nan("");
    }
}

}  // namespace
}  // namespace fastnn
