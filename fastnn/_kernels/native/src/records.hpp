// The records that host.py writes. Lists end with a null.
#pragma once

#include "simd.hpp"

namespace fastnn {
namespace {

// A matrix is stored as panels of columns, one after another, so that a thread that works on some
// columns has pages of its own, and the hardware does not prefetch those of another. Rows and
// columns are both padded to whole strips; the padding columns hold zeros.
constexpr int PANEL = 128, STRIP = 16;

constexpr int MOST_TERMS = 16;  // of one sum, as in step.py

struct RoundedState;

struct Matrix {
    Real* data;
    Index rows, columns, stride, panel_stride;
    Index per_example;
    Flag sparse;
    std::uint64_t* masks;  // see masks.hpp
    // Only in a prepared call: where it is read from, and where it goes after the last step.
    const Source *home, *destination;
    // A matrix with no data is read where it lies: weights at home, or a batch in this CSR table.
    const Source* table;
    RoundedState* rounded;  // see rounded.hpp

    Real* entry(Index row, std::uint64_t column) const {
        return data + column / PANEL * panel_stride + row * stride + column % PANEL;
    }
    Vec& at(Index row, Index column) const { return *reinterpret_cast<Vec*>(entry(row, column)); }
    Vec unpadded(Vec x, Index column) const { return first_lanes(x, columns - column); }
};

#include "operations.hpp"  // which setup.py generates

// Calls body(std::integral_constant<Kind, kind>()).
template <class Kind, class Body>
FASTNN_INLINE void with_kind(Kind kind, Body body) {
    with_constant<int(Kind::count)>(int(kind) + 1, [&](auto number) FASTNN_ALWAYS {
        body(std::integral_constant<Kind, Kind(number - 1)>());
    });
}

}  // namespace
}  // namespace fastnn
