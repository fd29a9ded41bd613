// Counter-based random numbers. docs/engine.md defines the mapping that all back ends share.
#pragma once

#include "math.hpp"

namespace fastnn {
namespace {

constexpr int DRAW_ROWS = 4;  // one counter's four words serve four rows of a column

// Philox4x32-10 (Salmon et al., 2011) on the low halves of 64-bit words; the high halves are junk.
template <class Word>
FASTNN_INLINE void philox(Word (&counter)[4], std::uint64_t key) {
    std::uint32_t key0 = key, key1 = key >> 32;
    FOR_UNROLLED (round, 10) {
        const Word first = widening_multiply(counter[0], 0xD2511F53);
        const Word second = widening_multiply(counter[2], 0xCD9E8D57);
        counter[0] = (second >> 32) ^ counter[1] ^ std::uint64_t(key0);
        counter[1] = second;
        counter[2] = (first >> 32) ^ counter[3] ^ std::uint64_t(key1);
        counter[3] = first;
        key0 += 0x9E3779B9, key1 += 0xBB67AE85;
    }
}

// Lane i gets the low half of word i, for as many lanes as there are words.
template <int... I>
FASTNN_INLINE Bits low_halves(Words words, std::integer_sequence<int, I...>) {
    if constexpr (SINGLE) return shuffle<(2 * I)...>(Bits(words), Bits(words));
    return Bits(words & 0xFFFFFFFF);
}

// The numbers of one operation in one step.
struct Stream {
    std::uint64_t key, stream, step;

    Stream(std::uint64_t seed, Index stream, Index step)
        : key(seed ^ (std::uint64_t(step) >> 32 << 32)), stream(stream), step(step) {}

    // Uniforms in (0, 1) for a vector of columns in the DRAW_ROWS rows from `row` on. Lanes from
    // `needed` on may hold others.
    FASTNN_INLINE void uniform(Index row, Index column, Vec (&draws)[DRAW_ROWS],
                               Index needed = LANES) const {
        Words numbers, first[4], second[4];
        for (int i = 0; i < WORDS; ++i) numbers[i] = i;
        Bits bits[DRAW_ROWS];
        if (SINGLE && needed > WORDS) {
            words(row, 2 * numbers + std::uint64_t(column), first);
            words(row, 2 * numbers + std::uint64_t(column + 1), second);
            FOR_UNROLLED (i, DRAW_ROWS) bits[i] = Bits((first[i] & 0xFFFFFFFF) | second[i] << 32);
        } else {
            words(row, numbers + std::uint64_t(column), first);
            FOR_UNROLLED (i, DRAW_ROWS) bits[i] = low_halves(first[i], EACH_LANE);
        }
        FOR_UNROLLED (i, DRAW_ROWS)
            draws[i] =
                Vec(bits[i] >> 9 << (MANTISSA_BITS - 23) | Bits(splat(1))) - Real(1 - 0x1p-24);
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

    template <class Word>
    FASTNN_INLINE void words(Index row, Word column, Word (&result)[4]) const {
        result[0] = column;
        result[1] = Word{} + std::uint64_t(row / DRAW_ROWS);
        result[2] = Word{} + stream;
        result[3] = Word{} + step;
        philox(result, key);
    }
};

// A permutation of [0, size) that needs no memory: a four-round Feistel network on a grid just big
// enough, applied again whenever it lands outside.
class Shuffle {
  public:
    Shuffle(Index size, const Stream& stream) : size_(size) {
        height_ = std::uint64_t(__builtin_sqrt(double(size))) + 1;
        width_ = ceil_div(size, height_);
        stream.words(0, std::uint64_t(0), keys_);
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
        y = mix(y, x, keys_[0], height_);
        x = mix(x, y, keys_[1], width_);
        y = mix(y, x, keys_[2], height_);
        x = mix(x, y, keys_[3], width_);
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

    std::uint64_t size_, height_, width_, keys_[4];
};

}  // namespace
}  // namespace fastnn
