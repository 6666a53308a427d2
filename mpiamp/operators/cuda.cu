// The kernels of cuda.py, which CuPy compiles on first use.
//
// A matrix is `count` lines of `length` entries, which are its rows or its columns, whichever are contiguous.
// No sum uses atomic operations, so results are the same from run to run.

typedef long long Index;
constexpr int kWarp = 32;
constexpr int kCacheLine = 128;

// The entries that come with one load. Those of the user's matrix come singly, since it may have any alignment.
template <class Entry, int kWidth>
struct Pack {
    Entry entry;

    __device__ double operator[](int) const { return entry; }
};

// An entry of the 8-bit copy.
enum class Level : signed char {};

// Converting an integer takes eight times as long as an addition, so each byte becomes the mantissa of 2^23.
template <int kWidth>
struct alignas(kWidth) Pack<Level, kWidth> {
    unsigned words[kWidth / 4];

    __device__ float operator[](int k) const {
        return __uint_as_float(__byte_perm(words[k / 4] ^ 0x80808080u, 0x4b000000u, 0x7440 + k % 4)) - (8388608.0f + 128);
    }
};

// The sum over each group of kGroup neighbouring threads.
template <int kGroup, class Sum>
__device__ Sum group_sum(Sum value) {
    for (int distance = kGroup / 2; distance; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

// The sums over a warp of kCount values, of which group g of kCount groups gets number g. Each exchange halves the
// values that a thread still holds.
template <int kCount, class Sum>
__device__ Sum scattered_sum(Sum (&values)[kCount]) {
#pragma unroll
    for (int half = kCount / 2; half; half /= 2) {
        const int distance = half * kWarp / kCount;
        const bool upper = threadIdx.x & distance;
#pragma unroll
        for (int k = 0; k < kCount / 2; ++k) {
            if (k >= half) break;
            const Sum low = values[k], high = values[k + half];
            values[k] = (upper ? high : low) + __shfl_xor_sync(~0u, upper ? low : high, distance);
        }
    }
    return group_sum<kWarp / kCount>(values[0]);
}

// For each line, r = target - <line, vector>, and sum += r line. Without kDots r is the target, and without
// kCombine r is the dot product alone.
//
// A thread holds kLoads * kWidth entries of the sum and of kLines lines in registers, and those of the vector in
// shared memory, so the matrix is read once. Meanwhile the next lines are on their way into the cache.
// Blocks share out the lines along x, and segments of long lines along y. Each writes its own partial sums.
template <class Entry, class Sum, int kThreads, int kLoads, int kWidth, int kLines, bool kDots, bool kCombine>
__global__ void __launch_bounds__(kThreads, 1)
sweep(const Entry* __restrict__ lines, Index count, Index length, Index stride, const double* __restrict__ vector,
      const double* __restrict__ targets, double* __restrict__ residuals, double* __restrict__ sums) {
    typedef Pack<Entry, kWidth> Loaded;
    constexpr int kOwn = kLoads * kWidth, kOfWarp = kWarp * kOwn, kGroup = kWarp / kLines;
    extern __shared__ double shared[];
    __shared__ Sum partial[2][kLines][kWarp];
    const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp, warps = blockDim.x / kWarp;
    const Index start = (Index(blockIdx.y) * warps + warp) * kOfWarp, first = count * blockIdx.x / gridDim.x;
    const int room = max(min(length - start, Index(kOfWarp)), Index(0));
    const int own_lines = count * (blockIdx.x + 1) / gridDim.x - first;
    const auto place = [&](int k) { return (k / kWidth * kWarp + lane) * kWidth + k % kWidth; };

    Sum* const own = reinterpret_cast<Sum*>(shared) + warp * kOfWarp + lane;
    Sum sum[kOwn] = {};
#pragma unroll
    for (int k = 0; kDots && k < kOwn; ++k) own[k * kWarp] = place(k) < room ? vector[start + place(k)] : 0;

    for (int line = 0, parity = 0; line < own_lines; line += kLines, parity ^= 1) {
        Loaded entries[kLines][kLoads] = {};
        Sum r[kLines] = {};
#pragma unroll
        for (int l = 0; l < kLines; ++l) {
            if (line + l >= own_lines) break;
            const Entry* from = lines + (first + line + l) * stride + start;
#pragma unroll
            for (int k = 0; k < kOwn; k += kWidth)
                if (place(k) < room) entries[l][k / kWidth] = *reinterpret_cast<const Loaded*>(from + place(k));
            if (kCombine) r[l] = targets[first + line + l];
        }
        const int ahead = line + kLines + lane / kGroup;
#pragma unroll
        for (int k = 0; k < kOfWarp; k += kGroup * kCacheLine / sizeof(Entry)) {
            const int next = k + lane % kGroup * kCacheLine / sizeof(Entry);
            if (ahead < own_lines && next < room)
                asm volatile("prefetch.global.L2 [%0];" ::"l"(lines + (first + ahead) * stride + start + next));
        }

        if (kDots) {
            Sum dots[kLines] = {};
#pragma unroll
            for (int k = 0; k < kOwn; ++k)
#pragma unroll
                for (int l = 0; l < kLines; ++l) dots[l] += entries[l][k / kWidth][k % kWidth] * own[k * kWarp];
            Sum* const of_line = partial[parity][lane / kGroup];
            Sum dot = scattered_sum(dots);
            if (lane % kGroup == 0) of_line[warp] = dot;
            __syncthreads();  // One barrier serves, since the next lines use the other half of `partial`.
            dot = 0;
#pragma unroll
            for (int other = 0; other < kThreads / kWarp; other += kGroup)
                if (other + lane % kGroup < warps) dot += of_line[other + lane % kGroup];
            dot = group_sum<kGroup>(dot);
#pragma unroll
            for (int l = 0; l < kLines; ++l) {
                const Sum whole = kLines > 1 ? __shfl_sync(~0u, dot, l * kGroup) : dot;
                r[l] = kCombine ? r[l] - whole : whole;
                if (threadIdx.x == 0 && line + l < own_lines) residuals[blockIdx.y * count + first + line + l] = r[l];
            }
        }
#pragma unroll
        for (int l = 0; kCombine && l < kLines; ++l) {
            if (line + l >= own_lines) break;
#pragma unroll
            for (int k = 0; k < kOwn; ++k) sum[k] += entries[l][k / kWidth][k % kWidth] * r[l];
        }
    }

#pragma unroll
    for (int k = 0; kCombine && k < kOwn; ++k)
        if (place(k) < room) sums[blockIdx.x * length + start + place(k)] = sum[k];
}

// out = the sum of `count` vectors. A block of kWarp x kWarp threads takes kWarp of their entries.
__global__ void add_up(const double* __restrict__ parts, Index count, Index length, double* __restrict__ out) {
    __shared__ double partial[kWarp][kWarp];
    const Index place = Index(blockIdx.x) * kWarp + threadIdx.x;
    double sum = 0;
    if (place < length)
        for (Index part = threadIdx.y; part < count; part += blockDim.y) sum += parts[part * length + place];
    partial[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y || place >= length) return;
    for (int other = 1; other < blockDim.y; ++other) sum += partial[other][threadIdx.x];
    out[place] = sum;
}

// For each column, the sums of d and of d^2, where d is an entry less the column's first, and its product with y.
// With a `copy`, that is filled with round(gain * entry), and the fourth sum is the squared error of it.
//
// A thread takes a column if the lines are rows, and else a warp does. Blocks share out the rows along y.
template <class Entry, bool kByRows>
__global__ void survey(const Entry* __restrict__ lines, Index rows, Index columns, Index stride,
                       const double* __restrict__ y, const double* __restrict__ gains, signed char* __restrict__ copy,
                       Index copy_stride, double* __restrict__ parts) {
    constexpr int kTeam = kByRows ? 1 : kWarp;
    const Index column = (Index(blockIdx.x) * blockDim.x + threadIdx.x) / kTeam;
    if (column >= columns) return;
    const auto place = [&](Index row, Index step) { return kByRows ? row * step + column : column * step + row; };
    const double pivot = lines[place(0, stride)], gain = copy ? gains[column] : 0;
    const Index end = rows * (blockIdx.y + 1) / gridDim.y;
    double sums[4] = {};
#pragma unroll 8
    for (Index row = rows * blockIdx.y / gridDim.y + threadIdx.x % kTeam; row < end; row += kTeam) {
        const double entry = lines[place(row, stride)], d = entry - pivot;
        sums[0] += d, sums[1] += d * d, sums[2] += entry * y[row];
        if (copy) {
            const float level = gain * entry, rounded = rintf(fminf(fmaxf(level, -127), 127));
            copy[place(row, copy_stride)] = (signed char)rounded;
            sums[3] += (level - rounded) * (level - rounded);
        }
    }
    for (int k = 0; k < 4; ++k) {
        const double sum = group_sum<kTeam>(sums[k]);
        if (threadIdx.x % kTeam == 0) parts[(blockIdx.y * 4 + k) * columns + column] = sum;
    }
}
