/* What the threads of a block do together. All of them must make each of these calls. */
static const u32 WHOLE_WARP = 0xFFFFFFFF;

/* Combines the values of each LANES neighbouring threads in a fixed order. LANES is BLOCK, or a
 * power of two up to WARP. */
template <int LANES, class T, class Combine> DEVICE T across(T value, Combine combine) {
    for (int distance = (LANES < WARP ? LANES : WARP) / 2; distance; distance /= 2)
        value = combine(value, (T)__shfl_xor_sync(WHOLE_WARP, +value, distance));
    if (LANES <= WARP) return value;
    __shared__ T of_warp[BLOCK / WARP];
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < BLOCK / WARP; warp++) value = combine(value, of_warp[warp]);
    __syncthreads();
    return value;
}

/* How many earlier threads have a true flag, plus `count`, which then grows by all of them. */
DEVICE i64 take_place(bool flag, i64 &count) {
    __shared__ int of_warp[BLOCK / WARP];
    const u32 flags = __ballot_sync(WHOLE_WARP, flag);
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = __popc(flags);
    __syncthreads();
    i64 place = count + __popc(flags & ((1U << threadIdx.x % WARP) - 1));
    for (u32 warp = 0; warp < BLOCK / WARP; warp++) {
        place += warp < threadIdx.x / WARP ? of_warp[warp] : 0;
        count += of_warp[warp];
    }
    __syncthreads();
    return place;
}
