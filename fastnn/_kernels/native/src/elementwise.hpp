// Operations that treat each row on its own.
#pragma once

#include "normal.hpp"
#include "passes.hpp"
#include "views.hpp"

namespace fastnn {
namespace {

// output = apply(input, draw), where `draw` fills DRAW_ROWS rows of a panel at a time.
template <class Draw, class Apply>
void corrupt(const Corrupt& op, const Context& context, Draw draw, Apply apply) {
    const Matrix input = *op.input, output = *op.output;
    const Stream stream = context.stream(op.stream);
    const Range mine = context.my_rows(output);
    for (Index row = mine.begin; row < mine.end; row += DRAW_ROWS) {
        const Range rows{row, min(mine.end, row + DRAW_ROWS)};
        for (Index first = 0; first < output.columns; first += PANEL) {
            const int width = ceil_div(min<Index>(PANEL, output.columns - first), LANES);
            const Window values = window(input, row, first), results = window(output, row, first);
            Vec draws[PANEL / LANES][DRAW_ROWS];
            draw(stream, row, first, width, values, draws);
            for (int r = 0; r < rows.size(); ++r)
                for (int v = 0; v < width; ++v)
                    results[r][v] =
                        output.unpadded(apply(values[r][v], draws[v][r]), first + v * LANES);
        }
        renew_masks(output, rows);
    }
}

void draw_normal(const Stream& stream, Index row, Index column, int width, Window,
                 Vec (*draws)[DRAW_ROWS]) {
    for (int v = 0; v < width; ++v) stream.normal(row, column + v * LANES, draws[v]);
}

void draw_uniform(const Stream& stream, Index row, Index column, int width, Window,
                  Vec (*draws)[DRAW_ROWS]) {
    for (int v = 0; v < width; ++v) stream.uniform(row, column + v * LANES, draws[v]);
}

// Uniform draws, for comparison with next(input, draw): the first threshold from the draw on.
template <class Next>
auto draw_against(Next next) {
    return [=](const Stream& stream, Index row, Index column, int width, Window values,
               Vec(*draws)[DRAW_ROWS]) {
        stream.coarse(row, column, width, draws);
        for (int v = 0; v < width; ++v) {
            Vec thresholds[DRAW_ROWS];
            FOR_UNROLLED (r, DRAW_ROWS) thresholds[r] = next(values[r][v], draws[v][r]);
            stream.settle<DRAW_ROWS>(row, column + v * LANES, thresholds, draws[v]);
        }
    };
}

FASTNN_APART void run(const Corrupt& op, const Context& context) {
    const Real gain = op.noise == Noise::dropout ? 1 / (1 - op.level) : 1;
    const Vec level = splat(op.level), low = splat(op.low), high = splat(op.high);
    switch (op.noise) {
        case Noise::gaussian:
            return corrupt(op, context, draw_normal, [=](Vec x, Vec z) { return x + level * z; });
        case Noise::masking:
        case Noise::dropout:
            return corrupt(op, context, draw_against([=](Vec, Vec) { return level; }),
                           [=](Vec x, Vec u) { return u < level ? Vec{} : gain * x; });
        case Noise::salt_pepper:
            return corrupt(op, context, draw_against([=](Vec, Vec u) {
                               return u <= level / 2 ? level / 2 : level;
                           }),
                           [=](Vec x, Vec u) {
                               return u < level / 2 ? low : u < level ? high : x;
                           });
        case Noise::bernoulli:
            return corrupt(op, context, draw_against([](Vec x, Vec) { return x; }),
                           [](Vec x, Vec u) { return u < x ? splat(1) : Vec{}; });
        case Noise::cut_normal:
            return corrupt(op, context, draw_uniform,
                           [](Vec x, Vec u) FASTNN_ALWAYS { return cut_normal(x, u); });
        case Noise::uniform:
            return corrupt(op, context, draw_uniform, [](Vec, Vec u) { return u; });
        case Noise::count:
            static_assert(int(Noise::count) == 7, "a noise has no case here");
    }
}

template <Function Kind>
FASTNN_INLINE Vec evaluate(Vec x) {
    if constexpr (Kind == Function::sigmoid) return sigmoid(x);
    if constexpr (Kind == Function::softplus) return softplus(x);
    if constexpr (Kind == Function::exp) return exp(x);
    if constexpr (Kind == Function::reciprocal) return 1 / x;
    if constexpr (Kind == Function::inverse_sqrt) return 1 / sqrt(x);
    if constexpr (Kind == Function::log) return log(x);
    if constexpr (Kind == Function::step) return x < 0 ? Vec{} : splat(1);
    if constexpr (Kind == Function::abs) return abs(x);
    if constexpr (Kind == Function::log_mills) return log_mills(x);
    static_assert(int(Function::count) == 10, "a function has no case here");
    return x;
}

// A panel of an operand, of which a lone row or column serves for all.
class Operand {
  public:
    FASTNN_INLINE Operand(const Matrix* matrix, Real absent, Index first)
        : lone_(splat(absent)),
          is_column_(matrix && matrix->columns == 1),
          top_(matrix ? &matrix->at(0, is_column_ ? 0 : first) : nullptr),
          stride_(matrix && matrix->rows > 1 ? matrix->stride / LANES : 0) {}

    FASTNN_INLINE void move_to(Index row) {
        row_ = top_ + row * stride_;
        if (is_column_) lone_ = splat((*row_)[0]), row_ = nullptr;
    }
    FASTNN_INLINE Vec operator[](Index v) const { return row_ ? row_[v] : lone_; }

  private:
    Vec lone_;
    const bool is_column_;
    const Vec *const top_, *row_ = nullptr;
    const Index stride_;
};

template <Function Kind>
FASTNN_APART void multiply_add(const MultiplyAdd& op, Range rows) {
    const Matrix output = *op.output;
    const Real scale = op.scale, low = op.low, high = op.high;
    for (Index first = 0; first < output.columns; first += PANEL) {
        const Index last = (min<Index>(PANEL, output.columns - first) - 1) / LANES;
        const Mask unpadded =
            LANE_NUMBERS < Real(min<Index>(PANEL, output.columns - first) - last * LANES);
        Operand x(op.x, 0, first), y(op.y, 1, first), z(op.z, 0, first);
        Vec* results = &output.at(rows.begin, first);
        for (Index row = rows.begin; row < rows.end; ++row, results += output.stride / LANES) {
            x.move_to(row), y.move_to(row), z.move_to(row);
            for (Index v = 0; v <= last; ++v) {
                const Vec value = evaluate<Kind>(clamp(fused(scale * x[v], y[v], z[v]), low, high));
                results[v] = v < last ? value : unpadded ? value : Vec{};
            }
        }
    }
    renew_masks(output, rows);
}

FASTNN_APART void run(const MultiplyAdd& op, const Context& context) {
    with_kind(op.function, [&](auto kind) { multiply_add<kind>(op, context.my_rows(*op.output)); });
}

FASTNN_APART void run(const Pick& op, const Context& context) {
    const Matrix input = *op.input, places = *op.places, output = *op.output;
    const Range rows = context.my_rows(output);
    for (Index first = 0; first < output.columns; first += PANEL) {
        const Index width = ceil_div(min<Index>(PANEL, output.columns - first), LANES);
        for (Index row = rows.begin; row < rows.end; ++row) {
            const Real place = *places.entry(row, 0);
            const Vec* values = &input.at(place > 0 ? min<Real>(place, op.last) : 0, first);
            Vec* results = &output.at(row, first);
            for (Index v = 0; v < width; ++v) results[v] = values[v];
        }
    }
    renew_masks(output, rows);
}

FASTNN_APART void run(const Copy& op, const Context& context) {
    const Matrix input = *op.input, output = *op.output;
    const Range rows = context.my_rows(output);
    for (Index done = 0, count; done < op.columns; done += count) {
        const Index from = op.first + done, to = op.place + done;
        count = min(op.columns - done, PANEL - max(from % PANEL, to % PANEL));
        const Real* values = input.entry(rows.begin, from);
        Real* results = output.entry(rows.begin, to);
        for (Index r = 0; r < rows.size(); ++r, values += input.stride, results += output.stride)
            for (Index c = 0; c < count; c += LANES)
                store_some(results + c, load_some(values + c, count - c), count - c);
    }
    renew_masks(output, rows, {op.place / STRIP * STRIP, op.place + op.columns});
}

}  // namespace
}  // namespace fastnn
