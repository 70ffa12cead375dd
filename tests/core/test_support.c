/* Spans, arenas, and what happens when an allocation fails. */

#include "unit.h"

#include "support/spans.h"
#include "support/table.h"

static void spans_find_every_overlap_and_no_other(void **state) {
    (void)state;
    enum { COUNT = 24, BYTES = 400, LONGEST = 30 };
    static const char memory[BYTES + LONGEST];
    for (uint64_t seed = 0; seed < 500; seed++) {
        rush_arena arena = {0};
        rush_spans spans = {0};
        rush_stretch given[COUNT];
        for (int k = 0; k < COUNT; k++) {
            uint64_t bits = rush_hash(rush_hash(0, seed), (uint64_t)k);
            given[k].begin = memory + bits % BYTES;
            given[k].end = given[k].begin + 1 + (bits >> 32) % LONGEST;
            rush_spans_add(&arena, &spans, given[k].begin, given[k].end);
        }
        for (int k = 0; k < COUNT; k++) {
            int met = 0;
            for (int other = 0; other < COUNT; other++)
                met += given[other].begin < given[k].end && given[k].begin < given[other].end;
            assert_int_equal(rush_spans_overlap(&spans, given[k].begin, given[k].end), met > 1);
        }
        rush_arena_free(&arena);
    }
}

static void an_arena_frees_only_large_pieces_early(void **state) {
    (void)state;
    enum { SMALL = 100, LARGE = 100000 };
    rush_arena arena = {0};
    char *small = rush_arena_take(&arena, SMALL), *neighbour = rush_arena_take(&arena, SMALL);
    char *large = rush_arena_take(&arena, LARGE), *last = rush_arena_take(&arena, SMALL);
    assert_true(rush_arena_holds(&arena, large + LARGE - 1));
    assert_false(rush_arena_holds(&arena, &arena));
    rush_arena_give(&arena, small, SMALL);
    rush_arena_give(&arena, large, LARGE);
    assert_false(rush_arena_holds(&arena, large));
    assert_true(rush_arena_holds(&arena, neighbour) && rush_arena_holds(&arena, last));
    rush_arena_free(&arena);
}

typedef struct {
    rush_arena older;
    size_t last_request;
    bool ended, abandoned;
} job;

static void allocate_in_three_arenas(void *context) {
    job *work = context;
    rush_arena freed = {0};
    rush_arena own = {0};
    for (int k = 0; k < 100; k++) {
        rush_arena_take(&work->older, 500);
        rush_arena_take(&freed, 500);
        rush_arena_take(&own, 500);
    }
    rush_arena_free(&freed);
    rush_arena_take(&own, work->last_request);
    rush_arena_free(&own);
    work->ended = true;
}

static void abandon(void *context) {
    job *work = context;
    rush_arena_free(&work->older);
    work->abandoned = true;
}

/* The sanitizer's part is to see that every chunk is freed, and only once. */
static void a_trial_that_runs_out_is_abandoned(void **state) {
    (void)state;
    job work = {.last_request = 1};
    assert_true(rush_try_allocating(allocate_in_three_arenas, abandon, &work));
    assert_true(work.ended && !work.abandoned);
    work = (job){.older = work.older, .last_request = PTRDIFF_MAX / 2};
    assert_false(rush_try_allocating(allocate_in_three_arenas, abandon, &work));
    assert_true(!work.ended && work.abandoned);
}

/* Otherwise the sanitizer ends the process where the C library would return NULL. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
__attribute__((visibility("default"))) const char *__asan_default_options(void) {
    return "allocator_may_return_null=1";
}

int main(void) {
    const unit_test tests[] = {
        UNIT_TEST(spans_find_every_overlap_and_no_other),
        UNIT_TEST(an_arena_frees_only_large_pieces_early),
        UNIT_TEST(a_trial_that_runs_out_is_abandoned),
    };
    return RUN_TESTS(tests, NULL, NULL);
}
