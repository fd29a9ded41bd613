// The boundary between the code that every processor runs and the code built per instruction set.
#pragma once

#include <cstddef>

#include "job.hpp"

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

// The pairs (i, j) with begin <= i < end and j < i. `half_squares` may be null.
struct Pairs {
    const void *columns, *half_squares;
    Index features, stride, begin, end;
    double precision;
};

struct KernelTable {
    bool (*is_within)(const Source&, Domain);
    std::size_t (*replay_scratch)(const Job*);
    void (*replay)(const Job*, const Worker&);
    std::size_t (*neighbor_scratch)(Index size);
    void (*neighbor_sums)(const Neighborhoods&, void* scratch);
    double (*pair_sum)(const Pairs&);
    bool (*min_max)(const void* outputs, Index rows, Index modules, const Index* parts,
                    Index classes, void* scores, void* scratch);
};

// Null if this build lacks the instruction set or this processor cannot run it.
const KernelTable* find_kernels(const char* instruction_set, bool is_double);

}  // namespace fastnn
