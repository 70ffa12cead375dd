#include "standalone/replay.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "reference/scalar.h"
#include "standalone/load.h"
#include "support/dtype.h"
#include "support/files.h"
#include "support/narrow.h"

rush_replay *rush_replay_open(const char *path) {
    rush_replay *replay = rush_allocate(sizeof *replay);
    rush_error error;
    size_t size;
    replay->bytes = rush_read_file(path, &size);
    if (!replay->bytes) {
        rush_fail(&error, RUSH_UNSUPPORTED, "%s", strerror(errno));
    } else if (rush_safetensors_read(replay->bytes, size, &replay->file, &error)) {
        const char *version = rush_safetensors_note(&replay->file, RUSH_VERSION_NOTE);
        if (version && strcmp(version, RUSH_WEIGHTS_VERSION) == 0) return replay;
        rush_fail(&error, RUSH_UNSUPPORTED, "its format is not version %s", RUSH_WEIGHTS_VERSION);
    }
    (void)fprintf(stderr, "cannot read %s: %s\n", path, error.message);
    rush_replay_close(replay);
    return NULL;
}

void rush_replay_close(rush_replay *replay) {
    if (!replay) return;
    rush_arena_free(&replay->file.arena);
    free(replay->bytes);
    free(replay);
}

static bool has_form(const rush_array *array, const char *form, int rank) {
    return strcmp(rush_dtype_name(array->dtype), form) == 0 && array->rank == rank;
}

void *rush_replay_argument(const rush_replay *replay, int call, const char *name, const char *form,
                           int rank, int64_t *sizes) {
    rush_path key = rush_path_of("%d/%s", call, name);
    const char *text = rush_safetensors_note(&replay->file, key.text);
    if (text && strcmp(form, "text") == 0) return (void *)text;
    const rush_array *array = rush_safetensors_tensor(&replay->file, key.text);
    if (!array || !has_form(array, form, rank)) {
        (void)fprintf(stderr, "the saved calls have no %s of this program's type\n", key.text);
        exit(EXIT_FAILURE);
    }
    for (int d = 0; d < rank; d++) sizes[d] = array->sizes[d];
    return array->data;
}

static double real_at(const char *data, rush_dtype dtype, int64_t i) {
    if (rush_class_of(dtype) == RUSH_CLASS_OPAQUE) return NAN;
    rush_number element = rush_element_read(data + i * rush_dtype_size(dtype), dtype);
    if (rush_is_narrow(dtype)) return rush_narrow_to_f32(dtype, (uint16_t)element.i);
    return rush_is_floating(dtype) ? element.f : (double)element.i;
}

static int compare_reals(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* A sum that cancels keeps the error of its terms, whose size the other elements hint at.
 * The median is not swayed by a mask's huge values. */
static double typical_magnitude(const rush_array *array) {
    int64_t count = rush_array_count(array);
    double *magnitudes = rush_allocate(sizeof(double) * (size_t)(count + 1));
    size_t finite = 0;
    for (int64_t i = 0; i < count; i++) {
        magnitudes[finite] = fabs(real_at(array->data, array->dtype, i));
        finite += magnitudes[finite] < 1e30;
    }
    qsort(magnitudes, finite, sizeof(double), compare_reals);
    double median = finite ? magnitudes[finite / 2] : 0;
    free(magnitudes);
    return fmax(median, 0.1);
}

/* Sums may be taken in another order. An f64 is no closer than an f32, since it may have been
 * computed from one. */
static double tolerance_of(rush_dtype dtype) {
    if (!rush_is_narrow(dtype)) return 1e-4;
    return dtype == RUSH_F16 ? 1e-2 : dtype == RUSH_BF16 ? 5e-2 : 0.25;
}

static bool is_close(const rush_array *wanted, int64_t i, const char *element, double typical) {
    rush_dtype dtype = wanted->dtype;
    int64_t size = rush_dtype_size(dtype);
    if (memcmp(element, wanted->data + i * size, (size_t)size) == 0) return true;
    if (!rush_is_floating(dtype)) return false;
    double ours = real_at(element, dtype, 0), theirs = real_at(wanted->data, dtype, i);
    if (!isfinite(theirs)) return isnan(ours) && isnan(theirs);
    return fabs(ours - theirs) <= tolerance_of(dtype) * (fabs(theirs) + typical);
}

static bool elements_agree(int call, const char *name, const rush_array *wanted, const char *data) {
    rush_dtype dtype = wanted->dtype;
    double typical = typical_magnitude(wanted);
    for (int64_t i = 0, count = rush_array_count(wanted); i < count; i++) {
        if (is_close(wanted, i, data + i * rush_dtype_size(dtype), typical)) continue;
        (void)fprintf(stderr, "call %d: element %" PRId64 " of %s is %.9g where eager has %.9g\n",
                      call, i, name, real_at(data, dtype, i), real_at(wanted->data, dtype, i));
        return false;
    }
    return true;
}

static bool has_shape(const rush_array *array, const char *form, int rank, const int64_t *sizes) {
    return array && has_form(array, form, rank) &&
           (!rank || memcmp(sizes, array->sizes, sizeof *sizes * (size_t)rank) == 0);
}

void rush_replay_realign(const rush_replay *replay, int call, const char *name, const char *form,
                         int rank, const int64_t *sizes, const int64_t *strides, void *data) {
    rush_path key = rush_path_of("%d/state/%s", call, name);
    const rush_array *wanted = rush_safetensors_tensor(&replay->file, key.text);
    if (!has_shape(wanted, form, rank, sizes)) return;
    double typical = typical_magnitude(wanted);
    int64_t size = rush_dtype_size(wanted->dtype);
    for (int64_t i = 0, count = rush_array_count(wanted); i < count; i++) {
        char *element = data;
        for (int d = 0; d < rank; d++)
            element += i / wanted->strides[d] % sizes[d] * strides[d] * size;
        if (is_close(wanted, i, element, typical))
            memcpy(element, wanted->data + i * size, (size_t)size);
    }
}

bool rush_replay_agrees(const rush_replay *replay, int call, const char *name, const char *form,
                        int rank, const int64_t *sizes, const void *data) {
    rush_path key = rush_path_of("%d/%s", call, name);
    const char *text = rush_safetensors_note(&replay->file, key.text);
    const rush_array *wanted = rush_safetensors_tensor(&replay->file, key.text);
    if (!data ? !text && !wanted : text && strcmp(form, "text") == 0 && strcmp(text, data) == 0)
        return true;
    if (data && has_shape(wanted, form, rank, sizes))
        return elements_agree(call, name, wanted, data);
    (void)fprintf(stderr, "call %d: %s has another shape or value than in eager\n", call, name);
    return false;
}
