// From maps back to images and to filters.
//
// Pooling leaves one value in a block, and ReLU or sampling zeroes many of those. So both go by
// the values that are not zero, and each adds a multiple of one run of numbers to another.
#pragma once

#include "convolution.hpp"

namespace fastnn {
namespace {

// Some vectors of a window, whose sums fit in registers.
struct Chunk {
    Index in_frame, in_filter;
    int width;
};

constexpr int WIDEST_CHUNK = 10;

template <class Visit>
FASTNN_INLINE void for_each_chunk(const Frame& frame, Visit visit) {
    const Index vectors = ceil_div(frame.run, LANES), count = ceil_div(vectors, WIDEST_CHUNK);
    for (Index a = 0; a < frame.n_runs; ++a)
        for (Index part = 0; part < count; ++part) {
            const Range own = split({0, vectors}, 1, part, count);
            const Index first = own.begin * LANES;
            visit(Chunk{a * frame.line + first, a * frame.run + first, int(own.size())});
        }
}

// target += the sum over the marked i of factors[i * stride] * the run at source(i).
template <int Width, class Source>
FASTNN_INLINE void add_marked_runs(MaskWord marks, const Real* factors, Index stride, Source source,
                                   Real* target) {
    if (!marks) return;
    // A narrow run has too few sums to hide their latency, so its terms go to several in turn.
    constexpr int ways = Width <= 2 ? 4 : Width <= 4 ? 2 : 1;
    Vec sums[ways][Width] = {};
    const auto add_next = [&](Vec(&own)[Width]) FASTNN_ALWAYS {
        const Index i = __builtin_ctzll(marks);
        const Vec factor = splat(factors[i * stride]);
        const Real* const run = in_register(source(i));
        FOR_UNROLLED (v, Width) own[v] = fused(factor, load_unaligned(run + v * LANES), own[v]);
        marks &= marks - 1;
    };
    if constexpr (ways > 1)
        for (int turns = __builtin_popcountll(marks) / ways; turns; --turns)
            FOR_UNROLLED (way, ways) add_next(sums[way]);
    while (marks) add_next(sums[0]);
    FOR_UNROLLED (v, Width) {
        FOR_UNROLLED (way, ways - 1) sums[0][v] += sums[way + 1][v];
        store_unaligned(target + v * LANES, load_unaligned(target + v * LANES) + sums[0][v]);
    }
}

class Deconvolver {
  public:
    Deconvolver(const Deconvolve& op, Arena& room)
        : op_(op),
          frame_(*op.windows, true),
          group_(frame_.group()),
          weights_(room.take(frame_.filters * round_up(frame_.depth, LANES))),
          filter_(room.take(frame_.depth)),
          places_(room.take<Index>(frame_.area)),
          marks_(room.take<MaskWord>(group_ * frame_.blocks * frame_.area)),
          frames_(room.take(group_ * frame_.size)),
          plain_(room.take(frame_.plain_size)),
          values_(room.take(group_ * op.maps->columns)),
          winners_(room.take(group_ * op.maps->columns)) {}

    FASTNN_APART void run(Range rows) const {
        prepare();
        const Index size = op_.maps->columns;
        for (Index first = rows.begin; first < rows.end; first += group_) {
            const Index count = min(group_, rows.end - first);
            for (Index i = 0; i < count; ++i) {
                read_row(*op_.maps, first + i, values_ + i * size);
                if (op_.winners) read_row(*op_.winners, first + i, winners_ + i * size);
            }
            std::memset(frames_, 0, (count * frame_.size + LANES) * sizeof(Real));
            for (Index filter = 0; filter < frame_.filters; filter += MASK_BITS) {
                mark(filter, count);
                for_each_chunk(frame_, [&](Chunk chunk) {
                    with_constant<WIDEST_CHUNK>(
                        chunk.width, [&](auto w) { spread<w>(chunk, filter, count); });
                });
            }
            for (Index i = 0; i < count; ++i) finish(frames_ + i * frame_.size, first + i);
        }
        renew_masks(*op_.output, rows);
    }

  private:
    // Each chunk's weights go filter by filter, with zeros where a window has none.
    void prepare() const {
        const Matrix weights = *op_.weights;
        const Real share = op_.winners ? 1 : Real(1) / frame_.area;
        std::memset(filter_, 0, round_up(frame_.depth, LANES) * sizeof(Real));
        for (Index k = 0; k < frame_.filters; ++k) {
            frame_.for_each_filter_line([&](Index from, Index to) {
                read_run(weights, k, from, frame_.filter_line, filter_ + to);
            });
            for_each_chunk(frame_, [&](Chunk chunk) {
                const Vec* own = reinterpret_cast<const Vec*>(filter_ + chunk.in_filter);
                Vec* packed = reinterpret_cast<Vec*>(weights_ + chunk.in_filter * frame_.filters);
                for (int v = 0; v < chunk.width; ++v) packed[k * chunk.width + v] = share * own[v];
            });
        }
        frame_.list_places(places_);
    }

    // For each window, which of a word of filters add to it.
    FASTNN_APART void mark(Index first, Index n_images) const {
        const Index area = frame_.area, count = min<Index>(MASK_BITS, frame_.filters - first);
        for (Index block = 0; block < n_images * frame_.blocks; ++block) {
            MaskWord* const marks = marks_ + block * area;
            for (Index place = 0; place < area; ++place) marks[place] = 0;
            for (Index k = 0; k < count; k += LANES) {
                const Index at = block * frame_.filters + first + k;
                const unsigned are_on = unequal(load_some(values_ + at, count - k), Vec{});
                const Ints winners = place_in_block(load_some(winners_ + at, count - k), area);
                for (Index place = 0; place < area; ++place) {
                    const unsigned own = op_.winners ? bits_of(winners == int(place)) : ~0u;
                    marks[place] |= MaskWord(are_on & own) << k;
                }
            }
        }
    }

    template <int Width>
    FASTNN_APART void spread(Chunk chunk, Index first, Index n_images) const {
        constexpr Index size = Width * LANES;
        const Index area = frame_.area, filters = frame_.filters;
        const Real* const weights = weights_ + chunk.in_filter * filters + first * size;
        const Index* const places = places_;
        const MaskWord* marks = marks_;
        const Real* factors = values_ + first;
        Real* const frames = frames_ + chunk.in_frame;
        frame_.for_each_block(n_images, [&](Index block) FASTNN_ALWAYS {
            for (Index place = 0; place < area; ++place)
                add_marked_runs<Width>(
                    *marks++, factors, 1, [=](Index k) { return weights + k * size; },
                    frames + block + places[place]);
            factors += filters;
        });
    }

    void finish(Real* frame, Index row) const {
        const Real* const image = frame_.fold(frame, plain_);
        const Range columns{0, op_.output->columns};
        if (!op_.values) return write_row(image, *op_.output, row, columns);
        const Matrix values = *op_.values;
        with_kind(op_.activation, [&](auto kind) {
            write_row(image, *op_.output, row, columns, [&](Vec x, Index c) FASTNN_ALWAYS {
                return Unit<decltype(kind)::value>::chain(x, values.at(row, c));
            });
        });
    }

    const Deconvolve& op_;
    const Frame frame_;
    const Index group_;
    Real *const weights_, *const filter_;
    Index* const places_;
    MaskWord* const marks_;
    Real *const frames_, *const plain_, *const values_, *const winners_;
};

class Correlator {
  public:
    Correlator(const Correlate& op, Arena& room)
        : op_(op),
          frame_(*op_.windows, true),
          group_(frame_.group()),
          depth_(round_up(frame_.depth, LANES)),
          stride_(round_up(frame_.filters, LANES)),
          blocks_(room.take<Index>(group_ * frame_.blocks)),
          marks_(room.take<MaskWord>(stride_)),
          offsets_(room.take<Offset>(BAND_BLOCKS * stride_)),
          sums_(room.take(frame_.filters * depth_)),
          totals_(room.take(stride_)),
          frames_(room.take(group_ * frame_.size)),
          plain_(room.take(frame_.plain_size)),
          values_(room.take(group_ * op_.maps->columns)),
          winners_(room.take(group_ * op_.maps->columns)) {}

    FASTNN_APART void run(Index part, Range filters, Index n_images) const {
        const Range rows = split({0, n_images}, 1, part, op_.parts);
        std::memset(sums_, 0, filters.size() * depth_ * sizeof(Real));
        std::memset(totals_, 0, stride_ * sizeof(Real));
        Index* next = blocks_;
        frame_.for_each_block(group_, [&](Index offset) { *next++ = offset; });
        const Index size = op_.maps->columns;
        for (Index first = rows.begin; first < rows.end; first += group_) {
            const Index count = min(group_, rows.end - first), n_blocks = count * frame_.blocks;
            for (Index i = 0; i < count; ++i) {
                frame_.read(*op_.input, first + i, plain_, frames_ + i * frame_.size);
                read_row(*op_.maps, first + i, values_ + i * size);
                if (op_.winners) read_row(*op_.winners, first + i, winners_ + i * size);
            }
            for (Index block = 0; block < n_blocks; block += BAND_BLOCKS) {
                mark({block, min(n_blocks, block + BAND_BLOCKS)}, filters);
                for_each_chunk(frame_, [&](Chunk chunk) {
                    with_constant<WIDEST_CHUNK>(
                        chunk.width, [&](auto w) { collect<w>(chunk, block, filters); });
                });
            }
        }
        const Real share = Real(1) / n_images;
        for (Index k = 0; k < filters.size(); ++k) {
            Real* const own = sums_ + k * depth_;
            frame_.for_each_filter_line([&](Index to, Index from) {
                if (to != from) std::memmove(own + to, own + from, frame_.filter_line * sizeof(Real));
            });
            write_row(own, *op_.output, part * frame_.filters + filters.begin + k,
                      {0, op_.output->columns},
                      [=](Vec x, Index) { return share * x; });
            *op_.totals->entry(part, filters.begin + k) = share * totals_[k];
        }
    }

  private:
    using Offset = std::make_signed_t<RealBits>;
    static constexpr Index BAND_BLOCKS = MASK_BITS;

    // For each filter, the blocks of a band at which it is not zero, and their winners' windows.
    FASTNN_APART void mark(Range band, Range filters) const {
        const Offset pool_width = frame_.pool_width, down = frame_.down, along = frame_.along;
        const Real per_line = Real(1) / pool_width;
        for (Index k = 0; k < filters.size(); k += LANES) {
            Bits halves[2] = {};
            Vec total = {};
            for (Index i = 0; i < band.size(); ++i) {
                const Index at = (band.begin + i) * frame_.filters + filters.begin + k;
                const Vec values = load_some(values_ + at, filters.size() - k);
                Ints offsets = Ints{} + Offset(blocks_[band.begin + i]);
                if (op_.winners) {
                    const Ints place = place_in_block(load_unaligned(winners_ + at), frame_.area);
                    const Vec middle = __builtin_convertvector(place, Vec) + Real(0.5);
                    const Ints line = __builtin_convertvector(middle * per_line, Ints);
                    offsets += line * down + (place - line * pool_width) * along;
                }
                *reinterpret_cast<Ints*>(offsets_ + i * stride_ + k) = offsets;
                const Bits bit = Bits(values != 0) & RealBits(1) << i % 32;
                i < 32 ? halves[0] |= bit : halves[1] |= bit;
                total += values;
            }
            *reinterpret_cast<Vec*>(totals_ + k) += total;
            for (int i = 0; i < LANES; ++i)
                marks_[k + i] = halves[0][i] | MaskWord(halves[1][i]) << 32;
        }
    }

    template <int Width>
    FASTNN_APART void collect(Chunk chunk, Index block, Range filters) const {
        const Index stride = stride_, n_filters = frame_.filters;
        const Real* const frames = frames_ + chunk.in_frame;
        for (Index k = 0; k < filters.size(); ++k) {
            const Offset* const offsets = offsets_ + k;
            add_marked_runs<Width>(
                marks_[k], values_ + block * n_filters + filters.begin + k, n_filters,
                [=](Index i) { return frames + offsets[i * stride]; },
                sums_ + k * depth_ + chunk.in_filter);
        }
    }

    const Correlate& op_;
    const Frame frame_;
    const Index group_, depth_, stride_;
    Index* const blocks_;
    MaskWord* const marks_;
    Offset* const offsets_;
    Real *const sums_, *const totals_, *const frames_, *const plain_, *const values_,
        *const winners_;
};

Index scratch_bytes(const Deconvolve& op) { return room_for<Deconvolver>(op); }
Index scratch_bytes(const Correlate& op) { return room_for<Correlator>(op); }

void run(const Deconvolve& op, const Context& context) {
    const Range rows = context.my_share(context.rows(*op.maps));
    Arena room(context.worker.scratch);
    if (rows.size()) Deconvolver(op, room).run(rows);
}

// A thread takes rows of the output, and so meets mostly the images that it has made.
void run(const Correlate& op, const Context& context) {
    const Index filters = op.windows->filters;
    const Range mine = context.my_share(op.output->rows);
    Arena room(context.worker.scratch);
    const Correlator correlator(op, room);
    for (Index row = mine.begin, count; row < mine.end; row += count) {
        const Index first = row % filters;
        count = min(filters - first, mine.end - row);
        correlator.run(row / filters, {first, first + count}, context.rows(*op.maps));
    }
}

}  // namespace
}  // namespace fastnn
