#include "ir/literals.h"

#include <inttypes.h>
#include <locale.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "reference/scalar.h"

int rush_numbered_name(const char *name, size_t length, char letter) {
    if (length < 2 || length > 10 || name[0] != letter || (name[1] == '0' && length > 2)) return -1;
    int number = 0;
    for (size_t k = 1; k < length; k++) {
        if (!rush_is_digit(name[k])) return -1;
        number = 10 * number + (name[k] - '0');
    }
    return number;
}

bool rush_is_reserved(const char *name, size_t length) {
    static const char *const words[] = {"and",  "or",    "not", "if", "else",
                                        "true", "false", "inf", "nan"};
    for (int k = 0; k < RUSH_COUNT_OF(words); k++)
        if (strlen(words[k]) == length && memcmp(words[k], name, length) == 0) return true;
    return rush_numbered_name(name, length, 'i') >= 0;
}

void rush_print_string(rush_writer *out, const char *text) {
    rush_put(out, "\"");
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c < ' ' || *c == 0x7F)
            rush_put(out, "\\x%02x", *c);
        else
            rush_put(out, "%s%c", *c == '"' || *c == '\\' ? "\\" : "", *c);
    }
    rush_put(out, "\"");
}

void rush_print_declared(rush_writer *out, const char *name) {
    size_t length = 0;
    while (rush_continues_name(name[length])) length++;
    /* The printer calls symbols s0, s1 and so on, and long expressions e0, e1 and so on. */
    if (rush_begins_name(*name) && !name[length] && !rush_is_reserved(name, length) &&
        rush_numbered_name(name, length, 's') < 0 && rush_numbered_name(name, length, 'e') < 0)
        rush_put(out, "%s", name);
    else
        rush_print_string(out, name);
}

static locale_t plain_locale;

static void make_plain_locale(void) { plain_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0); }

/* Returns the locale to go back to. */
static locale_t use_plain_locale(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_plain_locale);
    return uselocale(plain_locale);
}

double rush_read_real(const char *text) {
    locale_t before = use_plain_locale();
    double value = strtod(text, NULL);
    uselocale(before);
    return value;
}

char *rush_element_at(const rush_array *array, int64_t number) {
    int64_t offset = 0;
    for (int d = array->rank - 1; d >= 0; number /= array->sizes[d--])
        offset += number % array->sizes[d] * array->strides[d];
    return rush_advance(array->data, offset, array->dtype);
}

void rush_store_real(char *place, rush_dtype dtype, double value) {
    rush_number number = {.f = value};
    rush_element_write(place, dtype,
                       rush_is_narrow(dtype) ? rush_element_cast(number, RUSH_F32, dtype) : number);
}

/* Prints `value` if some spelling of it gives back the element at `place`. */
static bool print_exactly(rush_writer *out, double value, const char *place, rush_dtype dtype) {
    char text[32];
    bool exact = false;
    locale_t before = use_plain_locale();
    for (int digits = dtype == RUSH_F64 ? 15 : 6; !exact && digits <= 17; digits++) {
        rush_number again;
        (void)snprintf(text, sizeof text, "%.*g", digits, value);
        rush_store_real((char *)&again, dtype, strtod(text, NULL));
        exact = memcmp(&again, place, (size_t)rush_dtype_size(dtype)) == 0;
    }
    uselocale(before);
    if (exact) rush_put(out, "%s%s", text, strpbrk(text, ".ein") ? "" : ".0");
    return exact;
}

void rush_print_real(rush_writer *out, double value) {
    rush_number bits = {.f = value};
    if (!print_exactly(out, value, (const char *)&bits, RUSH_F64))
        rush_put(out, "nan(0x%" PRIx64 ")", (uint64_t)bits.i);
}

static void print_element(rush_writer *out, const char *place, rush_dtype dtype) {
    rush_dtype_class class = rush_class_of(dtype);
    rush_number value =
        class == RUSH_CLASS_OPAQUE ? (rush_number){0} : rush_element_read(place, dtype);
    if (class == RUSH_CLASS_NARROW_FLOAT) value = rush_element_cast(value, dtype, RUSH_F32);
    if (class == RUSH_CLASS_INTEGER) {
        rush_put(out, "%" PRId64, value.i);
    } else if (class == RUSH_CLASS_BOOL && *place == value.i) {
        rush_put(out, "%s", value.i ? "true" : "false");
    } else if (!rush_is_floating(dtype) || !print_exactly(out, value.f, place, dtype)) {
        rush_put(out, "0x");
        for (int64_t k = rush_dtype_size(dtype) - 1; k >= 0; k--)
            rush_put(out, "%02x", (unsigned char)place[k]);
    }
}

void rush_print_elements(rush_writer *out, const rush_array *array) {
    enum { PER_LINE = 8 };
    int64_t count = rush_array_count(array);
    rush_put(out, "[");
    for (int64_t k = 0; k < count; k++) {
        bool breaks = count > PER_LINE && k % PER_LINE == 0;
        rush_put(out, "%s%s", k ? "," : "", breaks ? "\n        " : k ? " " : "");
        print_element(out, rush_element_at(array, k), array->dtype);
    }
    rush_put(out, "]");
}
