// Those terms of a gradient that have binary states on the left, stacked as one fixed-point
// product.
#pragma once

#include "fixed_tiles.hpp"

namespace fastnn {
namespace {

class FixedTerms {
  public:
    FixedTerms(const Descend& op, const Context& context) : op_(op), context_(context) {
        int n_others = 0;
        for (auto* next = op.terms; *next; ++next) {
            const bool is_fixed = may_apply(op) && suits(*(*next)->left);
            (is_fixed ? terms_[count_++] : others_[n_others++]) = *next;
        }
        terms_[count_] = others_[n_others] = nullptr;
    }

    static Index scratch_bytes(const Descend& op) {
        Arena arena;
        if (may_apply(op)) Room(arena, op);
        return arena.used();
    }

    bool any() const { return count_; }
    const Term* const* others() const { return others_; }

    // Calls finish(tile, its sums) on each of this thread's tiles, and then
    // finish_square(square) on each square of the parameter that they have covered.
    template <class Finish, class FinishSquare>
    FASTNN_INLINE void for_my_part(Finish finish, FinishSquare finish_square) const {
        const Matrix& target = *op_.parameter;
        Arena arena = arena_of(context_);
        Room room(arena, op_);
        const auto prepare = [&](Range rows, Index n_bands) {
            prepare_states(rows, n_bands, room);
        };
        for_my_tall_tiles(
            context_, target.rows, target.columns, TALLEST, SQUARE, prepare, [&](const Tile& tile) {
                for (Index c = 0; c < tile.columns.size(); c += BAND) {
                    round_rights(tile.columns.begin + c, room.blocks, room.sums.units + c / LANES);
                    add_shared_rights(room.blocks, room.n_shared);
                    room.bits.multiply(room.blocks, room.sums.of_band(c / BAND));
                }
                for (Index top = tile.rows.begin; top < tile.rows.end; top += SQUARE) {
                    const Range rows{top, min(tile.rows.end, top + SQUARE)};
                    room.sums.in_pieces(tile, rows, finish);
                    finish_square(Tile{rows, tile.columns, tile.scratch});
                }
            });
    }

  private:
    static constexpr Index FEWEST_ROWS = 24, MOST_ROWS = 1 << 16, TALLEST = 1024;
    static constexpr int LARGEST = MOST_SHORT / BLOCK_DEPTH;
    static_assert(MOST_TERMS * MOST_ROWS * LARGEST < Index(1) << 31);

    struct Room {
        Index rows, n_blocks, n_shared = 0;
        BitSums bits;
        TallSums sums;
        MaskWord* words;
        Block* blocks;

        Room(Arena& arena, const Descend& op)
            : rows(min(op.parameter->rows, TALLEST)),
              n_blocks(most_blocks(op) * 3 / 2),
              bits(arena, {rows, n_blocks}),
              sums(arena, rows),
              words(arena.take<MaskWord>(n_blocks * round_up(rows, MASK_BITS))),
              blocks(arena.take<Block>(n_blocks)) {}
    };

    static bool may_apply(const Descend& op) { return SINGLE && op.parameter->rounded; }

    static Index most_blocks(const Descend& op) {
        Index count = 0;
        for (auto* next = op.terms; *next; ++next)
            count += ceil_div(min((*next)->left->rows, MOST_ROWS), BLOCK_DEPTH);
        return count;
    }

    // Where most units are off in every row, float32 passes over their weights in less time.
    bool suits(const Matrix& states) const {
        const Index rows = context_.rows(states);
        return rows >= max(FEWEST_ROWS, op_.parameter->rounded->fewest_rows) && rows <= MOST_ROWS &&
               is_binary(states, rows) && count_masks(states, rows) >= states.columns;
    }

    Index rows_of(const Term* term) const { return context_.rows(*term->left); }

    // Calls visit(the block's number, its term, its rows of that term).
    template <class Visit>
    FASTNN_INLINE void for_each_block(Visit visit) const {
        Index number = 0;
        for (auto* next = terms_; *next; ++next)
            for (Index top = 0, rows = rows_of(*next); top < rows; top += BLOCK_DEPTH)
                visit(number++, **next, Range{top, min(rows, top + BLOCK_DEPTH)});
    }

    // A unit is often on in both phases. In a list, one row with the sum of both rights then
    // serves.
    FASTNN_APART void prepare_states(Range units, Index n_bands, Room& room) const {
        BitRows bits{room.words, round_up(units.size(), MASK_BITS), units.size(), 0};
        for_each_block([&](Index number, const Term& term, Range rows) {
            column_masks(*term.left, rows, units, room.words + number * bits.stride);
            bits.depth = number * BLOCK_DEPTH + rows.size();
        });
        const bool is_pair = count_ == 2 && rows_of(terms_[0]) == rows_of(terms_[1]);
        const Index half = is_pair ? bits.n_blocks() / 2 : 0, n_words = half * bits.stride;
        MaskWord *const first = room.words, *const second = first + n_words,
                        *const both = second + n_words;
        for (Index i = 0; i < n_words; ++i) both[i] = first[i] & second[i];
        const Index n_bits =
            count_bits(bits) - count_bits({both, bits.stride, bits.rows, half * BLOCK_DEPTH});
        const bool by_lists = BitCosts{bits.rows, bits.n_blocks()}.favor_lists(n_bits, n_bands);
        if ((room.n_shared = by_lists ? half : 0)) {
            for (Index i = 0; i < n_words; ++i) first[i] ^= both[i], second[i] ^= both[i];
            bits.depth = 3 * half * BLOCK_DEPTH;
        }
        room.bits.prepare(bits, by_lists);
    }

    FASTNN_APART static void add_shared_rights(Block* blocks, Index half) {
        for (Index b = 0; b < half; ++b) {
            Block& both = blocks[2 * half + b];
            for (int r = 0; r < BLOCK_DEPTH; ++r)
                FOR_UNROLLED (v, BAND_WIDTH)
                    both.rows[r][v] = blocks[b].rows[r][v] + blocks[half + b].rows[r][v];
            std::memset(both.zeros, 0, sizeof both.zeros);
            both.largest = 2 * LARGEST;
        }
    }

    // Each column has its own unit, so that a hidden unit that is seldom on keeps its digits.
    FASTNN_APART void round_rights(Index left, Block* blocks, Vec* units) const {
        constexpr int width = 2 * BAND_WIDTH;
        const Index columns = op_.parameter->columns - left;
        const auto gain_of = [&](const Term& term) { return Real(term.weight / rows_of(&term)); };
        const auto at = [=](Window values, Index r, int column) FASTNN_ALWAYS {
            return column < columns ? values[r][column / LANES] : Vec{};
        };
        Ints largest[width] = {};  // as bits, among which those of NaN are the greatest
        for_each_block([&](Index, const Term& term, Range rows) FASTNN_ALWAYS {
            const Window values = window(*term.right, rows.begin, left);
            const Real gain = gain_of(term);
            for (Index r = 0; r < rows.size(); ++r)
                FOR_UNROLLED (v, width)
                    largest[v] = max(largest[v], Ints(abs(gain * at(values, r, v * LANES))));
        });
        FOR_UNROLLED (v, width)
            units[v] = max(splat(1e-25), Vec(largest[v])) * Real(1.0 / (LARGEST - 1));
        for_each_block([&](Index number, const Term& term, Range rows) FASTNN_ALWAYS {
            const Window values = window(*term.right, rows.begin, left);
            Vec scales[width];
            FOR_UNROLLED (v, width) scales[v] = gain_of(term) * Dither::ONE / units[v];
            Block& block = blocks[number];
            const Dither dither(number * BLOCK_DEPTH + context_.step % 4096, left);
            fill_block(block, rows.size(), dither, [&](Index r, int column) FASTNN_ALWAYS {
                return scales[column / LANES] * at(values, r, column);
            });
            std::memset(block.zeros, 0, sizeof block.zeros);
            set_limits(block, LARGEST);
        });
    }

    const Descend& op_;
    const Context& context_;
    const Term *terms_[MOST_TERMS + 1], *others_[MOST_TERMS + 1];
    int count_ = 0;
};

}  // namespace
}  // namespace fastnn
