// The records that do not depend on a precision. Each mirrors its namesake in records.py.
#pragma once

#include <cstdint>

namespace fastnn {

using Index = std::int64_t;
using Flag = Index;
enum class Dtype : Index { uint8, float32, float64 };
enum class Domain { finite, unit, gaps };  // as in contract.py

// A dense or CSR table in the caller's memory. Strides are in elements.
struct Source {
    void* data;
    Dtype dtype;
    Index rows, columns, row_stride, column_stride;
    const Index* indptr;
    const std::int32_t* indices;
    const double *shift, *scale;
    const double* bounds;        // the least and the greatest scaled value, or null
    const std::int32_t* filled;  // a count, then the columns whose zero is scaled to another value
};

// Its lists end with a null. They are untyped because their records have internal linkage.
struct Job {
    const void* const* operations;
    const bool* waits;  // whether the team does, after each operation
    const void* const* matrices;
    Index* indices;
    double* row_losses;
    Index losses_per_example;
    Index n_rows, per_epoch;
    std::uint64_t seed;
    Index shuffle, first_step;
    const Index* rows;
    Index start, n_steps;
    const double* rates;
    double* losses;
    Flag rounds;             // whether large dense products may round their factors
    Flag predicts;           // whether a row must get the same bits in any company
    Flag cancel;             // set by another thread, to ask for an early end
    mutable Index stop_at;   // the barrier at which the team then leaves
    Flag loads;              // whether the matrices first read their homes
    mutable Flag is_beyond;  // the sum of any of these that a value which left was

    static constexpr Flag HUGE_STATE = 1, NOT_FINITE = 2;
};

}  // namespace fastnn
