// What an operation knows about the step and the thread that it runs in.
#pragma once

#include "random.hpp"
#include "records.hpp"

namespace fastnn {
namespace {

struct Range {
    Index begin, end;
    Index size() const { return end - begin; }
};

// Part `part` of `parts` near-equal parts of a range, cut at multiples of `unit`.
FASTNN_INLINE Range split(Range whole, Index unit, Index part, Index parts) {
    if (parts == 1) return whole;
    const Index units = ceil_div(whole.size(), unit);
    const auto cut = [&](Index i) {
        return min(whole.end, whole.begin + units * i / parts * unit);
    };
    return {cut(part), cut(part + 1)};
}

// Hands out a thread's scratch. With none, it only counts.
class Arena {
  public:
    explicit Arena(char* start = nullptr) : next_(reinterpret_cast<std::uintptr_t>(start)) {}

    // With a spare line, so that the last vector read or written may run over.
    template <class T = Real>
    T* take(Index count) {
        const std::uintptr_t taken = next_;
        next_ += round_up(count * sizeof(T), 64) + 64;
        return reinterpret_cast<T*>(taken);
    }
    Index used() const { return next_; }

  private:
    std::uintptr_t next_;
};

struct Context {
    const Job& job;
    const Worker& worker;
    Index step, batch_start, batch_rows;  // `batch_start` counts from the start of the epoch
    Real rate;
    const Index* indices;  // the batch's rows in its tables
    Index known_rows;      // 0, or for small batches how far `indices` goes on into later ones

    Index rows(const Matrix& matrix) const {
        return matrix.per_example ? batch_rows * matrix.per_example : matrix.rows;
    }
    Range my_share(Index count, Index unit = 1) const {
        return split({0, count}, unit, worker.rank, worker.size);
    }
    Range my_rows(Index rows) const { return my_share(rows, DRAW_ROWS); }
    Range my_rows(const Matrix& matrix) const { return my_rows(rows(matrix)); }
    // Where a thread's share of a product begins. With few rows, uneven shares would cost more in
    // moving weights between cores than they save.
    Index cut(Index rank) const { return batch_rows < 64 ? rank * EVEN_SHARE : worker.cuts[rank]; }
    bool is_last_step() const { return step == job.start + job.n_steps - 1; }
    bool cancelled() const { return __atomic_load_n(&job.cancel, __ATOMIC_RELAXED); }
    void note_beyond() const { __atomic_fetch_or(&job.is_beyond, Job::NOT_FINITE, __ATOMIC_RELAXED); }
    Stream stream(Index number) const { return {job.seed, number, step}; }
};

}  // namespace
}  // namespace fastnn
