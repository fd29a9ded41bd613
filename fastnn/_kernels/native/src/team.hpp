// Threads that replay one job together.
#pragma once

#include "kernels.hpp"

namespace fastnn {

// How much a job may cost for the sake of its team.
enum class Effort {
    none,    // it takes only the threads that are ready
    start,   // it starts others, for the jobs that follow
    wait,    // and waits for them
};

// Each thread has its own of `scratches`.
void replay_on_team(const KernelTable* kernels, const Job* job, int n_threads,
                    char* const* scratches, Effort effort) noexcept;

}  // namespace fastnn
