#include "harness.h"

#include <float.h>
#include <stdarg.h>
#include <stdio.h>

#define AS_FACTS(id, name, bytes, class, torch_name) {name, bytes, RUSH_CLASS_##class},
const dtype_facts dtypes[RUSH_DTYPE_COUNT] = {RUSH_DTYPES(AS_FACTS)};

rush_dtype dtype_named(const char *name) {
    rush_dtype dtype = 0;
    while (strcmp(dtypes[dtype].name, name) != 0) dtype++;
    return dtype;
}

static bool cpu_runs(const variant *build) {
#ifdef __x86_64__
    if (build->vector_bytes == 64)
        return __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512vl");
    if (build->has_fma) return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#endif
    return build->vector_bytes == 16;
}

extern const variant VARIANT_NAMES;

const variant *const *runnable_variants(void) {
    static const variant *const all[] = {VARIANT_ADDRESSES};
    static const variant *runnable[COUNT_OF(all) + 1];
    if (runnable[0]) return runnable;
    for (size_t i = 0, count = 0; i < COUNT_OF(all); i++) {
        if (cpu_runs(all[i]))
            runnable[count++] = all[i];
        else
            printf("skipping %s, which this CPU cannot run\n", all[i]->name);
    }
    assert_non_null(runnable[0]);
    return runnable;
}

bool supports(const variant *build, rush_dtype dtype) {
    return build->has_64 || dtypes[dtype].bytes < 8;
}

const operation *find(const variant *build, const char *name_format, ...) {
    char name[64];
    va_list arguments;
    va_start(arguments, name_format);
    vsnprintf(name, sizeof name, name_format, arguments);
    va_end(arguments);
    for (const operation *op = build->operations; op->name; op++)
        if (strcmp(op->name, name) == 0) return op;
    fail_msg("%s has no v_%s", build->name, name);
    abort();
}

vector vector_of(const variant *build, rush_dtype dtype, const lane *lanes) {
    vector made = {0};
    for (int i = 0; lanes && i < build->lanes; i++) {
        if (dtypes[dtype].bytes == 8)
            ((int64_t *)made.bytes)[i] = lanes[i];
        else
            ((int32_t *)made.bytes)[i] = (int32_t)lanes[i];
    }
    return made;
}

void lanes_of(const variant *build, rush_dtype dtype, const vector *from, lane *lanes) {
    for (int i = 0; i < build->lanes; i++)
        lanes[i] = dtypes[dtype].bytes == 8 ? ((const int64_t *)from->bytes)[i]
                                            : ((const int32_t *)from->bytes)[i];
}

void apply(const variant *build, const operation *op, size_t count, lane *result, const lane *a,
           const lane *b, const lane *c) {
    rush_dtype first = dtype_named(op->first_dtype), other = dtype_named(op->other_dtype);
    rush_dtype result_dtype = dtype_named(op->result_dtype);
    for (size_t i = 0; i < count; i += (size_t)build->lanes) {
        vector x = vector_of(build, first, a + i), y = vector_of(build, other, b ? b + i : NULL);
        vector z = vector_of(build, other, c ? c + i : NULL), out;
        op->run(&out, &x, &y, &z, build->lanes);
        lanes_of(build, result_dtype, &out, result + i);
    }
}

lane wrap(rush_dtype dtype, uint64_t bits) {
    if (dtype == RUSH_BOOL) return -(lane)(bits & 1);
    int spare = 64 - 8 * dtypes[dtype].bytes;
    bool is_unsigned = dtype == RUSH_U8 || dtypes[dtype].class == RUSH_CLASS_NARROW_FLOAT;
    return is_unsigned ? (lane)(bits << spare >> spare) : (lane)(bits << spare) >> spare;
}

typedef union {
    float f32;
    int32_t i32;
    double f64;
    int64_t i64;
} pun;

lane lane_of_real(rush_dtype dtype, long double value) {
    return dtype == RUSH_F32 ? (pun){.f32 = (float)value}.i32 : (pun){.f64 = (double)value}.i64;
}

double real_of_lane(rush_dtype dtype, lane value) {
    return dtype == RUSH_F32 ? (pun){.i32 = (int32_t)value}.f32 : (pun){.i64 = value}.f64;
}

bool same_lane(rush_dtype dtype, lane a, lane b) {
    return a == b || (dtypes[dtype].class == RUSH_CLASS_FLOAT && isnan(real_of_lane(dtype, a)) &&
                      isnan(real_of_lane(dtype, b)));
}

/* Marsaglia's xorshift, from a fixed seed. */
uint64_t random_bits(void) {
    static uint64_t state = 0x1234567DEADBEEF;
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return state;
}

double random_between(double low, double high) {
    return low + (high - low) * 0x1p-53 * (double)(random_bits() >> 11);
}

/* Each is used with both signs. */
static const double REAL_EDGES[] = {0,
                                    0.5,
                                    0.75,
                                    1,
                                    1.5,
                                    2,
                                    2.5,
                                    3,
                                    10,
                                    255.9,
                                    256,
                                    88.72,
                                    88.73,
                                    103.9,
                                    709.78,
                                    709.79,
                                    745.1,
                                    M_PI,
                                    M_PI_2,
                                    0x1p23,
                                    0x1p23 + 1,
                                    0x1p24,
                                    0x1p31 - 0.5,
                                    0x1p31,
                                    0x1p31 + 258,
                                    0x1p52,
                                    0x1p63,
                                    FLT_TRUE_MIN,
                                    FLT_MIN,
                                    FLT_MAX,
                                    DBL_TRUE_MIN,
                                    DBL_MIN,
                                    DBL_MAX,
                                    INFINITY,
                                    NAN};
static const uint64_t INTEGER_EDGES[] = {0,
                                         1,
                                         2,
                                         3,
                                         7,
                                         8,
                                         15,
                                         16,
                                         31,
                                         32,
                                         33,
                                         63,
                                         64,
                                         127,
                                         128,
                                         255,
                                         32767,
                                         32768,
                                         0x1000001,
                                         INT32_MAX,
                                         1ull << 31,
                                         1ull << 32,
                                         (1ull << 53) - 1,
                                         (1ull << 53) + 1,
                                         0x1000001000000001,
                                         INT64_MAX,
                                         1ull << 63};

static size_t edge_count(rush_dtype dtype) {
    return 2 * (dtypes[dtype].class == RUSH_CLASS_FLOAT ? COUNT_OF(REAL_EDGES)
                                                        : COUNT_OF(INTEGER_EDGES));
}

static lane edge(rush_dtype dtype, size_t number) {
    if (dtypes[dtype].class == RUSH_CLASS_FLOAT)
        return lane_of_real(dtype, number % 2 ? -REAL_EDGES[number / 2] : REAL_EDGES[number / 2]);
    return wrap(dtype, number % 2 ? -INTEGER_EDGES[number / 2] : INTEGER_EDGES[number / 2]);
}

lane random_lane(rush_dtype dtype) {
    uint64_t choice = random_bits() % 16;
    if (choice == 0) return edge(dtype, random_bits() % edge_count(dtype));
    if (choice < 6) return wrap(dtype, random_bits());
    if (dtypes[dtype].class == RUSH_CLASS_FLOAT) {
        double reach = ldexp(1, (int)(random_bits() % 14) - 3);
        return lane_of_real(dtype, random_between(-reach, reach));
    }
    int64_t any = (int64_t)random_bits();
    return wrap(dtype, (uint64_t)(any >> (11 + random_bits() % 53)));
}

void fill_pairs(rush_dtype dtype, size_t count, lane *a, lane *b) {
    size_t edges = edge_count(dtype);
    assert_true(count > edges * edges);
    for (size_t i = 0; i < count; i++) {
        a[i] = i < edges * edges ? edge(dtype, i / edges) : random_lane(dtype);
        b[i] = i < edges * edges ? edge(dtype, i % edges) : random_lane(dtype);
    }
}
