// Each activation, and its derivative.
#pragma once

#include "context.hpp"

namespace fastnn {
namespace {

// One with no definition here does not compile.
template <Activation Kind>
struct Unit;

// `chain` is delta times the slope, given the value.
template <>
struct Unit<Activation::identity> {
    FASTNN_INLINE static Vec value(Vec x) { return x; }
    FASTNN_INLINE static Vec chain(Vec delta, Vec) { return delta; }
};

template <>
struct Unit<Activation::sigmoid> {
    FASTNN_INLINE static Vec value(Vec x) { return sigmoid(x); }
    FASTNN_INLINE static Vec chain(Vec delta, Vec y) { return delta * y * (1 - y); }
};

template <>
struct Unit<Activation::tanh> {
    FASTNN_INLINE static Vec value(Vec x) { return tanh(x); }
    FASTNN_INLINE static Vec chain(Vec delta, Vec y) { return delta * (1 - y * y); }
};

template <>
struct Unit<Activation::relu> {
    FASTNN_INLINE static Vec value(Vec x) { return max(Vec{}, x); }
    FASTNN_INLINE static Vec chain(Vec delta, Vec y) { return y > 0 ? delta : Vec{}; }
};

}  // namespace
}  // namespace fastnn
