// Every kernel, compiled once per instruction set and precision (see setup.py).
//
// All of it has internal linkage and calls no library templates. Otherwise the linker could hand a
// function built for a wide instruction set to a caller on a processor that lacks it.
#include "kernels.hpp"

#include "domains.hpp"
#include "min_max.hpp"
#include "nearest.hpp"
#include "neighbor_sums.hpp"
#include "pair_sum.hpp"
#include "replay.hpp"

namespace fastnn {

extern const KernelTable FASTNN_KERNELS = {
    is_within,
    replay_scratch,
    replay,
    neighbor_scratch,
    SINGLE ? nullptr : neighbor_sums,  // its exponents need the range of a double
    pair_sum,
    nearest,
    min_max,
};

}  // namespace fastnn
