// The boundary between the code that every processor runs and the code built per instruction set.
#pragma once

#include <cstddef>

#include "job.hpp"
#include "tree.hpp"

namespace fastnn {

class Barrier;

// One thread's place in the team that replays a job.
struct Worker {
    int rank, size;
    Barrier* barrier;
    char* scratch;
    char* const* scratches;  // those of all
    const Index* cuts;       // see balance.hpp
};

constexpr Index EVEN_SHARE = 256;

void wait_for_team(const Worker& worker);

// `count` points from `first` on, each with `size` neighbours. `inner` is null when not wanted.
struct Neighborhoods {
    const double* X;
    const Index* neighbors;
    Index features, first, count, size;
    double scale;
    double* log_cross;
    double* inner;
};

// The pairs (i, j) with begin <= i < end and j < i. `begin` is even, and `half_squares` may be null.
struct Pairs {
    const void *panels, *half_squares;
    Index features, begin, end;
    double precision;
};

// Points in the tree's order. neighbors.py says how they are rounded.
struct Tree {
    const double* exact;
    const void *rounded, *boxes, *norms;  // with no norms, squares come from differences
    const std::int32_t* rows;
    const Node* nodes;
    Index features, leaf;  // a node of up to `leaf` points is scanned whole
    int bands;             // the vectors of queries that walk together
    double growth, noise, floor;
    Ties ties;
};

// The k nearest to the queries at `places` go to the rows `outputs` of `targets` and `lengths`.
struct Queries {
    const double* exact;
    const void* rounded;
    const Index* places;
    const std::int32_t* outputs;
    Index count, k;
    bool are_own;  // the tree's points, which do not find themselves
    // If there are labels, a point finds only those with another, and within its label's radius.
    // A node's owner is the label of all its points, or -1.
    const std::int32_t *labels, *owners;
    const double* radii;
    std::int32_t* targets;
    double* lengths;
};

struct KernelTable {
    bool (*is_within)(const Source&, Domain);
    std::size_t (*replay_scratch)(const Job*);
    void (*replay)(const Job*, const Worker&);
    std::size_t (*neighbor_scratch)(Index size);
    void (*neighbor_sums)(const Neighborhoods&, void* scratch);
    double (*pair_sum)(const Pairs&);
    bool (*nearest)(const Tree&, const Queries&);  // false if memory ran out
    bool (*min_max)(const void* outputs, Index rows, Index modules, const Index* parts,
                    Index classes, void* scores, void* scratch);
};

// Null if this build lacks the instruction set or this processor cannot run it.
const KernelTable* find_kernels(const char* instruction_set, bool is_double);

}  // namespace fastnn
