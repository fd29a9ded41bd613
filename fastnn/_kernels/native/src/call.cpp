#include "call.hpp"

#include <algorithm>

#include "helpers.hpp"
#include "team.hpp"

namespace fastnn {
namespace {

constexpr double WORK_TO_WAIT = 2e7, LONG_WORK = 2e8;      // multiply-adds
constexpr double SLOW_CORE = 5e9;                          // multiply-adds a second
constexpr double BRIEF_SECONDS = 14e-6;
constexpr int RETIMING = 128;  // runs
constexpr int REST = 30;  // times what was lost

// Whether a call of a few microseconds should have help. A process has one.
class Pace {
  public:
    // Calls that follow each other closely are worth a thread that none is worth alone. It is
    // seldom started anew, since on a busy machine it may never get a core of its own.
    Effort effort(double work, Clock::time_point now) {
        if (work > WORK_TO_WAIT) return Effort::wait;
        if (now > ended_.load() + LINGER || now < started_.load() + REST * LINGER) return Effort::none;
        started_ = now;
        return Effort::start;
    }

    bool is_resting(double work, Clock::time_point now) const {
        return work < LONG_WORK && now < rested_.load();
    }

    // A helper that loses its core keeps the call waiting for a whole slice of time.
    void record(double work, Clock::time_point began) {
        const auto now = Clock::now();
        const auto loss = now - began - std::chrono::nanoseconds(Index(1e9 * work / SLOW_CORE));
        if (loss > LINGER / 2) rested_ = now + std::min<Clock::duration>(REST * loss, 1000 * LINGER);
        ended_ = now;
    }

  private:
    std::atomic<Clock::time_point> started_{}, ended_{}, rested_{};
} pace;

// Calls body(n_threads, effort).
template <class Body>
Verdict at_pace(const Call& call, Body body) {
    if (call.n_threads == 1) return body(1, Effort::none);
    const auto began = Clock::now();
    if (pace.is_resting(call.work, began)) return body(1, Effort::none);
    const Verdict verdict = body(call.n_threads, pace.effort(call.work, began));
    pace.record(call.work, began);
    return verdict;
}

Source rows_of(Source table, Index first, Index count) {
    constexpr Index sizes[] = {1, 4, 8};
    const Index bytes = first * table.row_stride * sizes[Index(table.dtype)];
    if (table.indptr) table.indptr += first;
    else table.data = static_cast<char*>(table.data) + bytes;
    table.rows = count;
    return table;
}

// Points a workspace at the call's arrays, and at some rows of its tables.
bool link(const Call& call, const Workspace& workspace, Index first, Index count) {
    if (!call.scanner->is_within(rows_of(call.tables[0], first, count), call.domain)) return false;
    for (const Link* link = workspace.homes; link->source; ++link)
        link->source->data = call.arrays[link->number] + link->offset;
    for (const Link* link = workspace.tables; link->source; ++link) {
        const Source table = rows_of(call.tables[link->number], first, count);
        Source& source = *link->source;
        source.data = table.data, source.dtype = table.dtype, source.rows = count;
        source.row_stride = table.row_stride, source.column_stride = table.column_stride;
        source.indptr = table.indptr, source.indices = table.indices;
    }
    return true;
}

Verdict run(const Call& call, const Pass& pass, const Workspace* const* team, int n_threads,
            Effort effort) {
    const Index work = pass.fixed_work + pass.row_work * pass.job->n_rows / pass.job->n_steps;
    n_threads = std::clamp<Index>(work / call.work_for_barriers, 1, n_threads);
    // Shapes do not tell whether a brief step repays its barriers, so now and then it runs alone.
    const bool is_brief = n_threads > 1 && work < 10 * call.work_for_barriers;
    const bool is_timed = is_brief && pass.n_runs++ % RETIMING < 2;
    if (is_timed || (is_brief && work * pass.pace < BRIEF_SECONDS)) n_threads = 1;
    const auto began = is_timed ? Clock::now() : Clock::time_point();
    char* scratches[n_threads];
    for (int rank = 0; rank < n_threads; ++rank) scratches[rank] = team[rank]->scratch;
    pass.job->is_beyond = false;
    replay_on_team(pass.kernels, pass.job, n_threads, scratches, effort);
    if (is_timed) pass.pace = std::chrono::duration<double>(Clock::now() - began).count() / work;
    if (pass.job->is_beyond & Job::NOT_FINITE) return Verdict::not_finite;
    return pass.job->is_beyond ? Verdict::huge : Verdict::done;
}

}  // namespace

Verdict predict(const Call& call, Index begin, Index end, Index batch_rows,
                Index lone_rows) noexcept {
    std::atomic<Index> next = begin;
    std::atomic<Verdict> verdict = Verdict::done;
    // Takes batches until none is left, in the first of these workspaces.
    const auto work = [&](const Workspace* const* team, int n_threads, Effort effort) {
        for (bool is_first = true; verdict == Verdict::done; is_first = false) {
            const Index first = next.fetch_add(batch_rows), count = std::min(batch_rows, end - first);
            if (count <= 0) return;
            if (!link(call, **team, first, count)) return verdict.store(Verdict::bad_input);
            for (const Pass* pass = (*team)->passes; pass->job; ++pass) {
                Job& job = *pass->job;
                job.n_rows = count, job.seed = call.seed, job.loads = is_first;
                if (run(call, *pass, team, n_threads, effort) != Verdict::done)
                    return verdict.store(Verdict::not_finite);
            }
        }
    };
    return at_pace(call, [&](int n_threads, Effort effort) {
        if (n_threads == 1 || end - begin <= (n_threads - 1) * batch_rows) {
            batch_rows = lone_rows;
            work(call.workspaces, n_threads, effort);
        } else {  // whole batches need no barriers
            const auto alone = [&](int rank) { work(call.workspaces + rank, 1, Effort::none); };
            Helpers helpers(n_threads - 1, effort != Effort::none, alone);
            if (!helpers.count()) batch_rows = lone_rows;
            alone(0);
            helpers.close();
        }
        return verdict.load();
    });
}

Verdict train(const Call& call, Index start, Index n_steps, const double* rates,
              double* losses, bool shuffle) noexcept {
    const Workspace& workspace = **call.workspaces;
    Job& job = *workspace.passes->job;
    job.n_rows = call.tables[0].rows, job.per_epoch = job.n_steps = n_steps;
    job.seed = call.seed, job.start = job.first_step = start;
    job.rates = rates, job.losses = losses, job.shuffle = shuffle, job.loads = true;
    if (!link(call, workspace, 0, job.n_rows)) return Verdict::bad_input;
    return at_pace(call, [&](int n_threads, Effort effort) {
        return run(call, *workspace.passes, call.workspaces, n_threads, effort);
    });
}

bool is_finite(const KernelTable* scanner, void* values, Dtype dtype, Index count) noexcept {
    return scanner->is_within({values, dtype, 1, count, count, 1}, Domain::finite);
}

}  // namespace fastnn
