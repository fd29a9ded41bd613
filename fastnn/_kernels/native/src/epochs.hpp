// Walks through a job's batches.
#pragma once

#include "context.hpp"

namespace fastnn {
namespace {

class Epochs {
  public:
    explicit Epochs(const Job& job)
        : job_(job),
          smaller_(job.n_rows / job.per_epoch),
          larger_batches_(job.n_rows % job.per_epoch),
          batch_((job.start - job.first_step) % job.per_epoch),
          shuffle_(order_from(job.start - batch_)) {}

    // Finds the rows of the next batch. A thread needs only those that it will gather.
    FASTNN_INLINE Context begin_step(const Worker& worker, Index number) {
        const Index step = job_.start + number;
        if (batch_ == job_.per_epoch) batch_ = 0, shuffle_ = order_from(step), known_ = {};
        const Index start = batch_ * smaller_ + min(batch_, larger_batches_);
        const Index size = smaller_ + (batch_++ < larger_batches_);
        Context context{job_, worker, step, start, size, Real(job_.rates[number]), job_.indices, 0};
        if (size > SMALL_BATCH) {
            const Range rows = context.my_rows(size);
            find({start + rows.begin, start + rows.end}, job_.indices + rows.begin);
            return context;
        }
        // Finding many at once fills the vectors, and tells a gather what to fetch for later.
        if (start + size > known_.end)
            find(known_ = {start, min(job_.n_rows, start + MOST_KNOWN)}, upcoming_);
        context.indices = upcoming_ + (start - known_.begin);
        context.known_rows = known_.end - start;
        return context;
    }

  private:
    static constexpr Index SMALL_BATCH = 64, MOST_KNOWN = 512;

    Shuffle order_from(Index step) const { return {job_.n_rows, Stream(job_.seed, 0, step)}; }

    // The rows at some positions in the epoch.
    FASTNN_APART void find(Range positions, Index* indices) const {
        const Index count = positions.size();
        if (job_.shuffle)
            shuffle_.apply(positions.begin, count, indices);
        else
            for (Index i = 0; i < count; ++i) indices[i] = positions.begin + i;
        for (Index i = 0; job_.rows && i < count; ++i) indices[i] = job_.rows[indices[i]];
    }

    const Job& job_;
    const Index smaller_, larger_batches_;
    Index batch_;
    Shuffle shuffle_;
    Range known_ = {};  // the positions whose rows are in `upcoming_`
    Index upcoming_[MOST_KNOWN];
};

}  // namespace
}  // namespace fastnn
