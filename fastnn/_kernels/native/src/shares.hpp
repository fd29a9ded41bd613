// Sharing out a total of 1 within each group of columns.
#pragma once

#include "groups.hpp"

namespace fastnn {
namespace {

// Returns their sum. The results are the exponentials, or their `Running` sums.
template <bool Running>
FASTNN_INLINE Vec exponentials(const Vec* values, Vec* results, Range group) {
    Vec top = values[group.begin], total = {};
    for (Index c = group.begin + 1; c < group.end; ++c) top = max(top, values[c]);
    for (Index c = group.begin; c < group.end; ++c) {
        const Vec own = exp2(LOG2_E * (values[c] - top));
        total += own;
        results[c] = Running ? total : own;
    }
    return total;
}

// The place in its group of the one that gets all.
template <Sharing Kind>
FASTNN_INLINE Bits choose(Vec* values, const Range group, Vec uniform) {
    Bits chosen = {};
    if constexpr (Kind == Sharing::draw) {
        const Vec threshold = uniform * exponentials<true>(values, values, group);
        for (Index c = group.begin; c + 1 < group.end; ++c)
            chosen = values[c] <= threshold ? chosen + 1 : chosen;
    } else {
        Vec largest = values[group.begin];
        for (Index c = group.begin + 1; c < group.end; ++c) {
            chosen = values[c] > largest ? Bits{} + RealBits(c - group.begin) : chosen;
            largest = max(values[c], largest);
        }
    }
    return chosen;
}

// Ones and zeros for some examples, as words of bits with an example in each lane.
class Choices {
  public:
    static constexpr Index WORD = 32;
    static Index count(Index columns) { return round_up(columns, MASK_BITS) / WORD; }

    Choices(Vec* room, Index columns) : words_(reinterpret_cast<Word*>(room)) {
        for (Index w = 0; w < count(columns); ++w) words_[w] = Bits{};
    }

    FASTNN_INLINE void set(Range group, Bits chosen) {
        for (Index w = group.begin / WORD; w * WORD < group.end; ++w) {
            const Bits place = chosen + RealBits(group.begin - w * WORD);
            words_[w] |= place < WORD ? (Bits{} + 1) << (place % WORD) : Bits{};
        }
    }

    // To the columns that are `grouped`.
    FASTNN_APART void write(const Examples rows, const Matrix output, Range grouped) const {
        Bits lane_bits;
        for (int i = 0; i < LANES; ++i) lane_bits[i] = RealBits(1) << i;
        const bool is_whole = grouped.size() == output.columns;
        for (Index c = grouped.begin / LANES * LANES; c < grouped.end; c += LANES) {
            const Mask is_kept =
                (LANE_NUMBERS < Real(grouped.begin - c)) | (LANE_NUMBERS >= Real(grouped.end - c));
            const Bits wanted = lane_bits << (c % WORD);
            const Word& word = words_[c / WORD];
            Vec* result = &output.at(rows.first, c);
            for (Index i = 0; i < rows.count; ++i, result += output.stride / LANES) {
                const Vec value = (word[i] & wanted) != 0 ? splat(1) : Vec{};
                *result = is_whole ? value : is_kept ? *result : value;
            }
        }
        if (!is_whole) return renew_masks(output, {rows.first, rows.first + rows.count});
        for (Index c = 0; output.masks && c < output.columns; c += MASK_BITS)
            for (Index i = 0; i < rows.count; ++i)
                set_masks(output, rows.first + i, {c, c + MASK_BITS},
                          words_[c / WORD][i] | MaskWord(words_[c / WORD + 1][i]) << WORD, 0);
    }

  private:
    typedef RealBits Word __attribute__((vector_size(VECTOR_BYTES), may_alias));
    Word* const words_;
};

Index scratch_bytes(const Share& op) { return 2 * (op.input->columns + LANES) * sizeof(Vec); }

template <Sharing Kind>
FASTNN_APART void share(const Share& op, const Context& context, const Examples rows) {
    static_assert(int(Sharing::count) == 4, "a way of sharing has no case here");
    const Matrix input = *op.input, output = *op.output, edges = *op.edges;
    const Index count = edges.columns - 1;
    const Range grouped{number_at(edges, 0), number_at(edges, count)};
    const Range turned{grouped.begin / LANES * LANES, grouped.end};
    Vec* const values = reinterpret_cast<Vec*>(context.worker.scratch);
    Vec* const results = values + input.columns + LANES;
    rows.to_lanes(input, 1, turned, values);
    Range group{0, grouped.begin};
    if constexpr (Kind == Sharing::winner || Kind == Sharing::draw) {
        const Stream stream = context.stream(op.stream);
        Choices choices(results, output.columns);
        Vec draws[LANES] = {};
        for (Index g = 0; g < count; ++g) {
            if (Kind == Sharing::draw && g % LANES == 0) rows.draw(stream, g, count - g, draws);
            group = {group.end, number_at(edges, g + 1)};
            choices.set(group, choose<Kind>(values, group, draws[g % LANES]));
        }
        return choices.write(rows, output, grouped);
    }
    if (grouped.size() < output.columns) rows.to_lanes(output, 1, turned, results);
    for (Index g = 0; g < count; ++g) {
        group = {group.end, number_at(edges, g + 1)};
        if constexpr (Kind == Sharing::softmax) {
            const Vec unit = 1 / exponentials<false>(values, results, group);
            for (Index c = group.begin; c < group.end; ++c) results[c] *= unit;
        } else {
            Vec total = {};
            for (Index c = group.begin; c < group.end; ++c) total += values[c];
            for (Index c = group.begin; c < group.end; ++c) results[c] = values[c] / total;
        }
    }
    rows.from_lanes(results, output, 1, turned);
}

void run(const Share& op, const Context& context) {
    for_examples(context.my_rows(*op.input), [&](const Examples rows) {
        with_kind(op.sharing, [&](auto kind) { share<kind>(op, context, rows); });
    });
}

}  // namespace
}  // namespace fastnn
