// Counter-based random numbers. docs/algorithms.md defines the mapping that all back ends share.
#pragma once

#include "math.hpp"

namespace fastnn {
namespace {

constexpr int DRAW_ROWS = 4;  // one counter's four words serve four rows of a column

// The keys of each round. In memory, they cost no operations to spread over a vector.
struct Keys {
    std::uint64_t words[10][2];

    explicit Keys(std::uint64_t key) {
        for (std::uint32_t round = 0; round < 10; ++round) {
            words[round][0] = std::uint32_t(key + round * 0x9E3779B9);
            words[round][1] = std::uint32_t((key >> 32) + round * 0xBB67AE85);
        }
    }
};

// Philox4x32-10 (Salmon et al., 2011) on the low halves of 64-bit words; the high halves are junk.
// Several counters go in step, since each alone would wait on its multiplications.
template <int Count, class Word>
FASTNN_INLINE void philox(Word (&counters)[Count][4], const Keys& keys) {
    FOR_UNROLLED (round, 10) {
        FOR_UNROLLED (i, Count) {
            Word(&counter)[4] = counters[i];
            const Word first = widening_multiply(counter[0], 0xD2511F53);
            const Word second = widening_multiply(counter[2], 0xCD9E8D57);
            counter[0] = (second >> 32) ^ counter[1] ^ keys.words[round][0];
            counter[1] = second;
            counter[2] = (first >> 32) ^ counter[3] ^ keys.words[round][1];
            counter[3] = first;
        }
    }
}

// `base` with the last 16 bits of lane i from column i, where word j serves columns 2j and 2j + 1.
template <int... I>
FASTNN_INLINE Vec with_halves(Vec base, Words words, std::integer_sequence<int, I...>) {
    constexpr int count = sizeof...(I), per_lane = count / LANES;
    return Vec(shuffle<(I % per_lane ? count + I : I / per_lane / 2 * 4 + I / per_lane % 2)...>(
        Shorts(words), Shorts(base)));
}

// Lane i gets the low half of word i, for as many lanes as there are words.
template <int... I>
FASTNN_INLINE Bits low_halves(Words words, std::integer_sequence<int, I...>) {
    if constexpr (SINGLE) return shuffle<(2 * I)...>(Bits(words), Bits(words));
    return Bits(words & 0xFFFFFFFF);
}

// The numbers of one operation in one step.
struct Stream {
    Keys keys;
    std::uint64_t stream, step;

    Stream(std::uint64_t seed, Index stream, Index step)
        : keys(seed ^ (std::uint64_t(step) >> 32 << 32)), stream(stream), step(step) {}

    // Uniforms in (0, 1) for a vector of columns in the DRAW_ROWS rows from `row` on. Lanes from
    // `needed` on may hold others.
    FASTNN_INLINE void uniform(Index row, Index column, Vec (&draws)[DRAW_ROWS],
                               Index needed = LANES) const {
        const Words numbers = word_numbers();
        Bits bits[DRAW_ROWS];
        if (SINGLE && needed > WORDS) {
            Words both[2][4] = {{2 * numbers + std::uint64_t(column)},
                                {2 * numbers + std::uint64_t(column + 1)}};
            complete(row, both);
            FOR_UNROLLED (i, DRAW_ROWS)
                bits[i] = Bits((both[0][i] & 0xFFFFFFFF) | both[1][i] << 32);
        } else {
            Words one[1][4] = {{numbers + std::uint64_t(column)}};
            complete(row, one);
            FOR_UNROLLED (i, DRAW_ROWS) bits[i] = low_halves(one[0][i], EACH_LANE);
        }
        FOR_UNROLLED (i, DRAW_ROWS)
            draws[i] =
                Vec(bits[i] >> 9 << (MANTISSA_BITS - 23) | Bits(splat(1))) - Real(1 - 0x1p-24);
    }

    // Likewise the first 16 bits of others, for `Width` vectors. `settle` adds the rest where they
    // matter.
    template <int Width>
    FASTNN_INLINE void coarse(Index row, Index column, Vec (*draws)[DRAW_ROWS]) const {
        constexpr Real offset = COARSE_STEP / EPSILON;  // whose last bit is worth a step
        Words words[Width][4];
        FOR_UNROLLED (v, Width)
            words[v][0] = word_numbers() + (COARSE_COLUMNS + std::uint64_t(column + v * LANES) / 2);
        complete(row, words);
        FOR_UNROLLED (v, Width)
            FOR_UNROLLED (i, DRAW_ROWS)
                draws[v][i] = with_halves(splat(offset), words[v][i],
                                          std::make_integer_sequence<int, VECTOR_BYTES / 2>()) -
                              offset;
    }

    FASTNN_APART void coarse(Index row, Index column, int width, Vec (*draws)[DRAW_ROWS]) const {
        constexpr int most = REGISTERS / 8;
        for (int v = 0; v < width; v += most)
            with_constant<most>(width - v, [&](auto count) FASTNN_ALWAYS {
                coarse<count>(row, column + v * LANES, draws + v);
            });
    }

    // Makes coarse draws fit to be compared with the thresholds, which one in 65,536 is not.
    template <int Rows>
    FASTNN_INLINE void settle(Index row, Index column, const Vec* thresholds,
                              Vec (&draws)[DRAW_ROWS]) const {
        // As unsigned numbers, the bits of negative values are above those of all others.
        Bits least = ~Bits{};
        FOR_UNROLLED (r, Rows) least = min(Bits(thresholds[r] - draws[r]), least);
        if (__builtin_expect(!below(least, Bits(splat(COARSE_STEP))), true)) return;
        Vec rest[DRAW_ROWS];
        seldom_uniform(row, column, rest);
        FOR_UNROLLED (r, Rows)
            draws[r] += Bits(thresholds[r] - draws[r]) < Bits(splat(COARSE_STEP))
                            ? rest[r] * COARSE_STEP
                            : Vec{};
    }

    // Box and Muller's transform, on pairs of rows.
    FASTNN_INLINE void normal(Index row, Index column, Vec (&draws)[DRAW_ROWS]) const {
        uniform(row, column, draws);
        for (int i = 0; i < DRAW_ROWS; i += 2) {
            const Vec radius = sqrt(-2 * log(draws[i])), turns = draws[i + 1];
            draws[i] = radius * sine_of_turns(Real(0.25) - turns);
            draws[i + 1] = radius * sine_of_turns(Real(0.5) - turns);
        }
    }

    // Turns each counter, of which only the column is set, into its four random words.
    template <int Count, class Word>
    FASTNN_INLINE void complete(Index row, Word (&counters)[Count][4]) const {
        FOR_UNROLLED (i, Count) {
            counters[i][1] = Word{} + std::uint64_t(row) / DRAW_ROWS;
            counters[i][2] = Word{} + stream;
            counters[i][3] = Word{} + step;
        }
        philox(counters, keys);
    }

  private:
    static constexpr Real COARSE_STEP = 0x1p-16;
    static constexpr std::uint64_t COARSE_COLUMNS = 1u << 31;

    FASTNN_INLINE static Words word_numbers() {
        Words numbers;
        for (int i = 0; i < WORDS; ++i) numbers[i] = i;
        return numbers;
    }

    FASTNN_APART void seldom_uniform(Index row, Index column, Vec (&draws)[DRAW_ROWS]) const {
        uniform(row, column, draws);
    }
};

// A permutation of [0, size) that needs no memory: a four-round Feistel network on a grid just big
// enough, applied again whenever it lands outside.
class Shuffle {
  public:
    Shuffle(Index size, const Stream& stream) : size_(size) {
        height_ = std::uint64_t(__builtin_sqrt(double(size))) + 1;
        width_ = ceil_div(size, height_);
        stream.complete(0, keys_);
    }

    // The images of `count` positions from `first` on.
    FASTNN_INLINE void apply(Index first, Index count, Index* images) const {
        Words y = Words{} + first / width_, x = Words{} + first % width_;
        for (int lane = 0; lane < WORDS; ++lane) x[lane] += lane;
        for (Index done = 0; done < count; done += WORDS, x += WORDS) {
            for (Index carries = ceil_div(WORDS, width_); carries > 0; --carries) {
                y = x >= width_ ? y + 1 : y;
                x = x >= width_ ? x - width_ : x;
            }
            const Words image = scramble(y, x);
            if (count - done >= WORDS)
                std::memcpy(images + done, &image, sizeof image);
            else
                for (Index i = 0; i < count - done; ++i) images[done + i] = image[i];
        }
        for (Index i = 0; i < count; ++i)
            while (std::uint64_t(images[i]) >= size_)
                images[i] = scramble(images[i] / width_, images[i] % width_);
    }

  private:
    template <class Word>
    FASTNN_INLINE Word scramble(Word y, Word x) const {
        y = mix(y, x, keys_[0][0], height_);
        x = mix(x, y, keys_[0][1], width_);
        y = mix(y, x, keys_[0][2], height_);
        x = mix(x, y, keys_[0][3], width_);
        return widening_multiply(y, width_) + x;
    }

    template <class Word>
    FASTNN_INLINE static Word mix(Word value, Word other, std::uint64_t key,
                                  std::uint64_t modulus) {
        Word hash = widening_multiply(other ^ key, 0xD2511F53) & 0xFFFFFFFF;
        hash = widening_multiply(hash ^ hash >> 16, 0xCD9E8D57);
        value += widening_multiply(hash, modulus) >> 32;
        return min(value, value - modulus);  // the difference wraps around when value < modulus
    }

    std::uint64_t size_, height_, width_, keys_[1][4] = {};
};

}  // namespace
}  // namespace fastnn
