// A private team of threads that lives for one job, so nothing is left to survive a fork.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#ifdef __linux__
#include <pthread.h>
#include <sched.h>
#endif

#include "balance.hpp"

namespace fastnn {

class Barrier {
  public:
    explicit Barrier(int size) : size_(size), missing_(size), balance_(size) {}

    int size() const { return size_; }
    const Index* cuts() const { return balance_.cuts(); }

    // Before the caller's first wait: go on without threads that could not be started.
    void shrink_to(int size) {
        missing_ -= size_ - size;
        size_ = size;
        balance_.shrink_to(size);
    }

    void wait(int rank) {
        const auto now = balance_.ends_work(rank);
        const unsigned round = round_;
        if (--missing_ == 0)
            balance_.review(now), release();
        else
            wait_out(round);
        balance_.starts_work(rank);
    }

  private:
    void wait_out(unsigned round) {
        const auto released = [&] { return round_ != round; };
        if (spin_until(released)) return;
        std::unique_lock lock(mutex_);
        ++sleepers_;
        woken_.wait(lock, released);
        --sleepers_;
    }

    void release() {
        missing_ = size_;
        ++round_;
        if (sleepers_ == 0) return;
        std::lock_guard lock(mutex_);
        woken_.notify_all();
    }

    // Most waits are over in a microsecond. A longer one ends in sleep, never in a yield: that would
    // hand any busy neighbour a whole time slice at each barrier.
    template <class Condition>
    static bool spin_until(Condition done) {
        for (int spin = 0; spin < 2000; ++spin)
            if (done()) return true;
        using Clock = std::chrono::steady_clock;
        const auto deadline = Clock::now() + std::chrono::microseconds(100);
        while (!done())
            if (Clock::now() > deadline) return false;
        return true;
    }

    int size_;
    std::atomic<int> missing_, sleepers_{0};
    alignas(64) std::atomic<unsigned> round_{0};
    std::mutex mutex_;
    std::condition_variable woken_;
    alignas(64) Balance balance_;
};

void wait_for_team(const Worker& worker) { worker.barrier->wait(worker.rank); }

// After an idle spell, Linux starts a thread on its parent's core, and leaves it there for 10 ms.
static void move_off_this_core([[maybe_unused]] std::thread& thread) {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    cpu_set_t others = allowed;
    CPU_CLR(sched_getcpu(), &others);
    pthread_setaffinity_np(thread.native_handle(), sizeof others, &others);
    pthread_setaffinity_np(thread.native_handle(), sizeof allowed, &allowed);
#endif
}

void replay_on_team(const KernelTable* kernels, const Job* job, int n_threads, char* scratch,
                    std::size_t scratch_per_thread) noexcept {
    Barrier barrier(n_threads);
    const auto work = [&](int rank) {
        barrier.wait(rank);
        kernels->replay(job, {rank, barrier.size(), &barrier, scratch + rank * scratch_per_thread,
                              barrier.cuts()});
    };
    std::vector<std::thread> threads;
    try {
        for (int rank = 1; rank < n_threads; ++rank)
            move_off_this_core(threads.emplace_back(work, rank));
    } catch (const std::exception&) {
        barrier.shrink_to(int(threads.size()) + 1);  // a smaller team gives the same bits
    }
    work(0);
    for (std::thread& thread : threads) thread.join();
}

}  // namespace fastnn
