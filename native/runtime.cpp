// What is chosen at run time: the instruction set, the thread count and scratch memory.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>

#include <algorithm>
#include <string>
#include <vector>

#include "bindings.hpp"

namespace mpiamp {

namespace portable { extern const Kernels table; }
namespace avx2 { extern const Kernels table; }
namespace avx512 { extern const Kernels table; }

namespace {

// The tables that this processor can run, best first.
std::vector<const Kernels*> runnable() {
    std::vector<const Kernels*> tables;
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        tables.push_back(&avx512::table);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) tables.push_back(&avx2::table);
#endif
    tables.push_back(&portable::table);
    return tables;
}

const Kernels* chosen = runnable().front();
thread_local int thread_count = 1;
bool forked = false;

// work(0) to work(count - 1), each of which has one thread for its own kernels.
void side_by_side(nb::callable work, int count) {
    const int before = thread_count, threads = forked ? 1 : std::clamp(count, 1, before);
    std::exception_ptr failure;
    thread_count = threads > 1 ? 1 : before;
    {
        nb::gil_scoped_release released;
#pragma omp parallel for schedule(dynamic) num_threads(threads)
        for (int task = 0; task < count; ++task) {
            nb::gil_scoped_acquire acquired;
            try {
                if (!failure) work(task);
            } catch (...) {  // Nothing may be thrown out of a parallel region.
                failure = std::current_exception();
            }
        }
    }
    thread_count = before;
    if (failure) std::rethrow_exception(failure);
}

}  // namespace

const Kernels& kernels() { return *chosen; }

int threads_for(Index work) {
    constexpr Index least_per_thread = 1 << 15;
    return forked ? 1 : static_cast<int>(std::clamp<Index>(work / least_per_thread, 1, thread_count));
}

void* scratch(std::size_t bytes) {
    struct alignas(64) CacheLine { char bytes[64]; };
    thread_local std::vector<CacheLine> memory;
    if (memory.size() * sizeof(CacheLine) < bytes) memory = std::vector<CacheLine>(bytes / sizeof(CacheLine) + 1);
    return memory.data();
}

void bind_runtime(nb::module_& module) {
    // A forked child inherits OpenMP's record of a pool without the pool's threads, and would hang on it.
    pthread_atfork(nullptr, nullptr, [] { forked = true; });

    module.def("instruction_sets", [] {
        std::vector<std::string> names;
        for (const Kernels* table : runnable()) names.emplace_back(table->name);
        return names;
    });
    module.def("isa", [] { return chosen->name; });
    module.def("set_isa", [](const std::string& name) {
        for (const Kernels* table : runnable())
            if (name == table->name) return void(chosen = table);
        throw nb::value_error("this processor cannot run that instruction set");
    });
    module.def("side_by_side", side_by_side, nb::arg("work"), nb::arg("count"));
    module.def("threads", [] { return thread_count; });
    module.def("set_threads", [](int count) { thread_count = std::max(count, 1); });
}

}  // namespace mpiamp
