/* The journal gives back what was overwritten, from memory and from its file. */

#include "unit.h"
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "runtime/journal.h"
#include "support/files.h"
#include "support/pool.h"

enum { ROWS = 3000, COLUMNS = 1000, COUNT = ROWS * COLUMNS };

static int last_file;

static int open_file(void) { return last_file = rush_open_nameless_file(); }

static int32_t *new_table(void) {
    int32_t *table = rush_allocate(sizeof *table * COUNT);
    for (int i = 0; i < COUNT; i++) table[i] = i;
    return table;
}

static void check_and_free(int32_t *table, rush_journal *journal) {
    int wrong = 0;
    for (int i = 0; i < COUNT; i++) wrong += table[i] != i;
    assert_int_equal(wrong, 0);
    assert_int_equal(journal->used, 0);
    rush_journal_free(journal);
    rush_pool_empty();
    free(table);
}

/* Every other row, by index. */
static void overwrite_rows(rush_journal *journal, int32_t *table, int first) {
    int64_t rows[ROWS / 2];
    for (int k = 0; k < ROWS / 2; k++) rows[k] = first + 2 * k;
    const rush_array index = {(char *)rows, RUSH_I64, 2, {ROWS / 2, COLUMNS}, {1, 0}};
    const rush_scatter_spec spec = {
        .target = {(char *)table, RUSH_I32, 2, {ROWS / 2, COLUMNS}, {0, 1}},
        .indices = &index,
        .index_count = 1,
        .index_strides = {COLUMNS},
        .index_limits = {ROWS}};
    assert_true(rush_journal_save_scatter(journal, &spec));
    for (int k = 0; k < ROWS / 2; k++)
        memset(table + rows[k] * COLUMNS, 7, sizeof *table * COLUMNS);
}

/* Only the oldest entries hold the first contents, so the order of the undo shows. */
static void overwrite_twice(rush_journal *journal, int32_t *table) {
    overwrite_rows(journal, table, 0);
    overwrite_rows(journal, table, 1);
    const rush_array turned = {(char *)table, RUSH_I32, 2, {COLUMNS, ROWS}, {1, COLUMNS}};
    assert_true(rush_journal_save(journal, &turned));
    memset(table, 9, sizeof *table * COUNT);
}

static void a_scatter_saves_each_index_once(void **state) {
    (void)state;
    rush_journal journal = {0};
    int32_t *table = new_table();
    overwrite_rows(&journal, table, 0);
    assert_in_range(journal.used, sizeof *table * COUNT / 2, sizeof *table * COUNT / 2 + 30000);
    rush_journal_undo(&journal);
    check_and_free(table, &journal);
}

static void a_long_journal_waits_in_a_file(void **state) {
    (void)state;
    rush_journal journal = {.is_frugal = true};
    int32_t *table = new_table(), *moved = rush_allocate(sizeof *table * COUNT);
    overwrite_twice(&journal, table);
    assert_true(journal.in_memory < journal.used / 3);
    rush_journal_move(&journal, (char *)table, (char *)(table + COUNT), (char *)moved);
    rush_journal_undo(&journal);
    assert_int_equal(fcntl(last_file, F_GETFD), -1);
    free(table);
    check_and_free(moved, &journal);
}

static void a_full_disk_leaves_the_rest_in_memory(void **state) {
    (void)state;
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    (void)signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){10 << 20, before.rlim_max});
    rush_journal journal = {.is_frugal = true};
    int32_t *table = new_table();
    overwrite_twice(&journal, table);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_int_equal(journal.filed_pages, 2);
    overwrite_twice(&journal, table);
    assert_true(journal.filed_pages > 2);
    rush_journal_undo(&journal);
    check_and_free(table, &journal);
}

int main(void) {
    rush_journal_file_opener = open_file;
    const unit_test tests[] = {
        UNIT_TEST(a_scatter_saves_each_index_once),
        UNIT_TEST(a_long_journal_waits_in_a_file),
        UNIT_TEST(a_full_disk_leaves_the_rest_in_memory),
    };
    return RUN_TESTS(tests, NULL, NULL);
}
