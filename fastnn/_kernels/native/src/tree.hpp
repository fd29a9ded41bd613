// A k-d tree over rows of float64, and the exact order of a query's candidates.
#pragma once

#include "job.hpp"

namespace fastnn {

// Nodes are cut at multiples of this, so that a vector of consecutive points lies in one.
constexpr Index TWIG = 16;

// Its left child is the next node. With no right one it is a twig, or all its points are equal.
struct Node {
    Index begin, end, right, axis;
};
constexpr Index ALL_EQUAL = -1;  // an axis

// Reorders the points and their row numbers. There are two nodes for each twig, and each has a box:
// its lowest and then its highest coordinates. `spare` holds two doubles for each point.
void build_tree(double* points, std::int32_t* rows, Index count, Index features, Node* nodes,
                double* boxes, double* spare) noexcept;

struct Candidate {
    double length;
    Index row;
};

// searches.py's `Ties`.
struct Ties {
    double least, most, resolution;
};

// Puts the k shortest first. In a run of lengths that tie, the rows rise.
void settle(Candidate* candidates, Index count, Index k, const Ties& ties) noexcept;

}  // namespace fastnn
