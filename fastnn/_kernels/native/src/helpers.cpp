#include "helpers.hpp"

#include <pthread.h>

#include <cstdint>
#include <system_error>
#include <thread>

#ifdef __linux__
#include <sched.h>
#endif

namespace fastnn {
namespace {

constexpr int MOST_HELPERS = 1024;
enum : std::uintptr_t { EMPTY, IDLE, BUSY };  // any other state is the address of who invites

void relax() {
#ifdef __SSE2__
    __builtin_ia32_pause();
#endif
}

int this_core() {
#ifdef __linux__
    return sched_getcpu();
#else
    return -1;
#endif
}

// After an idle spell, Linux starts a thread on its parent's core, and leaves it there for 10 ms.
void move_off_this_core([[maybe_unused]] std::thread& thread) {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    cpu_set_t others = allowed;
    CPU_CLR(sched_getcpu(), &others);
    pthread_setaffinity_np(thread.native_handle(), sizeof others, &others);
    pthread_setaffinity_np(thread.native_handle(), sizeof allowed, &allowed);
#endif
}

}  // namespace

struct alignas(64) Helpers::Seat {
    std::atomic<std::uintptr_t> state{EMPTY};
    std::atomic<int> inviters_core{-1};

    bool change(std::uintptr_t from, std::uintptr_t to) {
        return state.compare_exchange_strong(from, to);
    }
};

Helpers::Seat Helpers::seats_[MOST_HELPERS];

void Helpers::serve(Seat* seat) {
    for (auto deadline = Clock::now() + LINGER;; relax()) {
        const std::uintptr_t state = seat->state;
        if (state > BUSY && seat->change(state, BUSY)) {
            Helpers& helpers = *reinterpret_cast<Helpers*>(state);
            helpers.work_(++helpers.came_);
            seat->state = IDLE;
            ++helpers.left_;  // after which they may be gone
            deadline = Clock::now() + LINGER;
            continue;
        }
        const bool is_in_the_way = seat->inviters_core >= 0 && seat->inviters_core == this_core();
        if ((is_in_the_way || Clock::now() > deadline) && seat->change(IDLE, EMPTY)) return;
    }
}

Helpers::Helpers(int count, bool may_start, std::function<void(int)> work) : work_(work) {
    // Python warns of a fork with threads, so those that linger get the time to leave.
    [[maybe_unused]] static const int registered = pthread_atfork(
        [] {
            bool lingers = false;
            for (const Seat& seat : seats_) lingers |= seat.state == IDLE;
            if (lingers) std::this_thread::sleep_for(4 * LINGER);
        },
        nullptr,
        [] {
            for (Seat& seat : seats_) seat.state = EMPTY;
        });
    const auto me = reinterpret_cast<std::uintptr_t>(this);
    invited_.reserve(count);
    for (Seat* seat = seats_; count > 0 && seat < seats_ + MOST_HELPERS; ++seat) {
        if (const int core = this_core(); seat->state != BUSY && seat->inviters_core != core)
            seat->inviters_core = core;
        if (seat->change(IDLE, me)) {
            invited_.push_back(seat), --count;
        } else if (!may_start) {
            count -= seat->state == EMPTY;
        } else if (seat->change(EMPTY, BUSY)) {
            try {
                std::thread thread(serve, seat);
                move_off_this_core(thread);
                thread.detach();
            } catch (const std::exception&) {  // a smaller team gives the same bits
                seat->state = EMPTY;
                break;
            }
            seat->state = me;
            invited_.push_back(seat), --count;
        }
    }
    count_ = invited_.size();
}

void Helpers::close(Clock::duration patience) {
    for (const auto deadline = Clock::now() + patience; came_ < count_ && Clock::now() < deadline;)
        relax();
    for (Seat* seat : invited_) count_ -= seat->change(reinterpret_cast<std::uintptr_t>(this), IDLE);
}

Helpers::~Helpers() {
    for (const auto deadline = Clock::now() + LINGER; left_ < count_;)
        Clock::now() < deadline ? relax() : std::this_thread::sleep_for(LINGER / 10);
}

}  // namespace fastnn
