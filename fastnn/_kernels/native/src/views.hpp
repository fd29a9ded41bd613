// The caller's arrays, read and written where they lie: unaligned, unpadded, with any strides.
#pragma once

#include "masks.hpp"

namespace fastnn {
namespace {

template <class T>
struct Lanes {
    typedef T Vector __attribute__((vector_size(LANES * sizeof(T))));
};

// So many values, which may be more than fit, and then zeros.
template <class Stored>
FASTNN_INLINE Vec load_some(const Stored* from, Index count) {
    typename Lanes<Stored>::Vector x = {};
    if (count >= LANES) {
        std::memcpy(&x, from, sizeof x);
#ifdef __AVX512F__
    } else if constexpr (sizeof x <= 64) {
        const __m512i bytes = _mm512_maskz_loadu_epi8((1ull << count * sizeof *from) - 1, from);
        std::memcpy(&x, &bytes, sizeof x);
#endif
    } else {
        for (Index i = 0; i < count; ++i) x[i] = from[i];
    }
    return __builtin_convertvector(x, Vec);
}

FASTNN_INLINE void store_some(Real* to, Vec x, Index count) {
    if (count >= LANES) return void(std::memcpy(to, &x, sizeof x));
#ifdef __AVX512F__
    _mm512_mask_storeu_epi8(to, (1ull << count * sizeof *to) - 1, __m512i(x));
#else
    FOR_UNROLLED (i, LANES - 1)
        if (i < count) to[i] = x[i];
#endif
}

template <class Stored>
struct View {
    Stored* data;
    Index rows, columns, row_stride, column_stride;

    View transposed() const { return {data, columns, rows, column_stride, row_stride}; }
    Stored* entry(Index row, Index column) const {
        return data + row * row_stride + column * column_stride;
    }

    FASTNN_INLINE Vec at(Index row, Index column) const {
        if (column_stride == 1) return load_some(entry(row, column), columns - column);
        Vec x = {};
        for (Index i = 0; i < min<Index>(LANES, columns - column); ++i)
            x[i] = *entry(row, column + i);
        return x;
    }

    // Calls visit(row, vector) down a column of vectors, in whichever way memory is read best.
    template <class Visit>
    FASTNN_INLINE void down(Range some_rows, Index column, Visit visit) const {
        if (column_stride == 1 || row_stride != 1) {
            for (Index row = some_rows.begin; row < some_rows.end; ++row)
                visit(row, at(row, column));
            return;
        }
        const Index width = columns - column;
        for (Index row = some_rows.begin; row < some_rows.end; row += LANES) {
            const Index height = some_rows.end - row;
            const Stored* line = entry(row, column);
            Vec square[LANES];
            if (min(width, height) >= LANES) {
                FOR_UNROLLED (i, LANES)
                    square[i] = load_some(line, LANES), line = in_register(line + column_stride);
                transpose(square);
                FOR_UNROLLED (i, LANES) visit(row + i, square[i]);
                continue;
            }
            for (int i = 0; i < LANES; ++i)
                square[i] = i < width ? load_some(line + i * column_stride, height) : Vec{};
            transpose(square);
            for (int i = 0; i < min<Index>(LANES, height); ++i) visit(row + i, square[i]);
        }
    }

    // Calls visit(row, column, vector) all over a block.
    template <class Visit>
    FASTNN_INLINE void over(Range some_rows, Range some_columns, Visit visit) const {
        if (column_stride == 1) {
            for (Index row = some_rows.begin; row < some_rows.end; ++row)
                for (Index c = some_columns.begin; c < some_columns.end; c += LANES)
                    visit(row, c, load_some(data + row * row_stride + c, columns - c));
            return;
        }
        for (Index c = some_columns.begin; c < some_columns.end; c += LANES)
            down(some_rows, c, [&](Index row, Vec x) FASTNN_ALWAYS { visit(row, c, x); });
    }
};

template <class Stored>
FASTNN_INLINE View<Stored> view_of(const Source& source) {
    return {static_cast<Stored*>(source.data), source.rows, source.columns, source.row_stride,
            source.column_stride};
}

// Calls body(view) on an array of either kind of float.
template <class Body>
FASTNN_INLINE void with_view(const Source& source, bool transposed, Body body) {
    const auto turned = [&](auto view) FASTNN_ALWAYS {
        body(transposed ? view.transposed() : view);
    };
    source.dtype == Dtype::float32 ? turned(view_of<float>(source))
                                   : turned(view_of<double>(source));
}

// Magnitudes compare as their bits do, and those of NaN are the greatest of all.
class Largest {
  public:
    FASTNN_INLINE void add(Vec x) { bits_ = max(bits_, Mask(abs(x))); }
    FASTNN_INLINE Real value() const {
        return across(Vec(bits_), [](Vec a, Vec b) { return Vec(max(Mask(a), Mask(b))); })[0];
    }

  private:
    Mask bits_ = {};
};

}  // namespace
}  // namespace fastnn
