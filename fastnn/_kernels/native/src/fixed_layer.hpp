// Binary states times rounded weights.
#pragma once

#include "fixed_tiles.hpp"

namespace fastnn {
namespace {

class FixedLayer {
  public:
    FixedLayer(const Affine& op, const Context& context) : op_(op), context_(context) {}

    static Index scratch_bytes(const Affine& op) {
        Arena arena;
        if (may_apply(op)) Room(arena, *op.input);
        return arena.used();
    }

    // The whole team must ask together.
    bool applies() const {
        const Index rows = context_.rows(*op_.input);
        return may_apply(op_) && is_binary(*op_.input, rows) &&
               Rounded(*op_.weights).prepare(rows, context_);
    }

    // Calls finish(tile, its sums) on each of this thread's tiles.
    template <class Finish>
    FASTNN_INLINE void for_my_part(Index columns, Finish finish) const {
        const Matrix& left = *op_.input;
        const Rounded weights(*op_.weights);
        Arena arena = arena_of(context_);
        Room room(arena, left);
        for (Vec& unit : room.sums.units) unit = splat(weights.quantum());
        const bool is_shared = context_.worker.size > 1;
        const auto prepare = [&](Range rows, Index n_bands) {
            const BitRows bits{left.masks + rows.begin, 2 * left.rows, rows.size(), left.columns};
            room.bits.prepare(
                bits, BitCosts{bits.rows, bits.n_blocks()}.favor_lists(count_bits(bits), n_bands));
        };
        for_my_tall_tiles(
            context_, context_.rows(left), columns, MOST_ROWS, STRIP, prepare,
            [&](const Tile& tile) {
                const auto piece = [&](Index top) {
                    return Tile{
                        {top, min(tile.rows.end, top + PIECE_ROWS)}, tile.columns, tile.scratch};
                };
                if (is_shared && op_.sample) claim_masks(*op_.sample, tile.rows, tile.columns);
                if (is_shared) piece(tile.rows.begin).claim_in(op_.output);
                for (Index c = 0; c < tile.columns.size(); c += BAND)
                    room.bits.multiply(weights.band(op_.transposed, tile.columns.begin + c),
                                       room.sums.of_band(c / BAND));
                for (Index top = tile.rows.begin; top < tile.rows.end; top += PIECE_ROWS) {
                    if (is_shared) piece(top + PIECE_ROWS).claim_in(op_.output);
                    room.sums.in_pieces(tile, piece(top).rows, finish);
                }
            });
    }

  private:
    static constexpr Index MOST_ROWS = 512, PIECE_ROWS = 32;

    struct Room {
        BitSums bits;
        TallSums sums;

        Room(Arena& arena, const Matrix& left)
            : bits(arena, {min(left.rows, MOST_ROWS), ceil_div(left.columns, BLOCK_DEPTH)}),
              sums(arena, min(left.rows, MOST_ROWS)) {}
    };

    // Deeper sums could overflow 32 bits.
    static bool may_apply(const Affine& op) {
        return SINGLE && op.weights->rounded && !op.exact && op.input->columns <= 1 << 16;
    }

    const Affine& op_;
    const Context& context_;
};

}  // namespace
}  // namespace fastnn
