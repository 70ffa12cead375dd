/* The weights format: what is written reads back, and every malformed file names its fault. */
#include <stdlib.h>
#include <string.h>

#include "unit.h"

#include "support/text.h"
#include "weights/safetensors.h"

/* The file is a heap block of its exact size, so that ASan sees any read past it. */
static bool read_file_of(const char *header, size_t data_size, rush_safetensors *set,
                         rush_error *error) {
    uint64_t length = strlen(header);
    size_t size = sizeof length + length + data_size;
    char *bytes = rush_allocate(size);
    memcpy(bytes, &length, sizeof length);
    memcpy(bytes + sizeof length, header, length); // NOLINT(bugprone-not-null-terminated-result)
    memset(bytes + sizeof length + length, 2, data_size);
    bool read = rush_safetensors_read(bytes, size, set, error);
    free(bytes);
    return read;
}

static void assert_refused(const char *header, size_t data_size, const char *cause) {
    rush_safetensors set;
    rush_error error;
    if (read_file_of(header, data_size, &set, &error)) fail_msg("%.200s was read", header);
    if (!strstr(error.message, cause)) fail_msg("%.200s gave: %s", header, error.message);
    assert_int_equal(set.tensors.count, 0);
}

static const char ODD_NAME[] = "a \"b\"\\\n\xC3\xA9\xF0\x9F\x95\xAF";

static char *sample_file(size_t *size) {
    static float columns[] = {1, 2, 3, 4, 5, 6};
    static bool truths[] = {true, false, true};
    static int64_t count = -7;
    rush_named_array tensors[] = {{"truths", {(char *)truths, RUSH_BOOL, 1, {3}, {1}}},
                                  {ODD_NAME, {(char *)columns, RUSH_F32, 2, {2, 3}, {1, 2}}},
                                  {"nothing", {NULL, RUSH_F16, 2, {0, 5}, {5, 1}}},
                                  {"count", {(char *)&count, RUSH_I64, 0, {0}, {0}}}};
    rush_note notes[] = {{"version", "1"}, {"odd", ODD_NAME}};
    rush_safetensors set = {.tensors = {tensors, 4, 4}, .notes = {notes, 2, 2}};
    rush_error error;
    return rush_safetensors_write(&set, size, &error);
}

static void what_is_written_reads_back(void **state) {
    (void)state;
    size_t size;
    char *bytes = sample_file(&size);
    rush_safetensors set;
    rush_error error;
    assert_true(rush_safetensors_read(bytes, size, &set, &error));
    const rush_array *rows = rush_safetensors_tensor(&set, ODD_NAME);
    assert_memory_equal(rows->data, ((float[]){1, 3, 5, 2, 4, 6}), 6 * sizeof(float));
    assert_memory_equal(rows->strides, ((int64_t[]){3, 1}), 2 * sizeof(int64_t));
    assert_int_equal((uintptr_t)rows->data % sizeof(float), 0);
    assert_int_equal(*(int64_t *)rush_safetensors_tensor(&set, "count")->data, -7);
    assert_memory_equal(rush_safetensors_tensor(&set, "truths")->data, "\1\0\1", 3);
    assert_int_equal(rush_safetensors_tensor(&set, "nothing")->sizes[1], 5);
    assert_null(rush_safetensors_tensor(&set, "version"));
    assert_string_equal(rush_safetensors_note(&set, "odd"), ODD_NAME);
    assert_null(rush_safetensors_note(&set, "count"));
    rush_arena_free(&set.arena);
    free(bytes);
}

static void every_truncation_is_refused(void **state) {
    (void)state;
    size_t size;
    char *bytes = sample_file(&size);
    for (size_t kept = 0; kept < size; kept++) {
        char *part = memcpy(rush_allocate(kept), bytes, kept);
        rush_safetensors set;
        rush_error error;
        assert_false(rush_safetensors_read(part, kept, &set, &error));
        assert_non_null(strstr(error.message, "truncated"));
        free(part);
    }
    free(bytes);
}

static void any_json_spelling_is_read(void **state) {
    (void)state;
    rush_safetensors set;
    rush_error error;
    assert_true(read_file_of("{ \"\\u00e9\\uD83D\\uDD6F\\/\\t\" :\r\n{\"data_offsets\": [ 0 , 2 ],"
                             "\"shape\":[2], \"dtype\":\"U8\"}, \"__metadata__\": null }  ",
                             2, &set, &error));
    assert_string_equal(set.tensors.items[0].name, "\xC3\xA9\xF0\x9F\x95\xAF/\t");
    rush_arena_free(&set.arena);
}

#define TENSOR(name, dtype, shape, offsets)                                                        \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

static void malformed_files_name_their_fault(void **state) {
    (void)state;
    assert_refused("", 0, "byte 8: expected '{'");
    assert_refused("{} x", 0, "its end");
    assert_refused("{}", 3, "3 bytes follow");
    assert_refused("{\"a", 0, "rest of a string");
    assert_refused("{\"a\":{}}", 0, "lacks");
    assert_refused("{\"a\":{\"shape\":[],\"shape\":[]}}", 0, "once each");
    assert_refused("{\"__metadata__\":{\"a\":1}}", 0, "a string");
    assert_refused("{\"__metadata__\":{\"a\":\"\",\"a\":\"\"}}", 0, "'a' occurs twice");
    assert_refused("{\"__metadata__\":{},\"__metadata__\":{}}", 0, "occurs twice");
    assert_refused("{" TENSOR("\\u0000", "U8", "", "0,1") "}", 1, "no NUL");
    assert_refused("{" TENSOR("\\uD800", "U8", "", "0,1") "}", 1, "UTF-8");
    assert_refused("{" TENSOR("\xC0\xAF", "U8", "", "0,1") "}", 1, "UTF-8");
    assert_refused("{" TENSOR("\xF8\x90\x80\x80", "U8", "", "0,1") "}", 1, "UTF-8");
    assert_refused("{" TENSOR("a", "F4", "", "0,1") "}", 1, "unknown dtype 'F4'");
    assert_refused("{" TENSOR("a", "U8", "-1", "0,1") "}", 1, "whole number");
    assert_refused("{" TENSOR("a", "U8", "01", "0,1") "}", 1, "whole number");
    assert_refused("{" TENSOR("a", "U8", "9223372036854775808", "0,1") "}", 1, "below 2^63");
    assert_refused("{" TENSOR("a", "U8", "4294967296,4294967296,0", "0,0") "}", 0, "does not fit");
    assert_refused("{" TENSOR("a", "U8", "1,1,1,1,1,1,1,1,1,1,1,1,1", "0,1") "}", 1, "than 12");
    assert_refused("{" TENSOR("a", "F32", "2", "0,4") "}", 4, "does not fit");
    assert_refused("{" TENSOR("a", "U8", "", "1,0") "}", 1, "does not fit");
    assert_refused("{" TENSOR("a", "U8", "", "1,2") "}", 2, "gap or an overlap");
    assert_refused("{" TENSOR("a", "U8", "", "0,1") "," TENSOR("b", "U8", "", "0,1") "}", 1,
                   "gap or an overlap");
    assert_refused("{" TENSOR("a", "U8", "", "0,1") "," TENSOR("a", "U8", "", "1,2") "}", 2,
                   "'a' occurs twice");
    assert_refused("{" TENSOR("a", "BOOL", "", "0,1") "}", 1, "not 0 or 1");
}

static void limits_are_kept(void **state) {
    (void)state;
    rush_writer header = {0};
    for (int k = 0; k <= RUSH_MOST_TENSORS; k++)
        rush_put(&header, "%c" TENSOR("%d", "U8", "0", "0,0"), k ? ',' : '{', k);
    assert_refused(header.text, 0, "more than 65536 tensors");
    rush_put(&header, "%*s", RUSH_LONGEST_HEADER, "");
    assert_refused(header.text, 0, "above 16 MiB");
    free(header.text);
}

static void what_could_not_be_read_is_not_written(void **state) {
    (void)state;
    rush_named_array tensors[] = {{"a", {NULL, RUSH_U8, 1, {0}, {1}}},
                                  {"a", {NULL, RUSH_C128, 1, {0}, {1}}}};
    rush_safetensors set = {.tensors = {tensors, 2, 2}};
    size_t size;
    rush_error error;
    assert_null(rush_safetensors_write(&set, &size, &error));
    assert_non_null(strstr(error.message, "dtype is c128"));
    tensors[1].array.dtype = RUSH_U8;
    assert_null(rush_safetensors_write(&set, &size, &error));
    assert_non_null(strstr(error.message, "occurs twice"));
}

int main(void) {
    const unit_test tests[] = {UNIT_TEST(what_is_written_reads_back),
                               UNIT_TEST(every_truncation_is_refused),
                               UNIT_TEST(any_json_spelling_is_read),
                               UNIT_TEST(malformed_files_name_their_fault),
                               UNIT_TEST(limits_are_kept),
                               UNIT_TEST(what_could_not_be_read_is_not_written)};
    return RUN_TESTS(tests, NULL, NULL);
}
