// Threads that help with one piece of work, and then linger briefly in case another follows.
//
// Starting a thread takes longer than many a prediction. None sleeps in a pool, so an idle process
// has no threads of ours, and a forked child needs none of its parent's.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <vector>

namespace fastnn {

using Clock = std::chrono::steady_clock;
constexpr auto LINGER = std::chrono::microseconds(300);

class Helpers {
  public:
    // Each that comes calls work(rank), from 1. Threads are started only if `may_start`.
    Helpers(int count, bool may_start, std::function<void(int)> work);
    Helpers(const Helpers&) = delete;
    // Waits for those who came, or are still to.
    ~Helpers();

    int count() const { return count_; }
    // Goes on without those who have not come in this time.
    void close(Clock::duration patience = {});

  private:
    struct Seat;
    static Seat seats_[];
    static void serve(Seat* seat);

    std::function<void(int)> work_;
    std::vector<Seat*> invited_;
    int count_ = 0;
    std::atomic<int> came_{0}, left_{0};
};

}  // namespace fastnn
