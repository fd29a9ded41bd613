// Filters over images. Sums are pooled while they are in cache, and never stored.
#pragma once

#include "activations.hpp"
#include "frames.hpp"

namespace fastnn {
namespace {

// A sum for each of `Rows` windows and `Width` vectors of filters. `taps` lead into a window.
template <int Rows, int Width>
FASTNN_APART void sum_windows(const Real* frames, const Index* windows, const Index* taps,
                              Index depth, const Vec* weights, const Vec* bias, Vec* sums) {
    Vec block[Rows][Width];
    const Real* corners[Rows];
    FOR_UNROLLED (r, Rows) {
        corners[r] = in_register(frames + windows[r]);
        FOR_UNROLLED (v, Width) block[r][v] = bias[v];
    }
    for (const Index* const end = taps + depth; taps < end; ++taps, weights += Width) {
        const Index tap = *taps;
        Vec own[Width];
        FOR_UNROLLED (v, Width) own[v] = in_register(weights[v]);
        FOR_UNROLLED (r, Rows) {
            const Vec pixel = splat(corners[r][tap]);
            FOR_UNROLLED (v, Width) block[r][v] = fused(pixel, own[v], block[r][v]);
        }
    }
    FOR_UNROLLED (r, Rows)
        FOR_UNROLLED (v, Width) sums[r * Width + v] = block[r][v];
}

struct Pooled {
    Vec value, winner;
};

// Of a block's sums, which lie `stride` apart.
template <Pooling Kind>
FASTNN_INLINE Pooled pool(Vec* sums, Index stride, Index area, Vec guide) {
    static_assert(int(Pooling::count) == 3, "a pooling has no case here");
    Pooled result{sums[0], Vec{}};
    const Ints given = place_in_block(guide, area);
    for (Index place = 1; place < area; ++place) {
        const Vec own = sums[place * stride];
        const Mask wins = Kind == Pooling::given ? given == int(place) : own > result.value;
        result = {wins ? own : result.value, wins ? splat(place) : result.winner};
    }
    if (Kind != Pooling::soft || area == 1) return result;
    Vec total = {}, winner = {};
    for (Index place = 0; place < area; ++place)
        sums[place * stride] = total += exp2(LOG2_E * (sums[place * stride] - result.value));
    for (Index place = 0; place + 1 < area; ++place)
        winner = sums[place * stride] <= guide * total ? winner + 1 : winner;
    return {result.value + log(total), winner};
}

class Convolver {
  public:
    Convolver(const Convolve& op, Arena& room)
        : op_(op),
          frame_(*op.windows, false),
          vectors_(ceil_div(frame_.filters, LANES)),
          group_(frame_.group()),
          at_once_(max<Index>(1, WINDOWS_AT_ONCE / frame_.area)),
          weights_(room.take<Vec>(vectors_ * round_up(frame_.depth, LANES))),
          taps_(room.take<Index>(frame_.depth)),
          places_(room.take<Index>(frame_.area)),
          windows_(room.take<Index>(group_ * frame_.blocks * frame_.area + TALLEST)),
          sums_(room.take<Vec>((at_once_ * frame_.area + TALLEST) * WIDEST)),
          frames_(room.take(group_ * frame_.size)),
          values_(room.take(group_ * op.output->columns)),
          winners_(room.take(group_ * op.output->columns)) {}

    // For some blocks of each image, which begin on a strip of the output.
    FASTNN_APART void run(Range rows, Range blocks) const {
        prepare();
        const Matrix output = *op_.output;
        const Range columns{blocks.begin * frame_.filters, blocks.end * frame_.filters};
        const Index group = blocks.size() == frame_.blocks ? group_ : 1;
        for (Index first = rows.begin; first < rows.end; first += group) {
            const Index count = min(group, rows.end - first);
            for (Index i = 0; i < count; ++i) {
                frame_.read(*op_.input, first + i, nullptr, frames_ + i * frame_.size);
                if (op_.guide) read_row(*op_.guide, first + i, winners_ + i * output.columns);
            }
            const Range all{blocks.begin, blocks.end + (count - 1) * frame_.blocks};
            for_each_tile([&](Index vector, int width) {
                with_constant<WIDEST>(width, [&](auto w) { make<w>(vector, all); });
            });
            for (Index i = 0; i < count; ++i) {
                const Index own = i * output.columns;
                with_kind(op_.activation, [&](auto kind) {
                    write_row(values_ + own, output, first + i, columns, [](Vec x, Index) {
                        return Unit<decltype(kind)::value>::value(x);
                    });
                });
                if (op_.winners) write_row(winners_ + own, *op_.winners, first + i, columns);
            }
        }
        renew_masks(output, rows, columns);
    }

  private:
    static constexpr int WIDEST = REGISTERS / 8, TALLEST = 8, WINDOWS_AT_ONCE = 48;

    // Calls visit(first vector, width) on near-equal tiles of the filters.
    template <class Visit>
    FASTNN_INLINE void for_each_tile(Visit visit) const {
        const Index count = ceil_div(vectors_, WIDEST);
        for (Index tile = 0; tile < count; ++tile) {
            const Range own = split({0, vectors_}, 1, tile, count);
            visit(own.begin, own.size());
        }
    }

    // Each tile's weights go tap by tap.
    void prepare() const {
        const Matrix weights = *op_.weights;
        const Index depth = round_up(frame_.depth, LANES);
        for_each_tile([&](Index vector, int width) {
            for (int v = 0; v < width; ++v)
                for (Index tap = 0; tap < depth; tap += LANES) {
                    Vec square[LANES];
                    FOR_UNROLLED (i, LANES) square[i] = weights.at((vector + v) * LANES + i, tap);
                    transpose(square);
                    Vec* const packed = weights_ + vector * depth + tap * width + v;
                    FOR_UNROLLED (i, LANES) packed[i * width] = square[i];
                }
        });
        for (Index a = 0; a < frame_.n_runs; ++a)
            for (Index i = 0; i < frame_.run; ++i) taps_[a * frame_.run + i] = a * frame_.line + i;
        frame_.list_places(places_);
        Index* next = windows_;
        frame_.for_each_block(group_, [&](Index first) {
            for (Index place = 0; place < frame_.area; ++place) *next++ = first + places_[place];
        });
        for (int i = 0; i < TALLEST; ++i) *next++ = 0;
    }

    template <int Width>
    FASTNN_APART void make(Index vector, Range blocks) const {
        constexpr int rows = Width == WIDEST ? 6 : TALLEST;
        const Index area = frame_.area, filters = frame_.filters, first = vector * LANES;
        const Vec* const weights = weights_ + vector * round_up(frame_.depth, LANES);
        Vec bias[Width];
        FOR_UNROLLED (v, Width) bias[v] = op_.bias ? op_.bias->at(0, first + v * LANES) : Vec{};
        for (Index block = blocks.begin; block < blocks.end; block += at_once_) {
            const Index count = min(at_once_, blocks.end - block);
            for (Index i = 0; i < count * area; i += rows)
                sum_windows<rows, Width>(frames_, windows_ + block * area + i, taps_, frame_.depth,
                                         weights, bias, sums_ + i * Width);
            with_kind(op_.pooling, [&](auto kind) FASTNN_ALWAYS {
                for (Index i = 0; i < count; ++i)
                    FOR_UNROLLED (v, Width) {
                        const Index at = (block + i) * filters + first + v * LANES;
                        const Index left = filters - first - v * LANES;
                        const Vec guide = kind == Pooling::max ? Vec{} : load_some(winners_ + at, left);
                        const Pooled own = pool<kind>(sums_ + i * area * Width + v, Width, area, guide);
                        store_some(values_ + at, own.value, left);
                        if (op_.winners) store_some(winners_ + at, own.winner, left);
                    }
            });
        }
    }

    const Convolve& op_;
    const Frame frame_;
    const Index vectors_, group_, at_once_;
    Vec* const weights_;
    Index *const taps_, *const places_, *const windows_;
    Vec* const sums_;
    Real *const frames_, *const values_, *const winners_;
};

template <class Kernel, class Op>
Index room_for(const Op& op) {
    Arena room;
    Kernel{op, room};
    return room.used();
}

Index scratch_bytes(const Convolve& op) { return room_for<Convolver>(op); }

// Threads take whole images, unless those are few.
void run(const Convolve& op, const Context& context) {
    const Windows& w = *op.windows;
    Range rows{0, context.rows(*op.input)}, blocks{0, w.map_height * w.map_width};
    if (rows.size() >= 2 * context.worker.size) rows = context.my_share(rows.size());
    else blocks = context.my_share(blocks.size(), STRIP / min<Index>(STRIP, w.filters & -w.filters));
    Arena room(context.worker.scratch);
    if (blocks.size()) Convolver(op, room).run(rows, blocks);
}

}  // namespace
}  // namespace fastnn
