// Picks the kernels that this processor can run.
#include <string_view>

#include "kernels.hpp"

namespace fastnn {

extern const KernelTable baseline_float, baseline_double;
extern const KernelTable avx2_float, avx2_double, avx512_float, avx512_double;

const KernelTable* find_kernels(const char* instruction_set, bool is_double) {
    const std::string_view name = instruction_set;
#ifdef FASTNN_HAS_AVX
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                      __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
    const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    if (name == "avx2" && avx2) return is_double ? &avx2_double : &avx2_float;
    if (name == "avx512" && avx2 && avx512) return is_double ? &avx512_double : &avx512_float;
#endif
    if (name == "baseline") return is_double ? &baseline_double : &baseline_float;
    return nullptr;
}

}  // namespace fastnn
