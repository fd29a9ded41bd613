// Images copied out of their panels, so that a window is a few runs of neighbouring numbers.
#pragma once

#include "views.hpp"

namespace fastnn {
namespace {

FASTNN_INLINE void store_unaligned(Real* to, Vec x) { std::memcpy(to, &x, sizeof x); }

FASTNN_INLINE void copy_run(const Real* from, Index count, Real* to) {
    for (Index i = 0; i < count; i += LANES)
        store_some(to + i, load_some(from + i, count - i), count - i);
}

// Calls visit(place in the panel, numbers done, count) on the pieces of a part of a row.
template <class Visit>
FASTNN_INLINE void for_each_piece(const Matrix& matrix, Index row, Index first, Index count,
                                  Visit visit) {
    for (Index done = 0, size; done < count; done += size) {
        size = min<Index>(count - done, PANEL - std::uint64_t(first + done) % PANEL);
        visit(matrix.entry(row, first + done), done, size);
    }
}

FASTNN_INLINE void read_run(const Matrix& matrix, Index row, Index first, Index count, Real* to) {
    for_each_piece(matrix, row, first, count,
                   [=](const Real* from, Index done, Index n) { copy_run(from, n, to + done); });
}

// To a place with a spare vector.
FASTNN_INLINE void read_row(const Matrix matrix, Index row, Real* to) {
    for (Index c = 0; c < matrix.columns; c += LANES) store_unaligned(to + c, matrix.at(row, c));
}

// Writes finish(vector, column) to some columns of a row, from a copy with a spare vector.
template <class Finish>
FASTNN_INLINE void write_row(const Real* from, const Matrix matrix, Index row, Range columns,
                             Finish finish) {
    for (Index c = columns.begin; c < columns.end; c += LANES)
        matrix.at(row, c) = matrix.unpadded(finish(load_unaligned(from + c), c), c);
}

FASTNN_INLINE void write_row(const Real* from, const Matrix& matrix, Index row, Range columns) {
    write_row(from, matrix, row, columns, [](Vec x, Index) { return x; });
}

// An image with its border of zeros. A window is `n_runs` runs of `run` numbers, `line` apart.
//
// Where such runs would be short or would end within a vector, the frame may be cut into strips
// that overlap, each as wide as a window. A window is then one run (Cho and Brand, 2017). If little
// is wasted, their lines are filled out to whole vectors, and so are those of a filter.
struct Frame : Windows {
    Index area, blocks;  // the places in a block, and the blocks of a map
    Index line, lines, plain_size;
    Index n_strips, strip_line, size;  // with no strips, the last two are `line` and `plain_size`
    Index down, along;                 // from a window to the next
    Index filter_line, n_runs, run, depth;

    Frame(const Windows& windows, bool needs_vectors) : Windows(windows) {
        area = pool_height * pool_width, blocks = map_height * map_width;
        run = filter_line = filter_width * channels, n_runs = filter_height;
        line = (width + 2 * padding_left) * channels, lines = height + 2 * padding_top;
        size = plain_size = round_up(line * lines, LINE_OF_CACHE);
        n_strips = 0, strip_line = line, along = stride_along * channels;
        if (needs_vectors && n_runs > 1 && (channels % LANES || run < 4 * LANES)) {
            strip_line = 2 * round_up(run, LANES) <= 3 * run ? round_up(run, LANES) : run;
            n_strips = map_width * pool_width, along = lines * strip_line;
            size = round_up(n_strips * along + LANES, LINE_OF_CACHE);
            run = n_runs * strip_line, n_runs = 1;
        }
        down = stride_down * strip_line, depth = n_runs * run;
    }

    // Calls visit(place in a filter, place in a window) on the start of each line.
    template <class Visit>
    FASTNN_INLINE void for_each_filter_line(Visit visit) const {
        for (Index a = 0; a < filter_height; ++a)
            visit(a * filter_line, a * (n_strips ? strip_line : filter_line));
    }

    // How many images to work on together: enough to repay a pass over the weights, but within L2.
    Index group() const {
        return max<Index>(1, min(ceil_div(256, blocks), GROUP_BYTES / Index(size * sizeof(Real))));
    }

    // Calls visit(offset) on the first window of each block of so many frames, in order.
    template <class Visit>
    FASTNN_INLINE void for_each_block(Index count, Visit visit) const {
        for (Index image = 0; image < count; ++image)
            for (Index i = 0; i < map_height; ++i)
                for (Index j = 0; j < map_width; ++j)
                    visit(image * size + i * pool_height * down + j * pool_width * along);
    }

    // The offset of each place in a block.
    void list_places(Index* offsets) const {
        for (Index a = 0; a < pool_height; ++a)
            for (Index b = 0; b < pool_width; ++b) *offsets++ = a * down + b * along;
    }

    // `plain` is room for an uncut frame.
    FASTNN_APART void read(const Matrix matrix, Index row, Real* plain, Real* to) const {
        if (!n_strips) plain = to;
        if (padding_top || padding_left) {
            std::memset(plain, 0, plain_size * sizeof(Real));
            for (Index y = 0; y < height; ++y)
                read_run(matrix, row, y * width * channels, width * channels, plain + inside(y));
        } else {
            read_row(matrix, row, plain);
        }
        // Each run's last vector spills over the start of the next, which is written after it.
        for_each_strip_line([=](Index in_plain, Index in_strips, Index count) FASTNN_ALWAYS {
            for (Index i = 0; i < count; i += LANES)
                store_unaligned(to + in_strips + i, load_unaligned(plain + in_plain + i));
        });
    }

    // The adjoint of `read`, which spoils the frame. Returns the image, with no border.
    FASTNN_APART const Real* fold(Real* from, Real* plain) const {
        if (n_strips) std::memset(plain, 0, plain_size * sizeof(Real));
        for_each_strip_line([=](Index in_plain, Index in_strips, Index count) FASTNN_ALWAYS {
            for (Index i = 0; i < count; i += LANES) {
                Real* const sums = plain + in_plain + i;
                const Vec own = first_lanes(load_unaligned(from + in_strips + i), count - i);
                store_unaligned(sums, load_unaligned(sums) + own);
            }
        });
        if (!n_strips) plain = from;
        for (Index y = 0; (padding_top || padding_left) && y < height; ++y)
            std::memmove(plain + y * width * channels, plain + inside(y),
                         width * channels * sizeof(Real));
        return plain;
    }

  private:
    static constexpr Index LINE_OF_CACHE = 64 / sizeof(Real), GROUP_BYTES = 1 << 18;

    Index inside(Index y) const { return (y + padding_top) * line + padding_left * channels; }

    template <class Visit>
    FASTNN_INLINE void for_each_strip_line(Visit visit) const {
        const Index n = lines, count = filter_line, gap = line, step = stride_along * channels;
        const Index own_gap = strip_line, strips = n_strips;
        for (Index strip = 0, place = 0; strip < strips; ++strip)
            for (Index y = 0; y < n; ++y, place += own_gap)
                visit(y * gap + strip * step, place, count);
    }
};

// The number of a place in a block, whatever the value.
FASTNN_INLINE Ints place_in_block(Vec winner, Index area) {
    return __builtin_convertvector(min(max(winner, Vec{}), splat(area - 1)), Ints);
}

}  // namespace
}  // namespace fastnn
