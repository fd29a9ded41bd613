// The loop that every thread of a team runs: each operation of each step, with a barrier between.
#pragma once

#include "elementwise.hpp"
#include "epochs.hpp"
#include "lasso.hpp"
#include "layers.hpp"
#include "losses.hpp"
#include "transfer.hpp"
#include "updates.hpp"

namespace fastnn {
namespace {

// Calls visitor(op) on each of the job's operations, as its own type.
template <class Visitor>
FASTNN_INLINE void for_each_operation(const Job& job, Visitor visitor) {
    using Code = Operation::Code;
    for (auto* next = job.operations; *next; ++next) {
        const Operation& op = *static_cast<const Operation*>(*next);
        switch (op.code) {
            case Code::gather:
                visitor(static_cast<const Gather&>(op));
                break;
            case Code::scatter:
                visitor(static_cast<const Scatter&>(op));
                break;
            case Code::affine:
                visitor(static_cast<const Affine&>(op));
                break;
            case Code::backpropagate:
                visitor(static_cast<const Backpropagate&>(op));
                break;
            case Code::accumulate:
                visitor(static_cast<const Accumulate&>(op));
                break;
            case Code::descend:
                visitor(static_cast<const Descend&>(op));
                break;
            case Code::corrupt:
                visitor(static_cast<const Corrupt&>(op));
                break;
            case Code::loss:
                visitor(static_cast<const Loss&>(op));
                break;
            case Code::multiply_add:
                visitor(static_cast<const MultiplyAdd&>(op));
                break;
            case Code::resize:
                visitor(static_cast<const Resize&>(op));
                break;
            case Code::sum_squares:
                visitor(static_cast<const SumSquares&>(op));
                break;
            case Code::choose:
                visitor(static_cast<const Choose&>(op));
                break;
            case Code::center:
                visitor(static_cast<const Center&>(op));
                break;
            case Code::normalize:
                visitor(static_cast<const Normalize&>(op));
                break;
            case Code::lasso:
                visitor(static_cast<const Lasso&>(op));
                break;
        }
    }
}

Index scratch_bytes(const Operation&) { return sizeof(ProductScratch); }
Index scratch_bytes(const Gather& op) { return op.output->columns * sizeof(double); }
Index scratch_bytes(const Lasso& op) {
    return residual_bytes(op.gram->columns) + ActiveSet::bytes(op.gram->columns);
}
Index scratch_bytes(const Loss& op) { return op.prediction->columns * sizeof(Vec); }

std::size_t replay_scratch(const Job* job) {
    Index most = 0;
    for_each_operation(*job, [&](const auto& op) { most = max(most, scratch_bytes(op)); });
    return round_up(most, 64);
}

double collect_loss(const Context& context) {
    double total = 0;
    for (Index row = 0; row < context.batch_rows; ++row) {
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
    for (auto* next = job->matrices; *next; ++next) {
        const Matrix& matrix = *static_cast<const Matrix*>(*next);
        if (!matrix.batched)
            renew_masks(matrix, split({0, matrix.rows}, 1, worker.rank, worker.size));
    }
    synchronize();

    Epochs epochs(*job);
    Index barriers = 0;
    bool stopped = false;
    for (Index number = 0; number < job->n_steps; ++number) {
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
            synchronize();
            stopped = may_stop && __atomic_load_n(&job->stop_at, __ATOMIC_RELAXED) == barriers;
        });
        if (stopped) {
            if (worker.rank == 0) collect_loss(context);
            return;
        }
        // No step opens with a cost, so nobody adds to the losses before the next barrier.
        if (worker.rank == 0) job->losses[number] = collect_loss(context);
    }
}

}  // namespace
}  // namespace fastnn
