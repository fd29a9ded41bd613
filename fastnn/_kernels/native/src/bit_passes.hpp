// A matrix of bits times a band of blocks: for each row, the sum of the rows that its bits mark.
//
// Sums are made in 16 bits, and widen to 32 before they could overflow.
#pragma once

#include "blocks.hpp"

namespace fastnn {
namespace {

using WideRow = Ints[2 * BAND_WIDTH];

// A word for each row and block.
struct BitRows {
    const MaskWord* words;
    Index stride, rows, depth;

    Index n_blocks() const { return ceil_div(depth, BLOCK_DEPTH); }
    const MaskWord* of_block(Index block) const { return words + block * stride; }
};

// Adds `Count` rows, which lie at offset(i) bytes from `first` plus i times `Step`. Any `Span` that
// follow a multiple of it fit 16 bits.
template <int Count, int Span, int Step = 0, class Offset>
FASTNN_INLINE void add_rows(WideRow& sums, const void* first, Offset offset) {
    Shorts narrow[BAND_WIDTH];
    FOR_UNROLLED (i, Count) {
        const Shorts* row =
            reinterpret_cast<const Shorts*>(static_cast<const char*>(first) + offset(i));
        FOR_UNROLLED (v, BAND_WIDTH) {
            const Shorts values = row[i * Step / VECTOR_BYTES + v];
            narrow[v] = in_register(i % Span ? narrow[v] + values : values);
            if ((i + 1) % Span == 0 || i + 1 == Count)
                sums[2 * v] += low_shorts(narrow[v]), sums[2 * v + 1] += Ints(narrow[v]) >> 16;
        }
    }
}

// Calls add(sums) on a row's sums in registers. If they `are_new`, they start from zero.
template <class Add>
FASTNN_INLINE void update(WideRow& stored, bool are_new, Add add) {
    WideRow sums = {};
    if (!are_new)
        FOR_UNROLLED (v, 2 * BAND_WIDTH) sums[v] = stored[v];
    add(sums);
    FOR_UNROLLED (v, 2 * BAND_WIDTH) stored[v] = sums[v];
}

// Calls body(std::integral_constant<int, n>()) for the largest power of two up to `n` and `Most`.
template <int Most, class Body>
FASTNN_INLINE void with_power_of_two(int n, Body body) {
    if constexpr (Most > 1)
        if (n < Most) return with_power_of_two<Most / 2>(n, body);
    body(std::integral_constant<int, Most>());
}

// Asks for the blocks that come next, a line at each turn of a loop.
class Upcoming {
  public:
    FASTNN_INLINE Upcoming(const Block* blocks, Index count)
        : next_(reinterpret_cast<const char*>(blocks)), end_(next_ + count * sizeof(Block)) {}

    FASTNN_INLINE void advance() {
        if (next_ < end_) fetch(next_), next_ += 64;
    }

  private:
    const char *next_, *end_;
};

// Tables, for any density. Five rows have 32 subset sums, of which five bits pick one.

constexpr int N_KEYS = 1 << KEY_BITS;
using Table = BandRow[N_KEYS];

template <int Size>
FASTNN_INLINE void make_table(const BandRow* rows, Table& table) {
    constexpr int low_keys = 8;
    FOR_UNROLLED (v, BAND_WIDTH) {
        Shorts lows[low_keys] = {}, highs[N_KEYS / low_keys] = {};
        FOR_UNROLLED (key, low_keys)
            if (key) lows[key] = lows[key & (key - 1)] + rows[__builtin_ctz(key)][v];
        FOR_UNROLLED (high, (1 << Size) / low_keys) {
            if (high)
                highs[high] = highs[high & (high - 1)] + rows[__builtin_ctz(high * low_keys)][v];
            FOR_UNROLLED (low, low_keys) table[high * low_keys + low][v] = lows[low] + highs[high];
        }
    }
}

FASTNN_APART void make_tables(const Block& block, int count, Table* tables) {
    constexpr int last = N_TABLES - 1;
    for (int t = 0; t < min(count, last); ++t)
        make_table<KEY_BITS>(block.rows + t * KEY_BITS, tables[t]);
    if (count > last)
        make_table<BLOCK_DEPTH % KEY_BITS>(block.rows + last * KEY_BITS, tables[last]);
}

template <int Count, int Span>
FASTNN_APART void look_up(const Table* tables, const MaskWord* words, Index rows, WideRow* stored,
                          bool are_new, Upcoming upcoming) {
    constexpr int row_bits = __builtin_ctz(sizeof(BandRow));
    for (Index r = 0; r < rows; ++r) {
        upcoming.advance();
        const MaskWord word = words[r];
        update(stored[r], are_new, [&](WideRow& sums) FASTNN_ALWAYS {
            add_rows<Count, Span, sizeof(Table)>(sums, tables, [&](int t) FASTNN_ALWAYS {
                const int turn = (t * KEY_BITS - row_bits) & 63,
                          size = min(KEY_BITS, BLOCK_DEPTH - t * KEY_BITS);
                return (word >> turn | word << (-turn & 63)) & ((1 << size) - 1) << row_bits;
            });
        });
    }
}

// For weights so large that a table's entries would overflow.
FASTNN_APART void add_singly(const Block& block, const MaskWord* words, Index rows, WideRow* stored,
                             bool are_new) {
    for (Index r = 0; r < rows; ++r)
        update(stored[r], are_new, [&](WideRow& sums) FASTNN_ALWAYS {
            for (MaskWord left = words[r]; left; left &= left - 1)
                add_rows<1, 1>(sums, block.rows,
                               [=](int) { return __builtin_ctzll(left) * sizeof(BandRow); });
        });
}

FASTNN_APART void sum_by_tables(const BitRows bits, const Block* blocks, Table* tables,
                                WideRow* sums) {
    for (Index b = 0; b < bits.n_blocks(); ++b) {
        const Block& block = blocks[b];
        if (!block.span) {
            add_singly(block, bits.of_block(b), bits.rows, sums, b == 0);
            continue;
        }
        // The last block may need fewer tables.
        const int needed =
            ceil_div(min<Index>(BLOCK_DEPTH, bits.depth - b * BLOCK_DEPTH), KEY_BITS);
        with_constant<ceil_div(N_TABLES, 2)>(ceil_div(needed, 2), [&](auto pairs) {
            constexpr int count = min(2 * pairs, N_TABLES);
            make_tables(block, count, tables);
            with_power_of_two<WHOLE_SPAN>(block.span, [&](auto span) {
                look_up<count, min<int>(span, count)>(tables, bits.of_block(b), bits.rows, sums,
                                                      b == 0, {&block + 3, 1});
            });
        });
    }
}

// Lists, for sparse or few rows. Each row has one for each stack of blocks, which stays in L1.

constexpr int STACK = 7, GROUP = 8, OFFSET_UNIT = 8;
typedef std::uint16_t Group __attribute__((vector_size(2 * GROUP), aligned(2), may_alias));

struct BitLists {
    Group* groups;         // the offsets of rows in their stack, filled out with that of `zeros`
    std::uint8_t* counts;  // of each list's groups
};

// For each byte, the offsets of the rows that it marks.
struct MarkedRows {
    std::uint16_t offsets[256][GROUP] = {};

    constexpr MarkedRows() {
        for (int byte = 0; byte < 256; ++byte)
            for (int bit = 0, count = 0; bit < 8; ++bit)
                if (byte >> bit & 1) offsets[byte][count++] = bit * sizeof(BandRow) / OFFSET_UNIT;
    }
};
constexpr MarkedRows MARKED_ROWS;

FASTNN_APART void make_lists(const BitRows bits, BitLists lists) {
    constexpr std::uint16_t per_byte = 8 * sizeof(BandRow) / OFFSET_UNIT,
                            per_block = sizeof(Block) / OFFSET_UNIT;
    for (Index first = 0; first < bits.n_blocks(); first += STACK)
        for (Index r = 0; r < bits.rows; ++r) {
            std::uint16_t* const list = reinterpret_cast<std::uint16_t*>(lists.groups);
            Index count = 0;
            for (int b = 0; b < min<Index>(STACK, bits.n_blocks() - first); ++b) {
                const MaskWord* word = bits.of_block(first + b) + r;
                if (!*word) continue;
                const Group base = Group{} + std::uint16_t(b * per_block);
                FOR_UNROLLED (i, 8) {
                    const unsigned byte = reinterpret_cast<const std::uint8_t*>(word)[i];
                    *reinterpret_cast<Group*>(list + count) =
                        *reinterpret_cast<const Group*>(MARKED_ROWS.offsets[byte]) + base +
                        std::uint16_t(i * per_byte);
                    count += __builtin_popcount(byte);
                }
            }
            *reinterpret_cast<Group*>(list + count) = Group{} + std::uint16_t(8 * per_byte);
            lists.groups += * lists.counts++ = ceil_div(count, GROUP);
        }
}

// Returns the lists that follow.
template <int Span>
FASTNN_APART BitLists add_listed(const Block* stack, BitLists lists, Index rows, WideRow* stored,
                                 bool are_new, Upcoming upcoming) {
    for (Index r = 0; r < rows; ++r)
        update(stored[r], are_new, [&](WideRow& sums) FASTNN_ALWAYS {
            for (const Group* end = lists.groups + *lists.counts++; lists.groups < end;
                 ++lists.groups) {
                upcoming.advance();
                // Loads are what limits this, so four offsets share one.
                std::uint64_t fours[GROUP / 4];
                FOR_UNROLLED (i, GROUP / 4) {
                    std::memcpy(&fours[i], reinterpret_cast<const char*>(lists.groups) + 8 * i, 8);
                    fours[i] = in_register(fours[i]);
                }
                add_rows<GROUP, Span>(sums, stack, [&](int i) FASTNN_ALWAYS {
                    return in_register(fours[i / 4] >> i % 4 * 16 & 0xFFFF) * OFFSET_UNIT;
                });
            }
        });
    return lists;
}

FASTNN_APART void sum_by_lists(const BitRows bits, BitLists lists, const Block* blocks,
                               WideRow* sums) {
    for (Index first = 0; first < bits.n_blocks(); first += STACK) {
        const Index end = min(bits.n_blocks(), first + STACK);
        int largest = 1;
        for (Index b = first; b < end; ++b) largest = max(largest, blocks[b].largest);
        with_power_of_two<GROUP>(MOST_SHORT / largest, [&](auto span) {
            lists = add_listed<span>(blocks + first, lists, bits.rows, sums, first == 0,
                                     {blocks + end, STACK});
        });
    }
}

}  // namespace
}  // namespace fastnn
