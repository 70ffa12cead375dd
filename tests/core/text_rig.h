/* Shorthand for tests that go through the text form and the public API. */
#ifndef TESTS_CORE_TEXT_RIG_H
#define TESTS_CORE_TEXT_RIG_H

#include <glob.h>

#include "api/instance.h"
#include "ir/literals.h"
#include "support/arrays.h"
#include "tiny_host.h"

static rush_error last_error;

static inline void assert_ok(rush_status status) {
    if (status != RUSH_OK) fail_msg("%s", last_error.message);
}

static inline void assert_fails(rush_status status, rush_status wanted, const char *cause) {
    if (status != wanted || !strstr(last_error.message, cause))
        fail_msg("wanted '%s', and got status %d: %s", cause, status,
                 status ? last_error.message : "");
}

static inline rush_module *parsed(const char *text) {
    rush_module *module;
    assert_ok(rush_module_parse(text, strlen(text), "test", &module, &last_error));
    return module;
}

/* Takes over the module. */
static inline rush_instance *instance_of(rush_module *module, bool native) {
    rush_instance *instance;
    assert_ok(
        rush_instance_new(module, &(rush_options){.interpret = !native}, &instance, &last_error));
    rush_module_free(module);
    return instance;
}

static inline void bind_array(rush_instance *instance, const char *name, rush_array array) {
    assert_ok(rush_instance_bind(instance, name, &array, &last_error));
}

static inline void set_integer(rush_instance *instance, const char *name, int64_t value) {
    assert_ok(rush_instance_set(instance, name, (rush_number){.i = value}, &last_error));
}

/* `text` is such as "f32[2] [1.0, 2.0]". */
static inline void assert_array(const rush_array *array, const char *text) {
    assert_non_null(array);
    rush_writer out = {0};
    rush_put_array_type(&out, array);
    rush_put(&out, " ");
    rush_print_elements(&out, array);
    assert_string_equal(out.text, text);
    free(out.text);
}

static inline void each_file(const char *pattern, void (*visit)(const char *path)) {
    glob_t found;
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    for (size_t k = 0; k < found.gl_pathc; k++) {
        printf("%s\n", strrchr(found.gl_pathv[k], '/') + 1);
        visit(found.gl_pathv[k]);
    }
    globfree(&found);
}

#endif
