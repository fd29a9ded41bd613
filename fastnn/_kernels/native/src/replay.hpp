// The loop that every thread of a team runs: each operation of each step.
#pragma once

#include "convolution.hpp"
#include "convolution_errors.hpp"
#include "cumulants.hpp"
#include "elementwise.hpp"
#include "encode.hpp"
#include "epochs.hpp"
#include "groups.hpp"
#include "lasso.hpp"
#include "layers.hpp"
#include "losses.hpp"
#include "shares.hpp"
#include "transfer.hpp"
#include "updates.hpp"

namespace fastnn {
namespace {

constexpr Real LARGEST_STATE = 1e6;  // from here on, Python must judge whether training has diverged

// Calls visitor(op) on each of the job's operations, as its own type.
template <class Visitor>
FASTNN_INLINE void for_each_operation(const Job& job, Visitor visitor) {
    for (auto* next = job.operations; *next; ++next)
        visit(*static_cast<const Operation*>(*next), visitor);
}

// Calls visitor(matrix, this thread's rows) on each that is not a batch.
template <class Visitor>
FASTNN_INLINE void for_each_matrix(const Job& job, const Worker& worker, Visitor visitor) {
    for (auto* next = job.matrices; *next; ++next) {
        const Matrix& matrix = *static_cast<const Matrix*>(*next);
        if (matrix.data && !matrix.per_example)
            visitor(matrix, split({0, matrix.rows}, 1, worker.rank, worker.size));
    }
}

// At most so much, beside the scratch of a product.
Index scratch_bytes(const Operation&) { return 0; }
Index scratch_bytes(const Affine& op) { return FixedLayer::scratch_bytes(op); }
Index scratch_bytes(const Descend& op) { return FixedTerms::scratch_bytes(op); }
Index scratch_bytes(const Gather& op) {
    return op.output->table ? 0 : op.output->columns * sizeof(double);
}
Index scratch_bytes(const Lasso& op) { return Coder::bytes(op); }
Index scratch_bytes(const Loss& op) { return op.prediction->columns * sizeof(Vec); }

std::size_t replay_scratch(const Job* job) {
    Index most = 0;
    for_each_operation(*job, [&](const auto& op) { most = max(most, scratch_bytes(op)); });
    return round_up(ProductScratch::bytes(*job) + most, 64);
}

double collect_loss(const Context& context) {
    double total = 0;
    for (Index row = 0; row < context.batch_rows * context.job.losses_per_example; ++row) {
        total += context.job.row_losses[row];
        context.job.row_losses[row] = 0;
    }
    return total;
}

void replay(const Job* job, const Worker& worker) {
    const FlushSubnormals flush;
    const auto synchronize = [&] {
        if (worker.size > 1) wait_for_team(worker);
    };
    // State may have been loaded since the last job.
    for_each_matrix(*job, worker, [&](const Matrix& matrix, Range rows) {
        if (job->loads && matrix.home) load(matrix, rows);
        renew_masks(matrix, rows);
    });
    for (auto* next = job->matrices; *next && worker.rank == 0; ++next)
        if (const Matrix& matrix = *static_cast<const Matrix*>(*next); matrix.rounded)
            Rounded(matrix).set_current(false);
    synchronize();

    Epochs epochs(*job);
    Index barriers = 0;
    bool stopped = false;
    for (Index number = 0; number < job->n_steps; ++number) {
        const bool* waits = job->waits;
        const Context context = epochs.begin_step(worker, number);
        for_each_operation(*job, [&](const auto& op) {
            if (stopped) return;
            run(op, context);
            // Coding alone takes a time that shapes do not tell, and comes before any update.
            // Whoever sees the request names the barrier, so that all leave at the same one.
            constexpr bool may_stop = std::is_same_v<decltype(op), const Lasso&>;
            barriers += may_stop;
            if (may_stop && context.cancelled())
                __atomic_store_n(&job->stop_at, barriers, __ATOMIC_RELAXED);
            if (*waits++) synchronize();
            stopped = may_stop && __atomic_load_n(&job->stop_at, __ATOMIC_RELAXED) == barriers;
        });
        if (stopped) {
            if (worker.rank == 0) collect_loss(context);
            return;
        }
        // Nobody adds to the losses before the next barrier.
        if (worker.rank == 0) job->losses[number] = collect_loss(context);
    }
    for_each_matrix(*job, worker, [&](const Matrix& matrix, Range rows) {
        if (!matrix.destination) return;
        const Real largest = copy_out(matrix, rows, view_of<Real>(*matrix.destination));
        if (largest < LARGEST_STATE) return;
        const Flag fault = largest < INFINITE ? Job::HUGE_STATE : Job::NOT_FINITE;
        __atomic_fetch_or(&job->is_beyond, fault, __ATOMIC_RELAXED);
    });
}

}  // namespace
}  // namespace fastnn
