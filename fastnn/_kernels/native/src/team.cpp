#include "team.hpp"

#include <condition_variable>
#include <mutex>

#include "balance.hpp"
#include "helpers.hpp"

namespace fastnn {

class Barrier {
  public:
    explicit Barrier(int size) : size_(size), missing_(size), balance_(size) {}

    int size() const { return size_; }
    const Index* cuts() const { return balance_.cuts(); }

    // Before the caller's first wait: go on without threads that have not come.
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

void replay_on_team(const KernelTable* kernels, const Job* job, int n_threads,
                    char* const* scratches, Effort effort) noexcept {
    static constexpr Index whole[] = {0, EVEN_SHARE};
    if (n_threads == 1) return kernels->replay(job, {0, 1, nullptr, scratches[0], scratches, whole});
    Barrier barrier(n_threads);
    const auto work = [&](int rank) {
        barrier.wait(rank);
        kernels->replay(job, {rank, barrier.size(), &barrier, scratches[rank], scratches,
                              barrier.cuts()});
    };
    Helpers helpers(n_threads - 1, effort != Effort::none, work);
    if (effort != Effort::wait) helpers.close(std::chrono::microseconds(2));
    barrier.shrink_to(helpers.count() + 1);
    work(0);
}

}  // namespace fastnn
