// Shares of a product's tiles that follow the speed of each thread.
//
// Cores differ, by design or because a neighbour is busy, for far longer than a step lasts. Moving
// the cuts never changes a result.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <vector>

#include "kernels.hpp"

namespace fastnn {

class Balance {
  public:
    using Clock = std::chrono::steady_clock;

    explicit Balance(int size) : size_(size), threads_(size), cuts_(size + 1) { cut(); }

    // Thread i takes from cuts[i] to cuts[i + 1], of EVEN_SHARE for each thread.
    const Index* cuts() const { return cuts_.data(); }

    void shrink_to(int size) { size_ = size; }
    void starts_work(int rank) { threads_[rank].began = Clock::now(); }

    Clock::time_point ends_work(int rank) {
        const auto now = Clock::now();
        threads_[rank].busy += std::chrono::duration<double>(now - threads_[rank].began).count();
        return now;
    }

    // For the last thread to reach a barrier, while the others wait.
    void review(Clock::time_point now) {
        if (now - reviewed_ < std::chrono::milliseconds(2)) return;
        reviewed_ = now;
        double busy = 0, shares = 0;
        for (int i = 0; i < size_; ++i) busy += threads_[i].busy / size_;
        // The limits keep one long interruption from undoing everything.
        for (int i = 0; i < size_; ++i) {
            Thread& thread = threads_[i];
            const double lead = std::clamp((busy + 1e-9) / (thread.busy + 1e-9), 0.85, 1.15);
            shares += thread.share = std::clamp(thread.share * std::pow(lead, 0.75), 0.6, 1.4);
            thread.busy = 0;
        }
        for (int i = 0; i < size_; ++i) threads_[i].share *= size_ / shares;
        cut();
    }

  private:
    // A cut that is nearly even is made so, since threads then keep to their own weights.
    void cut() {
        double before = 0;
        for (int i = 1; i <= size_; ++i) {
            before += threads_[i - 1].share;
            cuts_[i] = std::llround(EVEN_SHARE * (std::abs(before - i) < 0.03 ? i : before));
        }
    }

    struct alignas(64) Thread {
        Clock::time_point began = Clock::now();
        double busy = 0, share = 1;
    };

    int size_;
    std::vector<Thread> threads_;
    std::vector<Index> cuts_;
    Clock::time_point reviewed_ = Clock::now();
};

}  // namespace fastnn
