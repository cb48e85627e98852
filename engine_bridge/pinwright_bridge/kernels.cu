// All arithmetic is integer, so host memory, VRAM and NumPy must give the same tokens to the bit.
typedef unsigned long long u64;

#define THREADS 256
#define TILE 32   // cells a block scores at a time; 32 cells of any size start on a 128-byte line
#define WIDTH 64  // of the decoder's state
#define EACH(i, n) for (u64 i = (u64)blockIdx.x * THREADS + threadIdx.x; i < (n); i += (u64)gridDim.x * THREADS)

// __dp4a came with compute capability 6.1, and the kernels ship as PTX for 6.0.
__device__ int dot4(int a, int b, int sum) {
    for (int shift = 0; shift < 32; shift += 8) sum += (signed char)(a >> shift) * (signed char)(b >> shift);
    return sum;
}

// The seeded content of every buffer: SplitMix64 of the word's number.
__device__ u64 seeded(u64 word) {
    u64 z = (word + 1) * 0x9E3779B97F4A7C15ull;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
    return z ^ (z >> 31);
}

extern "C" __global__ void fill(ulonglong2* data, u64 pairs, u64 first_word) {
    EACH(i, pairs) data[i] = make_ulonglong2(seeded(first_word + 2 * i), seeded(first_word + 2 * i + 1));
}

// Leaves in *bad the complement of the lowest word number that differs from what `fill` wrote.
extern "C" __global__ void audit(const ulonglong2* data, u64 pairs, u64 first_word, u64* bad) {
    EACH(i, pairs) {
        const ulonglong2 seen = data[i];
        const u64 word = first_word + 2 * i;
        if (seen.x != seeded(word) || seen.y != seeded(word + 1)) atomicMax(bad, ~word);
    }
}

// Adds each column of a prompt chunk to `sums`, weighting a row by its place in the prompt.
extern "C" __global__ void ingest(const float* rows, u64 count, u64 columns, u64 first_row, u64* sums) {
    for (u64 column = threadIdx.x; column < columns; column += THREADS) {
        u64 sum = 0;
        for (u64 row = blockIdx.x; row < count; row += gridDim.x)
            sum += (u64)rows[row * columns + column] * (first_row + row + 1);
        atomicAdd(sums + column, sum);
    }
}

// Top-1 attention over int8 cells. *best gets the highest score above the complement of its cell's number.
// Threads read a tile as one run of 16-byte vectors, not cell by cell, to keep PCIe reads whole and aligned.
extern "C" __global__ void attend(const int4* cells, u64 count, u64 vectors, u64 first_cell, const int4* query, u64* best) {
    __shared__ int score[TILE];
    const unsigned per_cell = vectors;
    u64 mine = 0;
    for (u64 tile = (u64)blockIdx.x * TILE; tile < count; tile += (u64)gridDim.x * TILE) {
        const unsigned here = min((u64)TILE, count - tile);
        if (threadIdx.x < TILE) score[threadIdx.x] = 0;
        __syncthreads();
        for (unsigned i = threadIdx.x; i < here * per_cell; i += THREADS) {
            const int4 k = cells[tile * per_cell + i], q = query[i % per_cell];
            atomicAdd(score + i / per_cell, dot4(k.x, q.x, dot4(k.y, q.y, dot4(k.z, q.z, dot4(k.w, q.w, 0)))));
        }
        __syncthreads();
        if (threadIdx.x < here)
            mine = max(mine, (u64)(score[threadIdx.x] + (1 << 30)) << 32 | ~(unsigned)(first_cell + tile + threadIdx.x));
    }
    if (mine) atomicMax(best, mine);
}

// out = weights x state, for `rows` rows of WIDTH int8 weights: an expert, or the value in a cell.
extern "C" __global__ void project(const signed char* weights, u64 rows, const signed char* state, long long* out) {
    EACH(row, rows) {
        int sum = 0;
        for (int i = 0; i < WIDTH; i++) sum += weights[row * WIDTH + i] * state[i];
        out[row] = sum;
    }
}
