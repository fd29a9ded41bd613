// Comparisons of coordinates are coin tosses, so no loop over points branches on one.
#include "tree.hpp"

#include <algorithm>

namespace fastnn {
namespace {

// The key with `rank` others before it, and how many are lower. It uses up both arrays.
std::pair<double, Index> select(double* keys, double* spare, Index count, Index rank) {
    for (Index passed = 0, turn = 1;; turn = turn * 75 % 65537) {
        const double a = keys[turn * count >> 17], b = keys[count / 2], c = keys[count - 1];
        const double pivot = std::max(std::min(a, b), std::min(std::max(a, b), c));
        Index lower = 0, higher = 0;
        for (Index i = 0; i < count; ++i) {
            const double key = keys[lower] = spare[higher] = keys[i];
            lower += key < pivot, higher += key > pivot;
        }
        if (rank < lower) {
            count = lower;
        } else if (rank < count - higher) {
            return {pivot, passed + lower};
        } else {
            passed += count - higher, rank -= count - higher, count = higher;
            std::swap(keys, spare);
        }
    }
}

// `Features` is 0 if it is not known when compiling.
template <Index Features>
struct Builder {
    double* points;
    std::int32_t* rows;
    Index any_features;
    Node* nodes;
    double *boxes, *spare;

    Index features() const { return Features ? Features : any_features; }
    double* point(Index i) const { return points + i * features(); }

    void build(Index number, Index begin, Index end) const {
        double *low = boxes + 2 * number * features(), *high = low + features();
        enclose(begin, end, low, high);
        Index axis = 0;
        for (Index f = 1; f < features(); ++f)
            if (high[f] - low[f] > high[axis] - low[axis]) axis = f;
        Node& node = nodes[number] = {begin, end, 0, axis};
        if (high[axis] == low[axis]) {
            node.axis = ALL_EQUAL;
            std::sort(rows + begin, rows + end);
        } else if (end - begin > TWIG) {
            const Index left = left_size(begin, end, axis, (low[axis] + high[axis]) / 2);
            split(begin, end, axis, left);
            node.right = number + 2 * left / TWIG;
            build(number + 1, begin, begin + left);
            build(node.right, begin + left, end);
        }
    }

    void enclose(Index begin, Index end, double* __restrict low, double* __restrict high) const {
        std::copy_n(point(begin), features(), low), std::copy_n(point(begin), features(), high);
        for (const double* x = point(begin); x < point(end); x += features())
            for (Index f = 0; f < features(); ++f) {
                low[f] = low[f] < x[f] ? low[f] : x[f];
                high[f] = high[f] > x[f] ? high[f] : x[f];
            }
    }

    // Near the middle, which parts clusters and sheds outliers.
    Index left_size(Index begin, Index end, Index axis, double middle) const {
        const Index twigs = (end - begin + TWIG - 1) / TWIG;
        const Index least = twigs / 16 + 1;  // it bounds the depth
        Index below = 0;
        for (Index i = begin; i < end; ++i) below += point(i)[axis] < middle;
        return TWIG * std::clamp((below + TWIG / 2) / TWIG, least, twigs - least);
    }

    void split(Index begin, Index end, Index axis, Index left) const {
        const Index count = end - begin;
        for (Index i = 0; i < count; ++i) spare[i] = point(begin + i)[axis];
        const auto [pivot, lower] = select(spare, spare + count, count, left);
        for (Index i = begin, next = begin, equal = left - lower; i < end; ++i) {
            const double key = point(i)[axis];
            const bool is_taken = (key == pivot) & (equal > 0);
            for (Index f = 0; f < features(); ++f) std::swap(point(i)[f], point(next)[f]);
            std::swap(rows[i], rows[next]);
            next += (key < pivot) | is_taken, equal -= is_taken;
        }
    }
};

}  // namespace

void build_tree(double* points, std::int32_t* rows, Index count, Index features, Node* nodes,
                double* boxes, double* spare) noexcept {
    if (features == 2)
        Builder<2>{points, rows, features, nodes, boxes, spare}.build(0, 0, count);
    else if (features == 3)
        Builder<3>{points, rows, features, nodes, boxes, spare}.build(0, 0, count);
    else
        Builder<0>{points, rows, features, nodes, boxes, spare}.build(0, 0, count);
}

void settle(Candidate* candidates, Index count, Index k, const Ties& ties) noexcept {
    const auto by_length = [](Candidate a, Candidate b) { return a.length < b.length; };
    if (!std::is_sorted(candidates, candidates + count, by_length))
        std::sort(candidates, candidates + count, by_length);
    const auto ties_with_last = [&](Index i) {
        const double length = candidates[i].length;
        return length - candidates[i - 1].length <=
               std::min(std::max(ties.resolution, ties.least * length), ties.most * length);
    };
    for (Index first = 0, last; first < k; first = last) {
        for (last = first + 1; last < count && ties_with_last(last);) ++last;
        if (last == first + 1) continue;
        const double length = candidates[first].length;
        std::partial_sort(candidates + first, candidates + std::min(last, k), candidates + last,
                          [](Candidate a, Candidate b) { return a.row < b.row; });
        for (Index i = first; i < last; ++i) candidates[i].length = length;
    }
}

}  // namespace fastnn
