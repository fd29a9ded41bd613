// Steps that are kept assembled, and run on new arrays at each call.
#pragma once

#include "kernels.hpp"

namespace fastnn {

// These three mirror their namesakes in native/workspace.py.

// A record that is to point so many bytes into one of the call's arrays, or at one of its tables.
struct Link {
    Source* source;
    Index number, offset;
};

struct Pass {
    const KernelTable* kernels;
    Job* job;
    Index row_work, fixed_work;  // in multiply-adds
    mutable Index n_runs;
    mutable double pace;  // the seconds for one of those on one thread, given the zeros it skips
};

// What one thread needs. Each list ends with a null.
struct Workspace {
    const Pass* passes;
    const Link *homes, *tables;
    char* scratch;
};

struct Call {
    char* const* arrays;
    const Source* tables;  // the input comes first
    const Workspace* const* workspaces;
    int n_threads;      // and so many of those
    double work;        // in multiply-adds
    double work_for_barriers;  // the least of a step that repays one more thread in its team
    Domain domain;      // of the input
    const KernelTable* scanner;  // in the input's precision
    std::uint64_t seed;
};

enum class Verdict { done, bad_input, huge, not_finite };

// Each pass on each batch of the rows from `begin` to `end`. Batches have `batch_rows`, or
// `lone_rows` if no other thread helps.
Verdict predict(const Call& call, Index begin, Index end, Index batch_rows,
                Index lone_rows) noexcept;

// An epoch of the one pass, from step number `start`.
Verdict train(const Call& call, Index start, Index n_steps, const double* rates,
              double* losses, bool shuffle) noexcept;

bool is_finite(const KernelTable* scanner, void* values, Dtype dtype, Index count) noexcept;

}  // namespace fastnn
