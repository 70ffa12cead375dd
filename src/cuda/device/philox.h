/* Philox4x32-10, from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3" (2011). */
struct philox_words {
    u32 at[4];
};

DEVICE philox_words philox(u64 key, u64 counter, u64 stream) {
    philox_words now = {{(u32)counter, (u32)(counter >> 32), (u32)stream, (u32)(stream >> 32)}};
    for (u32 round = 0; round < 10; round++) {
        const u64 first = (u64)now.at[0] * 0xD2511F53U;
        const u64 second = (u64)now.at[2] * 0xCD9E8D57U;
        const u32 low_key = (u32)key + round * 0x9E3779B9U;
        const u32 high_key = (u32)(key >> 32) + round * 0xBB67AE85U;
        now = {{(u32)(second >> 32) ^ now.at[1] ^ low_key, (u32)second,
                (u32)(first >> 32) ^ now.at[3] ^ high_key, (u32)first}};
    }
    return now;
}

/* The earlier word of the pair is the low half. */
DEVICE i64 op_philox(i64 key, i64 counter, i64 stream_and_pair) {
    const philox_words words = philox(key, counter, (u64)stream_and_pair >> 1);
    return stream_and_pair & 1 ? (u64)words.at[3] << 32 | words.at[2]
                               : (u64)words.at[1] << 32 | words.at[0];
}
