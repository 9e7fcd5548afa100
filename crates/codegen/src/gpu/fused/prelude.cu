// Hides the terms of an offset, so that the rows that follow it need no register each.
template <class T> __device__ T whole(T offset) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(T) == 8) asm("" : "+l"(offset));
    else asm("" : "+r"(offset));
#endif
    return offset;
}

enum Border { Fixed, Periodic, Closed };

// The sweep has the positions 0..COUNT of an axis, and an array has LOW..=HIGH.
template <Border BORDER, int COUNT, int LOW = 0, int HIGH = 0> struct Axis {
    static __device__ bool has(int at) { return (unsigned)at < COUNT; }
    // Where to load a position from. What lies beyond the array is never used.
    static __device__ long long place(int at) {
        if (BORDER == Periodic) return at % COUNT + (at % COUNT < 0 ? COUNT : 0);
        const int low = BORDER == Fixed ? LOW : 0, high = BORDER == Fixed ? HIGH : COUNT - 1;
        return at < low ? low : at > high ? high : at;
    }
    // The same for a position that is less than COUNT beyond the ends.
    static __device__ long long near(int at) {
        return BORDER == Periodic ? at + (at < 0 ? COUNT : at >= COUNT ? -COUNT : 0) : place(at);
    }
};

// Starts a copy to shared memory that takes no register, where the GPU has such copies.
template <class P> __device__ void copy_ahead(char* to, const char* from) {
#if __CUDA_ARCH__ >= 800
    const unsigned address = __cvta_generic_to_shared(to);
    if constexpr (sizeof(P) == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(address), "l"(from) : "memory");
    else if constexpr (sizeof(P) >= 4) asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" :: "r"(address), "l"(from), "n"(sizeof(P)) : "memory");
    else
#endif
    *(P*)to = *(const P*)from;
}

__device__ inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;");
#endif
}

// Waits for the thread's copies, apart from those of its LATEST commits.
template <int LATEST> __device__ void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" :: "n"(LATEST) : "memory");
#endif
}

// A thread's N cells of one row. They lie STRIDE bytes apart, and W of them move at once. With
// EVICTS, what is stored is the first to leave L2.
template <class T, int N> struct Cells { T v[N]; };

template <class T, int N, int W, long long STRIDE, bool EVICTS = false> struct Row {
    static __device__ Cells<T, N> load(const char* from) {
        Cells<T, N> cells;
#pragma unroll
        for (int l = 0; l < N; l += W) {
            const auto pack = *(const Pack<T, W>*)(from + l * STRIDE);
#pragma unroll
            for (int k = 0; k < W; ++k) cells.v[l + k] = pack.v[k];
        }
        return cells;
    }

    static __device__ void store(char* to, Cells<T, N> cells) {
#pragma unroll
        for (int l = 0; l < N; l += W) {
            Pack<T, W> pack;
#pragma unroll
            for (int k = 0; k < W; ++k) pack.v[k] = cells.v[l + k];
#ifdef __CUDA_ARCH__
            if constexpr (EVICTS && sizeof pack == 16) __stcs((uint4*)(to + l * STRIDE), *(uint4*)&pack);
            else if constexpr (EVICTS && sizeof pack == 8) __stcs((uint2*)(to + l * STRIDE), *(uint2*)&pack);
            else
#endif
            *(Pack<T, W>*)(to + l * STRIDE) = pack;
        }
    }

    // Loads the cells from `x` on of a row one by one, wherever the border puts them.
    template <class X> static __device__ Cells<T, N> gather(const char* row, int x) {
        Cells<T, N> cells;
#pragma unroll
        for (int l = 0; l < N; ++l) cells.v[l] = *(const T*)(row + X::place(x + l) * STRIDE);
        return cells;
    }

    // A whole tile takes the same branch, since threads that parted would wait for each other's loads.
    template <class X> static __device__ Cells<T, N> load_near(const char* row, int x, bool is_tile_inside) {
        return is_tile_inside ? load(row + x * STRIDE) : gather<X>(row, x);
    }

    // The same two loads, into the thread's part of a slot.
    template <class Slot> static __device__ void queue(char* slot, const char* from) {
#pragma unroll
        for (int l = 0; l < N; l += W) copy_ahead<Pack<T, W>>(Slot::own(slot, l), from + l * STRIDE);
    }

    template <class Slot, class X> static __device__ void queue_near(char* slot, const char* row, int x, bool is_tile_inside) {
        if (is_tile_inside) return queue<Slot>(slot, row + x * STRIDE);
#pragma unroll
        for (int l = 0; l < N; ++l) copy_ahead<T>(Slot::own(slot, l), row + X::place(x + l) * STRIDE);
    }

    template <int FIRST, int END> static __device__ void store_some(char* to, Cells<T, N> cells) {
#pragma unroll
        for (int l = FIRST; l < END; ++l) *(T*)(to + l * STRIDE) = cells.v[l];
    }
};

// The same in shared memory, where the packs of all THREADS lie side by side.
template <class T, int N, int THREADS> struct Slot {
    static constexpr int W = N * sizeof(T) < 16 ? N : 16 / sizeof(T);
    using Packs = Row<T, N, W, THREADS * sizeof(T)>;
    static __device__ Cells<T, N> load_plain(const T* cells) { return Row<T, N, W, sizeof(T)>::load((const char*)cells); }
    static __device__ char* own(char* slot, int lane) { return slot + ((lane / W * THREADS + threadIdx.x) * W + lane % W) * sizeof(T); }
    static __device__ Cells<T, N> load(const char* slot, int thread) { return Packs::load(slot + thread * W * sizeof(T)); }
    static __device__ void store(char* slot, int thread, Cells<T, N> cells) { Packs::store(slot + thread * W * sizeof(T), cells); }
};

// The ghost cells BELOW and ABOVE the COUNT cells of an axis. A frame has WIDTH places for them, and a
// tile has SIZE cells.
template <int COUNT, int BELOW, int ABOVE, int WIDTH_, int SIZE_> struct Ghosts {
    static constexpr int WIDTH = WIDTH_, SIZE = SIZE_;
    static __device__ bool has(int at) { return at < 0 ? at >= -BELOW : at >= COUNT && at < COUNT + ABOVE; }
    static __device__ int place(int at) { return at < 0 ? at + BELOW : at - COUNT + WIDTH - ABOVE; }
    static __device__ int position(int place, int tile) {
        return place < BELOW && tile < 0 ? place - BELOW : place + COUNT - WIDTH + ABOVE;
    }
};

// A tile's ghost rows and then the ghost cells of each of its rows, for the last PLANES planes of an array. Each
// thread fetches a SHARE of the cells.
template <class T, class Y, class X, int SHARE, int THREADS, int PLANES> struct Frame {
    static constexpr int IN_ROWS = Y::WIDTH * X::SIZE, COLUMNS = X::WIDTH ? X::WIDTH : 1;
    char* ring;
    long long offsets[SHARE];
    // Threads that copied one cell, for want of their own, would do so one after the other.
    bool is_used[SHARE];

    template <class ArrayY, class ArrayX>
    __device__ void locate(int tile_y, int tile_x, long long down, long long along) {
#pragma unroll
        for (int n = 0; n < SHARE; ++n) {
            const int at = threadIdx.x + n * THREADS, rest = at - IN_ROWS;
            const int y = rest < 0 ? Y::position(at / X::SIZE, tile_y) : tile_y + rest / COLUMNS;
            const int x = rest < 0 ? tile_x + at % X::SIZE : X::position(rest % COLUMNS, tile_x);
            is_used[n] = (unsigned)(y - tile_y) < Y::SIZE && (unsigned)(x - tile_x) < X::SIZE && rest < X::WIDTH * Y::SIZE;
            offsets[n] = ArrayY::place(y) * down + ArrayX::place(x) * along;
        }
    }

    __device__ T* plane(int z) const { return (T*)ring + (z & (PLANES - 1)) * SHARE * THREADS; }

    __device__ void fetch(int z, const char* from) const {
#pragma unroll
        for (int n = 0; n < SHARE; ++n)
            if (is_used[n]) copy_ahead<T>((char*)(plane(z) + threadIdx.x + n * THREADS), from + offsets[n]);
    }

    // Where a thread's first row would lie if it were a ghost row, and where it meets the first column.
    __device__ const T* rows(int z, int y, int in_x) const { return plane(z) + whole(Y::place(y) * X::SIZE + in_x); }
    // Loads of several rows at once would have to be moved into place.
    __device__ const volatile T* columns(int z, int in_y) const { return plane(z) + whole(IN_ROWS + in_y * COLUMNS); }
};

// The value of the thread that is DISTANCE further on in the warp. Those at its ends get any value.
template <int DISTANCE, class T> __device__ T beside(T value) {
    return DISTANCE < 0 ? __shfl_up_sync(~0u, value, -DISTANCE) : __shfl_down_sync(~0u, value, DISTANCE);
}
