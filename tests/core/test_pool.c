/* The pool of temporary memory: its values never meet, and it keeps to its budget. */

#include "unit.h"
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/pool.h"
#include "support/table.h"

static const size_t MEGABYTE = 1 << 20;

static int empty_pool(void **state) {
    (void)state;
    rush_pool_note_cache(0);
    rush_pool_empty();
    return 0;
}

static void values_keep_their_bytes_whatever_becomes_of_others(void **state) {
    (void)state;
    enum { COUNT = 40 };
    struct {
        unsigned char *data;
        size_t bytes;
    } values[COUNT] = {0};
    for (uint64_t turn = 0; turn < 3000 + COUNT; turn++) {
        const uint64_t bits = rush_hash(rush_hash(0, turn), 1);
        const int k = (int)((turn < 3000 ? bits : turn) % COUNT);
        if (values[k].data) {
            assert_int_equal(values[k].data[0], k + 1);
            assert_true(memcmp(values[k].data, values[k].data + 1, values[k].bytes - 1) == 0);
            rush_pool_give(values[k].data);
            values[k].data = NULL;
        } else if (turn < 3000) {
            values[k].bytes = 1 + (bits >> 32) % ((size_t)64 << (bits >> 16) % 16);
            values[k].data = rush_pool_take(values[k].bytes);
            assert_int_equal((uintptr_t)values[k].data % RUSH_CACHE_LINE, 0);
            memset(values[k].data, k + 1, values[k].bytes);
        }
        if (turn % 97 == 0) rush_pool_empty();
    }
}

static void smaller_values_share_the_bytes_of_a_dead_one(void **state) {
    (void)state;
    char *whole = rush_pool_take(12 * MEGABYTE);
    rush_pool_give(whole);
    char *parts[] = {rush_pool_take(3 * MEGABYTE), rush_pool_take(8 * MEGABYTE)};
    for (int k = 0; k < 2; k++) {
        assert_true(parts[k] >= whole && parts[k] < whole + 4 * MEGABYTE);
        rush_pool_give(parts[k]);
    }
    rush_pool_trim();
    assert_ptr_equal(rush_pool_take(12 * MEGABYTE), whole);
    rush_pool_give(whole);
}

static bool is_resident(char *data) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    unsigned char answer = 0;
    assert_int_equal(mincore(data - (uintptr_t)data % page, page, &answer), 0);
    return answer & 1;
}

static void a_cache_leaves_less_room_even_beside_a_live_value(void **state) {
    (void)state;
    char *whole = memset(rush_pool_take(24 * MEGABYTE), 1, 24 * MEGABYTE);
    rush_pool_give(whole);
    char *live = rush_pool_take(4 * MEGABYTE);
    rush_pool_trim();
    assert_true(is_resident(whole + 12 * MEGABYTE));
    rush_pool_note_cache(rush_pool_room_for_cache(0));
    assert_false(is_resident(whole + 12 * MEGABYTE));
    assert_int_equal(live[4 * MEGABYTE - 1], 1);
    rush_pool_give(live);
}

static void too_much_is_refused(void **state) {
    (void)state;
    assert_null(rush_pool_take(SIZE_MAX - 10));
    assert_false(rush_pool_could_hold(SIZE_MAX / 4));
    assert_true(rush_pool_could_hold(MEGABYTE));
}

int main(void) {
    const unit_test tests[] = {
        UNIT_TEST_WITH(values_keep_their_bytes_whatever_becomes_of_others, NULL, empty_pool),
        UNIT_TEST_WITH(smaller_values_share_the_bytes_of_a_dead_one, NULL, empty_pool),
        UNIT_TEST_WITH(a_cache_leaves_less_room_even_beside_a_live_value, NULL, empty_pool),
        UNIT_TEST_WITH(too_much_is_refused, NULL, empty_pool),
    };
    return RUN_TESTS(tests, NULL, NULL);
}
