// The choice between tables and lists, and the room that they need. Sums of integers are exact, so
// the choice may follow the data and the tiling, and changes no bit.
#pragma once

#include "bit_passes.hpp"

namespace fastnn {
namespace {

// What some rows cost with each band, in cycles.
struct BitCosts {
    static constexpr Index GROUP_CYCLES = VECTOR_BYTES == 64 ? 8 : 11, LIST_CYCLES = 8,
                           LISTING_CYCLES = 12;
    static constexpr Index WORD_CYCLES = VECTOR_BYTES == 64 ? 11 : 18,
                           TABLES_CYCLES = 400 * BAND_WIDTH;
    Index rows, n_blocks;

    Index of_tables() const { return n_blocks * (rows * WORD_CYCLES + TABLES_CYCLES); }
    Index n_lists() const { return rows * ceil_div(n_blocks, STACK); }

    bool favor_lists(Index n_bits, Index n_bands) const {
        const Index listing = min(n_bits, rows * n_blocks) * LISTING_CYCLES / n_bands;
        return n_bits / GROUP * GROUP_CYCLES + n_lists() * LIST_CYCLES + listing < of_tables();
    }

    // Of lists that are favoured. Making them may write one more.
    Index most_groups() const { return of_tables() / GROUP_CYCLES + n_lists() + 2; }
};

Index count_bits(const BitRows& bits) {
    Index count = 0;
    for (Index b = 0; b < bits.n_blocks(); ++b)
        for (Index r = 0; r < bits.rows; ++r) count += __builtin_popcountll(bits.of_block(b)[r]);
    return count;
}

// Some rows of bits, ready to meet one band after another.
class BitSums {
  public:
    BitSums(Arena& arena, BitCosts most)
        : tables_(arena.take<Table>(N_TABLES)),
          lists_{arena.take<Group>(most.most_groups()), arena.take<std::uint8_t>(most.n_lists())} {}

    void prepare(const BitRows& bits, bool by_lists) {
        bits_ = bits, by_lists_ = by_lists;
        if (by_lists) make_lists(bits, lists_);
    }

    void multiply(const Block* band, WideRow* sums) const {
        by_lists_ ? sum_by_lists(bits_, lists_, band, sums)
                  : sum_by_tables(bits_, band, tables_, sums);
    }

  private:
    Table* tables_;
    BitLists lists_;
    BitRows bits_;
    bool by_lists_;
};

}  // namespace
}  // namespace fastnn
