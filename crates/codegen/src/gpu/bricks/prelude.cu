extern __shared__ Pack<char, 16> shared[];

// Bricks that overlap store whole sectors: each those that start in the first BYTES of its rows.
template <int BYTES> __device__ bool owns_sector(const char* address, int in_row, unsigned column) {
    const int start = in_row - ((int)(long long)address & 31);
    return (start >= 0 || column == 0) && start < BYTES;
}

// An array's planes lie PLANE bytes apart, and a brick has ROWS runs of BYTES in each, ROW apart. Their
// copies lie NEAR_ROW apart in a ring of SLOTS, and start at the same place within 16 bytes.
template <class T, int ROWS, int BYTES, long long PLANE, long long ROW, int NEAR_ROW, int SLOTS, int SLOT, int THREADS>
struct Window {
    static constexpr int PACKS = (BYTES + 30) / 16, LANES = 16 / sizeof(T);
    char* ring;
    char* array;
    long long at;

    __device__ int phase(int plane, int row) const {
        return ((int)(long long)array + (int)(at & 15) + plane * (int)(PLANE & 15) + row * (int)(ROW & 15)) & 15;
    }

    // The copy of a plane's first run.
    __device__ char* copy(unsigned plane) const { return ring + plane % SLOTS * SLOT + phase(plane, 0); }

    // Calls `move` with each aligned pack of some planes: its plane, row, start in the run, offset and copy.
    template <int PLANES, int UNROLL = 8, class Move> __device__ void each_pack(int first, Move move) const {
        const unsigned thread = unknown(threadIdx.x);
#pragma unroll UNROLL
        for (int round = 0; round < (ROWS * PACKS + THREADS - 1) / THREADS; ++round) {
            const unsigned pack = round * THREADS + thread % THREADS;
            if (pack >= ROWS * PACKS) break;
            const int row = pack / PACKS, column = (pack - row * PACKS) * 16;
#pragma unroll
            for (int step = 0; step < PLANES; ++step) {
                const int plane = first + step, start = column - phase(plane, row);
                const long long offset = at + plane * PLANE + (row * ROW + start);
                if (start < BYTES) move(plane, row, start, offset, copy(plane) + (row * NEAR_ROW + start));
            }
        }
    }

    // Starts to copy planes, and leaves out what is beyond the array's bytes low..high.
    template <int PLANES> __device__ __forceinline__ void load(int first, long long low, long long high) const {
        const long long a = at + first * PLANE, b = a + (PLANES - 1) * PLANE;
        if ((a < b ? a : b) - 15 >= low && (a < b ? b : a) + (ROWS - 1) * ROW + BYTES + 15 <= high)
            return each_pack<PLANES>(first, [&](int, int, int, long long offset, char* near) { start_copy(near, array + offset); });
        // This must not be a call: CUDA 13.0 passes the ring in a register of the warp, which one branch overwrites.
#pragma unroll 1
        for (int plane = first; plane < first + PLANES; ++plane)
            each_pack<1, 1>(plane, [&](int, int, int, long long offset, char* near) {
                if (offset >= low && offset + 16 <= high) start_copy(near, array + offset);
                else if (offset + 16 > low && offset < high) *(Pack<T, LANES>*)near = load_within<T, LANES>(array, offset, low, high);
            });
    }

    static __device__ void start_copy(char* near, const char* far) {
#if __CUDA_ARCH__ >= 800
        const unsigned to = __cvta_generic_to_shared(near);
        // Memory sends what lies around a short run too, which the neighbouring bricks need.
        if (BYTES < 512) asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16;" :: "r"(to), "l"(far) : "memory");
        else asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(to), "l"(far) : "memory");
#else
        *(Pack<T, LANES>*)near = *(const Pack<T, LANES>*)far;
#endif
    }

    // Copies back what the brick has of some planes: the bytes begin..end of its rows.
    template <int PLANES> __device__ void store(int first, int planes, int rows, int begin, int end) const {
        each_pack<PLANES>(first, [&](int plane, int row, int start, long long offset, const char* near) {
            if (plane >= planes || row >= rows) return;
            const auto pack = *(const Pack<T, LANES>*)near;
            if (start >= begin && start + 16 <= end) return void(*(Pack<T, LANES>*)(array + offset) = pack);
#pragma unroll
            for (int l = 0; l < 16; l += sizeof(T))
                if (start + l >= begin && start + l < end) *(T*)(array + offset + l) = pack.v[l / sizeof(T)];
        });
    }
};

__device__ inline void wait_for_windows() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
}
