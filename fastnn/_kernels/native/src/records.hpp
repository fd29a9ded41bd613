// The records that host.py writes. Each mirrors, field for field, its namesake in ops.py or
// records.py, where it is documented. Lists end with a null.
#pragma once

#include "simd.hpp"

namespace fastnn {
namespace {

using Flag = Index;
enum class Activation : Index { identity, sigmoid, tanh, relu };
enum class Function : Index { identity, sigmoid, softplus, exp, reciprocal, inverse_sqrt };
enum class Noise : Index { gaussian, masking, salt_pepper, dropout, bernoulli };
enum class Cost : Index { squared_error, cross_entropy, softmax };
enum class Dtype : Index { uint8, float32, float64 };

// A matrix is stored as panels of columns, one after another, so that a thread that works on some
// columns has pages of its own, and the hardware does not prefetch those of another. Rows and
// columns are both padded to whole strips; the padding columns hold zeros.
constexpr int PANEL = 128, STRIP = 16;

struct Matrix {
    Real* data;
    Index rows, columns, stride, panel_stride;
    Flag batched, sparse;
    std::uint64_t* masks;  // see masks.hpp

    Real* entry(Index row, std::uint64_t column) const {
        return data + column / PANEL * panel_stride + row * stride + column % PANEL;
    }
    Vec& at(Index row, Index column) const { return *reinterpret_cast<Vec*>(entry(row, column)); }
    Vec unpadded(Vec x, Index column) const { return first_lanes(x, columns - column); }
};

struct Source {
    void* data;
    Dtype dtype;
    Index rows, row_stride, column_stride;
    const Index* indptr;
    const std::int32_t* indices;
    const double *shift, *scale;
    Flag clip;
};

struct Term {
    const Matrix *left, *right;
    double weight;
};

struct Operation {
    enum class Code : Index {
        gather,
        scatter,
        affine,
        backpropagate,
        accumulate,
        descend,
        corrupt,
        loss,
        multiply_add,
        resize,
        sum_squares,
        choose,
        center,
        normalize,
        lasso,
    } code;
};

struct Gather : Operation {
    const Source* source;
    Index first_row;
    const Matrix* output;
};

struct Scatter : Operation {
    const Matrix* input;
    const Source* destination;
};

struct Affine : Operation {
    const Matrix *input, *weights;
    Flag transposed;
    const Matrix* bias;
    Activation activation;
    const Matrix *output, *sample;
    Index stream;
};

struct Backpropagate : Operation {
    const Matrix *delta, *weights;
    Flag transposed;
    Activation activation;
    const Matrix *values, *output;
};

struct Accumulate : Operation {
    const Term* const* terms;
    double keep;
    const Matrix* output;
};

struct Descend : Operation {
    const Term* const* terms;
    const Matrix* parameter;
    double decay;
    const Matrix *column_decay, *velocity;
    double momentum;
    const Matrix* square;
    double square_momentum, epsilon;
};

struct Corrupt : Operation {
    const Matrix* input;
    Noise noise;
    double level, low, high;
    Index stream;
    const Matrix* output;
};

struct Loss : Operation {
    Cost cost;
    const Matrix *prediction, *target, *row_weights;
    double scale;
    const Matrix* delta;
};

struct MultiplyAdd : Operation {
    double scale;
    const Matrix *x, *y, *z;
    double low, high;
    Function function;
    const Matrix* output;
};

struct Resize : Operation {
    const Matrix* input;
    Index columns;
    const Matrix* output;
};

struct SumSquares : Operation {
    const Matrix* input;
    Index rows;
    const Matrix* output;
};

struct Choose : Operation {
    const Matrix* logits;
    Index first, stream;
    const Matrix* output;
};

struct Center : Operation {
    const Matrix *input, *offset, *output, *correction;
};

struct Normalize : Operation {
    const Matrix* matrix;
};

struct Lasso : Operation {
    const Matrix *correlations, *gram, *predicted;
    double alpha, beta, tol;
    const Matrix* output;
};

}  // namespace

// Its lists are untyped because the records above have internal linkage.
struct Job {
    const void* const* operations;
    const void* const* matrices;
    Index* indices;
    double* row_losses;
    Index n_rows, per_epoch;
    std::uint64_t seed;
    Index shuffle, first_step;
    const Index* rows;
    Index start, n_steps;
    const double* rates;
    double* losses;
    Flag bf16;              // whether large dense products may round their factors
    Index cancel;           // set by another thread, to ask for an early end
    mutable Index stop_at;  // the barrier at which the team then leaves
};

}  // namespace fastnn
