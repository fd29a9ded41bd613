// Nearest neighbours. A band of queries, one in each lane, walks the tree in rounded coordinates
// and notes every point that could be among its nearest. Their float64 distances then decide.
#pragma once

#include <cstdlib>

#include "simd.hpp"

namespace fastnn {
namespace {

constexpr int SCANNED = 8;   // points that share each load of the queries
constexpr int ADMITTED = 4;  // and of the best squares
constexpr int MOST_BANDS = 8;
constexpr int UNSETTLED = -2;  // a first target: ask again in float64
constexpr Index MOST_RANKED = 64;  // candidates; beyond, a sort is quicker than counting

// Memory that grows. It keeps its contents, and is null after a failure.
template <class T>
class Growing {
  public:
    ~Growing() { std::free(data_); }
    operator T*() const { return data_; }

    FASTNN_INLINE bool holds(Index size) { return size <= size_ || grow(2 * size); }

  private:
    FASTNN_APART bool grow(Index size) {
        T* const larger = static_cast<T*>(std::aligned_alloc(64, round_up(size * sizeof(T), 64)));
        if (larger && data_) std::memcpy(larger, data_, size_ * sizeof(T));
        std::free(data_);
        data_ = larger, size_ = larger ? size : 0;
        return larger;
    }

    T* data_ = nullptr;
    Index size_ = 0;
};

typedef Real Column __attribute__((vector_size(VECTOR_BYTES)));  // `Vec`, as a template's argument

struct Band {
    Vec limit;   // no rounded square above this can matter
    Vec margin;  // what rounding may add to one
    Vec norm;
    Ints label;
    Index first, count, noted;
    Growing<Column> queries, best, squares;  // by feature, by rank, and by point noted
    Growing<Index> places;
};

// In the product form, squares are ‖q‖² + ‖r‖² - 2 q·r. `Features` is 0 if it is not known.
template <bool ByDots, int Features>
class Walk {
  public:
    Walk(const Tree& tree, const Queries& task) : tree_(tree), task_(task), ties_(tree.ties) {
        if (looks_afar()) ties_.resolution = 0;
    }

    bool run() {
        for (Index first = 0; first < task_.count;) {
            const Index begin = first;
            int bands = 0;
            for (; bands < tree_.bands && first < task_.count; first += LANES)
                if (!load(bands_[bands++], first)) return false;
            center_ = rounded_query((begin + min(first, task_.count)) / 2);
            if (!visit(0, (1u << bands) - 1)) return false;
            for (int i = 0; i < bands; ++i)
                if (!deliver(bands_[i])) return false;
        }
        return true;
    }

  private:
    Index features() const { return Features ? Features : tree_.features; }
    // A point of the tree finds itself too, unless its label hides it.
    Index ranks() const { return task_.k + (task_.are_own && !task_.labels); }
    const Real* rounded_query(Index i) const {
        return static_cast<const Real*>(task_.rounded) + task_.places[i] * features();
    }
    const Real* box(Index node) const {
        return static_cast<const Real*>(tree_.boxes) + 2 * node * features();
    }
    // From a rounded square to a true length, past any that ties with it, and back.
    Vec widened(const Band& band, Vec square) const {
        const Real growth = tree_.growth, most = SINGLE ? 1e36 : 1e300;
        Vec length = sqrt(clamp(square, 0, most) * growth + band.margin);
        length += 2 * min(max(splat(ties_.resolution), Real(ties_.least) * length),
                          Real(ties_.most) * length);
        return length * length * growth + band.margin;
    }
    bool looks_afar() const { return !task_.are_own || task_.labels; }
    // Seen from afar, many points may differ by less than float32 can tell.
    bool may_give_up() const { return SINGLE && looks_afar(); }

    bool load(Band& band, Index first) {
        if (!band.queries.holds(features()) || !band.best.holds(ranks())) return false;
        band.first = first, band.count = min<Index>(LANES, task_.count - first), band.noted = 0;
        Vec radius = splat(INFINITE);
        for (int lane = 0; lane < LANES; ++lane) {
            const Index i = first + min<Index>(lane, band.count - 1);
            for (Index f = 0; f < features(); ++f) band.queries[f][lane] = rounded_query(i)[f];
            if (!task_.labels) continue;
            band.label[lane] = task_.labels[task_.places[i]];
            radius[lane] = task_.radii[band.label[lane]];
        }
        band.norm = Vec{};
        for (Index f = 0; f < features(); ++f) band.norm += band.queries[f] * band.queries[f];
        band.margin = band.norm * Real(tree_.noise) + Real(tree_.floor);
        band.limit = widened(band, radius * radius);
        for (Index rank = 0; rank < ranks(); ++rank) band.best[rank] = splat(INFINITE);
        return true;
    }

    bool visit(Index number, unsigned active) {
        for (unsigned rest = active; rest; rest &= rest - 1)
            if (!reaches(bands_[__builtin_ctz(rest)], number)) active ^= rest & -rest;
        if (!active) return true;
        const Node& node = tree_.nodes[number];
        if (node.right && node.end - node.begin > tree_.leaf) {
            const Real gap = box(number + 1)[features() + node.axis] + box(node.right)[node.axis];
            const Index near = 2 * center_[node.axis] <= gap ? number + 1 : node.right;
            return visit(near, active) && visit(number + 1 + node.right - near, active);
        }
        const bool is_capped = node.axis == ALL_EQUAL && !task_.labels;
        const Index end = is_capped ? min(node.end, node.begin + ranks()) : node.end;
        for (; active; active &= active - 1)
            if (!scan(bands_[__builtin_ctz(active)], node.begin, end)) return false;
        return true;
    }

    FASTNN_INLINE bool reaches(const Band& band, Index node) const {
        const Real *low = box(node), *high = low + features();
        const auto excess = [&](Index f) FASTNN_ALWAYS {
            const Vec x = band.queries[f], gap = x - min(splat(high[f]), max(splat(low[f]), x));
            return gap * gap;
        };
        Vec even = features() % 2 ? excess(0) : Vec{}, odd = {};
        for (Index f = features() % 2; f < features(); f += 2)
            even += excess(f), odd += excess(f + 1);
        unsigned lanes = below(even + odd, band.limit);
        if (task_.labels) lanes &= bits_of(band.label != task_.owners[node]);
        return lanes;
    }

    bool scan(Band& band, Index begin, Index end) {
        const Index before = band.noted, most = before + end - begin + SCANNED;
        if (!band.squares.holds(most) || !band.places.holds(most)) return false;
        Column* const noted = band.squares;
        Index *const places = band.places, count = before;
        const Vec limit = band.limit;
        for (Index place = begin; place < end; place += SCANNED) {
            Vec squares[SCANNED];
            measure(band, place, squares);
            if (task_.labels || place + SCANNED > end)
                FOR_UNROLLED (i, SCANNED)
                    squares[i] = unless_hidden(band, place + i, end, squares[i]);
            Vec least = squares[0];
            FOR_UNROLLED (i, SCANNED) least = min(least, squares[i]);
            if (!Features && !below(least, limit)) continue;
            FOR_UNROLLED (i, SCANNED) {
                noted[count] = squares[i], places[count] = place + i;
                count += below(squares[i], limit) != 0;
            }
        }
        if ((band.noted = count) > before) admit(band, before);
        if (may_give_up() && count > 64 * LANES * ranks()) band.limit = splat(-INFINITE);
        return true;
    }

    FASTNN_INLINE void measure(const Band& band, Index place, Vec (&squares)[SCANNED]) const {
        const Real* points = static_cast<const Real*>(tree_.rounded) + place * features();
        FOR_UNROLLED (i, SCANNED) squares[i] = Vec{};
        for (Index f = 0; f < features(); ++f) {
            const Vec x = band.queries[f];
            FOR_UNROLLED (i, SCANNED) {
                const Real y = points[i * features() + f];
                squares[i] += ByDots ? x * y : (x - y) * (x - y);
            }
        }
        if constexpr (ByDots) {
            const Real* norms = static_cast<const Real*>(tree_.norms) + place;
            FOR_UNROLLED (i, SCANNED) squares[i] = (band.norm + norms[i]) - 2 * squares[i];
        }
    }

    FASTNN_INLINE Vec unless_hidden(const Band& band, Index place, Index end, Vec square) const {
        if (place >= end) return splat(INFINITE);
        if (!task_.labels) return square;
        return band.label == task_.labels[place] ? splat(INFINITE) : square;
    }

    // Sorts the squares from `first` on into each lane's best, with no branch on their values.
    FASTNN_INLINE void admit(Band& band, Index first) const {
        Column *const best = band.best, *const noted = band.squares;
        const Index ranks = this->ranks();
        FOR_UNROLLED (i, ADMITTED) noted[band.noted + i] = splat(INFINITE);
        for (; first < band.noted; first += ADMITTED) {
            Vec carried[ADMITTED];
            FOR_UNROLLED (i, ADMITTED) carried[i] = noted[first + i];
            for (Index rank = 0; rank < ranks; ++rank) {
                Vec kept = best[rank];
                FOR_UNROLLED (i, ADMITTED) {
                    const Vec lower = min(kept, carried[i]);
                    carried[i] = max(kept, carried[i]), kept = lower;
                }
                best[rank] = kept;
            }
        }
        band.limit = min(band.limit, widened(band, best[ranks - 1]));
    }

    // Point by point, so that each is read once for all the lanes.
    bool deliver(const Band& band) {
        const unsigned real = (1u << band.count) - 1;
        Ints counts = {};
        for (Index i = 0; i < band.noted; ++i) counts -= band.squares[i] < band.limit;
        Index starts[LANES + 1] = {}, ends[LANES];
        for (int lane = 0; lane < LANES; ++lane)
            ends[lane] = starts[lane], starts[lane + 1] = starts[lane] + counts[lane];
        if (may_give_up() && (band.limit[0] < 0 || starts[LANES] > LANES * (2 * ranks() + 32))) {
            for (int lane = 0; lane < band.count; ++lane)
                task_.targets[task_.outputs[band.first + lane] * task_.k] = UNSETTLED;
            return true;
        }
        if (!candidates_.holds(starts[LANES] + 1)) return false;
        const Index* asked = task_.places + band.first;
        for (Index i = 0; i < band.noted; ++i) {
            const Index place = band.places[i];
            for (unsigned lanes = below(band.squares[i], band.limit) & real; lanes;
                 lanes &= lanes - 1) {
                const int lane = __builtin_ctz(lanes);
                candidates_[ends[lane]] = {distance(asked[lane], place), tree_.rows[place]};
                ends[lane] += !(task_.are_own & (asked[lane] == place));
            }
        }
        for (int lane = 0; lane < band.count; ++lane)
            write(band.first + lane, candidates_ + starts[lane], ends[lane] - starts[lane]);
        return true;
    }

    FASTNN_INLINE double distance(Index query, Index place) const {
        const double *x = task_.exact + query * features(), *y = tree_.exact + place * features();
        typedef double Doubles __attribute__((vector_size(32), aligned(8), may_alias));
        double square = 0;
        Index f = 0;
        if (features() >= 8) {
            Doubles sums[2] = {};
            for (; f + 8 <= features(); f += 8)
                FOR_UNROLLED (i, 2) {
                    const Doubles gap = reinterpret_cast<const Doubles*>(x + f)[i] -
                                        reinterpret_cast<const Doubles*>(y + f)[i];
                    sums[i] += gap * gap;
                }
            sums[0] += sums[1];
            square = (sums[0][0] + sums[0][2]) + (sums[0][1] + sums[0][3]);
        }
        for (; f < features(); ++f) square += (x[f] - y[f]) * (x[f] - y[f]);
        return __builtin_sqrt(square);
    }

    void write(Index query, Candidate* candidates, Index count) const {
        Candidate ranked[MOST_RANKED];
        if (count <= MOST_RANKED) rank(candidates, count, ranked), candidates = ranked;
        const Index k = task_.k, found = min(k, count), first = task_.outputs[query] * k;
        settle(candidates, count, found, ties_);
        for (Index i = 0; i < k; ++i) {
            task_.targets[first + i] = i < found ? candidates[i].row : -1;
            task_.lengths[first + i] = i < found ? candidates[i].length : __builtin_inf();
        }
    }

    // Sorts them by rounded length, which leaves `settle` next to nothing to do.
    static FASTNN_INLINE void rank(const Candidate* candidates, Index count, Candidate* ranked) {
        alignas(Vec) Real keys[MOST_RANKED + LANES];
        unsigned char taken[MOST_RANKED] = {};
        for (Index i = 0; i < count; ++i) keys[i] = candidates[i].length;
        for (int i = 0; i < LANES; ++i) keys[count + i] = INFINITE;
        for (Index first = 0; first < count; first += LANES) {
            const Vec own = *reinterpret_cast<const Vec*>(keys + first);
            Ints lower = {};
            for (Index i = 0; i < count; ++i) lower -= keys[i] < own;
            for (Index i = first; i < min(count, first + LANES); ++i)
                ranked[lower[i - first] + taken[lower[i - first]]++] = candidates[i];
        }
    }

    const Tree& tree_;
    const Queries& task_;
    Ties ties_;
    const Real* center_;
    Band bands_[MOST_BANDS];
    Growing<Candidate> candidates_;
};

bool nearest(const Tree& tree, const Queries& task) {
    if constexpr (SINGLE) {
        if (tree.norms) return Walk<true, 0>(tree, task).run();
        if (tree.features == 2) return Walk<false, 2>(tree, task).run();
        if (tree.features == 3) return Walk<false, 3>(tree, task).run();
    }
    return Walk<false, 0>(tree, task).run();
}

}  // namespace
}  // namespace fastnn
