#include "weights/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/movement.h"
#include "support/arrays.h"

enum { LENGTH_BYTES = 8 };

static const char NOTES_KEY[] = "__metadata__";

static const char *const STORED_DTYPES[RUSH_DTYPE_COUNT] = {
    [RUSH_BOOL] = "BOOL",
    [RUSH_U8] = "U8",
    [RUSH_I8] = "I8",
    [RUSH_I16] = "I16",
    [RUSH_I32] = "I32",
    [RUSH_I64] = "I64",
    [RUSH_F32] = "F32",
    [RUSH_F64] = "F64",
    [RUSH_F16] = "F16",
    [RUSH_BF16] = "BF16",
    [RUSH_E4M3FN] = "F8_E4M3",
    [RUSH_E5M2] = "F8_E5M2",
    [RUSH_E4M3FNUZ] = "F8_E4M3FNUZ",
    [RUSH_E5M2FNUZ] = "F8_E5M2FNUZ",
    [RUSH_E8M0FNU] = "F8_E8M0",
    [RUSH_U16] = "U16",
    [RUSH_U32] = "U32",
    [RUSH_U64] = "U64",
    [RUSH_C64] = "C64",
};

#define REFUSE(error, ...) (rush_fail(error, RUSH_UNSUPPORTED, __VA_ARGS__), false)

/* Reading -------------------------------------------------------------------------------------- */

typedef struct {
    int64_t begin, end;
    const char *name;
} extent;

typedef struct {
    const char *first, *next, *end; /* of the header; the data begins at its end */
    int64_t data_size;
    char *texts; /* room for the strings, which only shrink when they are unescaped */
    rush_safetensors *set;
    RUSH_LIST(extent) extents;
    bool has_notes;
    rush_error *error;
} header_reader;

static bool expected(const header_reader *in, const char *what) {
    return REFUSE(in->error, "the header is malformed at byte %td: expected %s",
                  LENGTH_BYTES + (in->next - in->first), what);
}

static void skip_spaces(header_reader *in) {
    while (in->next < in->end && *in->next && strchr(" \t\r\n", *in->next)) in->next++;
}

static bool accept_mark(header_reader *in, char mark) {
    skip_spaces(in);
    if (in->next == in->end || *in->next != mark) return false;
    in->next++;
    return true;
}

static bool expect_mark(header_reader *in, char mark) {
    return accept_mark(in, mark) || expected(in, (char[]){'\'', mark, '\'', 0});
}

static bool accept_word(header_reader *in, const char *word) {
    size_t length = strlen(word);
    if ((size_t)(in->end - in->next) < length || memcmp(in->next, word, length) != 0) return false;
    in->next += length;
    return true;
}

/* The number in the next four hexadecimal digits, or -1. */
static int32_t read_code_unit(header_reader *in) {
    char digits[5] = {0};
    if (in->end - in->next >= 4) memcpy(digits, in->next, 4);
    if (strspn(digits, "0123456789abcdefABCDEF") != 4) return -1;
    in->next += 4;
    return (int32_t)strtol(digits, NULL, 16);
}

/* After a backslash: the character that it stands for, or -1. */
static int32_t read_escape(header_reader *in) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (!accept_word(in, "u")) {
        const char *letter = in->next < in->end && *in->next ? strchr(letters, *in->next++) : NULL;
        return letter ? meanings[letter - letters] : -1;
    }
    int32_t high = read_code_unit(in);
    if (high < 0xD800 || high >= 0xDC00) return high;
    int32_t low = accept_word(in, "\\u") ? read_code_unit(in) : -1;
    return low >= 0xDC00 && low < 0xE000 ? 0x10000 + ((high - 0xD800) << 10) + low - 0xDC00 : -1;
}

static int continuation_bytes(int32_t code) {
    return (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
}

/* The next character of a string, or -1. */
static int32_t read_character(header_reader *in) {
    uint8_t lead = (uint8_t)*in->next++;
    if (lead == '\\') return read_escape(in);
    if (lead < 0xC0) return lead >= ' ' && lead < 0x80 ? lead : -1;
    int more = 1 + (lead >= 0xE0) + (lead >= 0xF0);
    int32_t code = lead & (0x7F >> more);
    for (int k = 0; k < more; k++) {
        if (in->next == in->end || (*in->next & 0xC0) != 0x80) return -1;
        code = code << 6 | (*in->next++ & 0x3F);
    }
    return continuation_bytes(code) == more ? code : -1;
}

static bool read_string(header_reader *in, const char **text) {
    static const uint8_t leads[] = {0, 0xC0, 0xE0, 0xF0};
    if (!accept_mark(in, '"')) return expected(in, "a string");
    *text = in->texts;
    while (!accept_word(in, "\"")) {
        int32_t code = in->next < in->end ? read_character(in) : -1;
        if (code <= 0 || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000))
            return expected(in, "the rest of a string in UTF-8, with no NUL");
        int more = continuation_bytes(code);
        *in->texts++ = (char)(leads[more] | code >> 6 * more);
        while (more--) *in->texts++ = (char)(0x80 | (code >> 6 * more & 0x3F));
    }
    *in->texts++ = '\0';
    return true;
}

static bool read_count(header_reader *in, int64_t *count) {
    skip_spaces(in);
    const char *first = in->next;
    for (*count = 0; in->next < in->end && *in->next >= '0' && *in->next <= '9'; in->next++)
        if (__builtin_mul_overflow(*count, 10, count) ||
            __builtin_add_overflow(*count, *in->next - '0', count))
            return expected(in, "a number below 2^63");
    bool padded = in->next - first > 1 && *first == '0';
    return (in->next > first && !padded) || expected(in, "a whole number");
}

static bool read_counts(header_reader *in, int64_t *counts, int most, int *count) {
    *count = 0;
    if (!expect_mark(in, '[')) return false;
    if (accept_mark(in, ']')) return true;
    do {
        if (*count == most)
            return REFUSE(in->error, "the header has a list of more than %d numbers", most);
        if (!read_count(in, &counts[(*count)++])) return false;
    } while (accept_mark(in, ','));
    return expect_mark(in, ']');
}

typedef bool member_reader(header_reader *in, const char *key, void *context);

static bool read_object(header_reader *in, member_reader *read_member, void *context) {
    if (!expect_mark(in, '{')) return false;
    if (accept_mark(in, '}')) return true;
    do {
        const char *key = NULL;
        if (!read_string(in, &key) || !expect_mark(in, ':') || !read_member(in, key, context))
            return false;
    } while (accept_mark(in, ','));
    return expect_mark(in, '}');
}

static bool read_note(header_reader *in, const char *key, void *unused) {
    (void)unused;
    rush_note note = {key, NULL};
    if (in->set->notes.count == RUSH_MOST_NOTES)
        return REFUSE(in->error, "the metadata has more than %d entries", RUSH_MOST_NOTES);
    if (!read_string(in, &note.text)) return false;
    RUSH_PUSH(&in->set->arena, in->set->notes, note);
    return true;
}

/* What has not been read yet is NULL or negative. */
typedef struct {
    const char *dtype;
    rush_array array;
    int64_t offsets[2];
    int offset_count;
} tensor_fields;

static bool read_field(header_reader *in, const char *key, void *context) {
    tensor_fields *fields = context;
    if (strcmp(key, "dtype") == 0 && !fields->dtype) return read_string(in, &fields->dtype);
    if (strcmp(key, "shape") == 0 && fields->array.rank < 0)
        return read_counts(in, fields->array.sizes, RUSH_MAX_RANK, &fields->array.rank);
    if (strcmp(key, "data_offsets") == 0 && fields->offset_count < 0)
        return read_counts(in, fields->offsets, 2, &fields->offset_count);
    return expected(in, "dtype, shape and data_offsets, once each");
}

static bool find_dtype(const char *name, rush_dtype *dtype) {
    for (*dtype = RUSH_BOOL; *dtype < RUSH_DTYPE_COUNT; (*dtype)++)
        if (STORED_DTYPES[*dtype] && strcmp(STORED_DTYPES[*dtype], name) == 0) return true;
    return false;
}

static bool read_tensor(header_reader *in, const char *name) {
    tensor_fields fields = {.array.rank = -1, .offset_count = -1};
    rush_array *array = &fields.array;
    if (in->set->tensors.count == RUSH_MOST_TENSORS)
        return REFUSE(in->error, "the file has more than %d tensors", RUSH_MOST_TENSORS);
    if (!read_object(in, read_field, &fields)) return false;
    if (!fields.dtype || array->rank < 0 || fields.offset_count != 2)
        return REFUSE(in->error, "'%.200s' lacks a dtype, a shape or two data_offsets", name);
    if (!find_dtype(fields.dtype, &array->dtype))
        return REFUSE(in->error, "'%.200s' has the unknown dtype '%.40s'", name, fields.dtype);
    extent place = {fields.offsets[0], fields.offsets[1], name};
    int64_t size = rush_lay_out_rows(array);
    if (size < 0 || place.end - place.begin != size)
        return REFUSE(in->error, "the shape of '%.200s' does not fit its data_offsets", name);
    if (place.end > in->data_size)
        return REFUSE(in->error, "the file is truncated: it ends before '%.200s' does", name);
    array->data = (char *)in->end + place.begin;
    RUSH_PUSH(&in->set->arena, in->set->tensors, (rush_named_array){name, *array});
    RUSH_PUSH(&in->set->arena, in->extents, place);
    return true;
}

static bool read_entry(header_reader *in, const char *key, void *unused) {
    if (strcmp(key, NOTES_KEY) != 0) return read_tensor(in, key);
    if (in->has_notes) return REFUSE(in->error, "the name '%s' occurs twice", key);
    in->has_notes = true;
    skip_spaces(in);
    return accept_word(in, "null") || read_object(in, read_note, unused);
}

static int compare_extents(const void *left, const void *right) {
    const extent *a = left, *b = right;
    if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static bool tensors_tile_the_data(header_reader *in) {
    if (in->extents.count)
        qsort(in->extents.items, (size_t)in->extents.count, sizeof(extent), compare_extents);
    int64_t covered = 0;
    RUSH_EACH (place, in->extents) {
        if (place->begin != covered)
            return REFUSE(in->error, "there is a gap or an overlap before '%.200s'", place->name);
        covered = place->end;
    }
    return covered == in->data_size ||
           REFUSE(in->error, "%" PRId64 " bytes follow the last tensor", in->data_size - covered);
}

/* Kernels count on a bool being 0 or 1. */
static bool truths_are_valid(const rush_safetensors *set, rush_error *error) {
    RUSH_EACH (tensor, set->tensors) {
        int64_t count = tensor->array.dtype == RUSH_BOOL ? rush_array_count(&tensor->array) : 0;
        for (int64_t i = 0; i < count; i++)
            if (tensor->array.data[i] & ~1)
                return REFUSE(error, "'%.200s' holds a bool that is not 0 or 1", tensor->name);
    }
    return true;
}

/* Tensors and notes both begin with their name. */
static int compare_names(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static bool sort_by_name(void *items, int count, size_t size, rush_error *error) {
    if (count) qsort(items, (size_t)count, size, compare_names);
    for (int k = 1; k < count; k++) {
        const char *item = (const char *)items + (size_t)k * size;
        if (compare_names(item - size, item) == 0)
            return REFUSE(error, "the name '%.200s' occurs twice", *(const char *const *)item);
    }
    return true;
}

static bool read_header(header_reader *in) {
    rush_safetensors *set = in->set;
    if (!read_object(in, read_entry, NULL)) return false;
    skip_spaces(in);
    return (in->next == in->end || expected(in, "its end")) &&
           sort_by_name(set->tensors.items, set->tensors.count, sizeof(rush_named_array),
                        in->error) &&
           sort_by_name(set->notes.items, set->notes.count, sizeof(rush_note), in->error) &&
           tensors_tile_the_data(in) && truths_are_valid(set, in->error);
}

bool rush_safetensors_read(const void *bytes, size_t size, rush_safetensors *set,
                           rush_error *error) {
    *set = (rush_safetensors){0};
    uint64_t length;
    if (size < LENGTH_BYTES) return REFUSE(error, "the file is truncated: it has %zu bytes", size);
    memcpy(&length, bytes, LENGTH_BYTES);
    if (length > RUSH_LONGEST_HEADER)
        return REFUSE(error, "not a safetensors file, or one with a header above %d MiB",
                      RUSH_LONGEST_HEADER >> 20);
    if (length > size - LENGTH_BYTES)
        return REFUSE(error, "the file is truncated: it ends inside its header");
    const char *header = (const char *)bytes + LENGTH_BYTES;
    header_reader in = {.first = header,
                        .next = header,
                        .end = header + length,
                        .data_size = (int64_t)(size - LENGTH_BYTES - length),
                        .texts = rush_arena_take(&set->arena, length + 1),
                        .set = set,
                        .error = error};
    if (read_header(&in)) return true;
    rush_arena_free(&set->arena);
    *set = (rush_safetensors){0};
    return false;
}

static const void *find_by_name(const void *items, int count, size_t size, const char *name) {
    return count ? bsearch(&name, items, (size_t)count, size, compare_names) : NULL;
}

const rush_array *rush_safetensors_tensor(const rush_safetensors *set, const char *name) {
    const rush_named_array *found =
        find_by_name(set->tensors.items, set->tensors.count, sizeof *found, name);
    return found ? &found->array : NULL;
}

const char *rush_safetensors_note(const rush_safetensors *set, const char *key) {
    const rush_note *found = find_by_name(set->notes.items, set->notes.count, sizeof *found, key);
    return found ? found->text : NULL;
}

/* Writing -------------------------------------------------------------------------------------- */

static void put_json_string(rush_writer *out, const char *text) {
    rush_put(out, "\"");
    for (; *text; text++) {
        if ((uint8_t)*text < ' ')
            rush_put(out, "\\u%04x", *text);
        else
            rush_put(out, strchr("\"\\", *text) ? "\\%c" : "%c", *text);
    }
    rush_put(out, "\"");
}

static void put_notes(rush_writer *out, const rush_safetensors *set) {
    rush_put(out, "\"%s\":{", NOTES_KEY);
    RUSH_EACH (note, set->notes) {
        if (note != set->notes.items) rush_put(out, ",");
        put_json_string(out, note->key);
        rush_put(out, ":");
        put_json_string(out, note->text);
    }
    rush_put(out, "}");
}

static void put_tensor(rush_writer *out, const rush_named_array *tensor, const extent *place) {
    rush_put(out, ",");
    put_json_string(out, tensor->name);
    rush_put(out, ":{\"dtype\":\"%s\",\"shape\":[", STORED_DTYPES[tensor->array.dtype]);
    for (int d = 0; d < tensor->array.rank; d++)
        rush_put(out, "%s%" PRId64, d ? "," : "", tensor->array.sizes[d]);
    rush_put(out, "],\"data_offsets\":[%" PRId64 ",%" PRId64 "]}", place->begin, place->end);
}

/* The widest elements come first, so that every tensor is aligned with no gaps. */
static bool place_tensors(const rush_safetensors *set, extent *places, int64_t *total,
                          rush_error *error) {
    RUSH_EACH (tensor, set->tensors) {
        if (!STORED_DTYPES[tensor->array.dtype])
            return REFUSE(error, "safetensors cannot hold '%.200s', whose dtype is %s",
                          tensor->name, rush_dtype_name(tensor->array.dtype));
    }
    for (int64_t width = LENGTH_BYTES; width; width /= 2) {
        for (int k = 0; k < set->tensors.count; k++) {
            rush_array rows = set->tensors.items[k].array;
            if (rush_dtype_size(rows.dtype) != width) continue;
            int64_t size = rush_lay_out_rows(&rows);
            places[k].begin = *total;
            if (size < 0 || __builtin_add_overflow(*total, size, total))
                return REFUSE(error, "'%.200s' is too large", set->tensors.items[k].name);
            places[k].end = *total;
        }
    }
    return true;
}

static char *write_placed(const rush_safetensors *set, const extent *places, int64_t total,
                          size_t *size, rush_error *error) {
    rush_writer header = {0};
    rush_put(&header, "{");
    put_notes(&header, set);
    for (int k = 0; k < set->tensors.count; k++)
        put_tensor(&header, &set->tensors.items[k], &places[k]);
    rush_put(&header, "}");
    while (header.length % LENGTH_BYTES) rush_put(&header, " ");
    *size = LENGTH_BYTES + header.length + (size_t)total;
    char *bytes = malloc(*size);
    if (bytes) {
        memcpy(bytes, &(uint64_t){header.length}, LENGTH_BYTES);
        memcpy(bytes + LENGTH_BYTES, header.text, header.length);
    } else {
        rush_fail(error, RUSH_NO_MEMORY, "there is no memory for a file of %zu bytes", *size);
    }
    for (int k = 0; bytes && k < set->tensors.count; k++) {
        rush_array rows = set->tensors.items[k].array;
        rows.data = bytes + LENGTH_BYTES + header.length + places[k].begin;
        if (rush_lay_out_rows(&rows)) rush_copy(&rows, &set->tensors.items[k].array);
    }
    free(header.text);
    return bytes;
}

char *rush_safetensors_write(const rush_safetensors *set, size_t *size, rush_error *error) {
    extent *places = rush_allocate(sizeof *places * (size_t)set->tensors.count);
    int64_t total = 0;
    char *bytes = place_tensors(set, places, &total, error)
                      ? write_placed(set, places, total, size, error)
                      : NULL;
    free(places);
    /* The reader is the one judge of names and limits. */
    rush_safetensors written;
    if (bytes && rush_safetensors_read(bytes, *size, &written, error)) {
        rush_arena_free(&written.arena);
        return bytes;
    }
    free(bytes);
    return NULL;
}
