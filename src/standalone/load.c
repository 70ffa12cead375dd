#include "standalone/load.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "standalone/generators.h"
#include "support/arrays.h"
#include "support/files.h"
#include "weights/safetensors.h"

bool rush_saved_form(rush_field *field, rush_array *form) {
    if (!rush_holds_generator(field->start.holds)) return rush_content_array(&field->start, form);
    *form = (rush_array){NULL, RUSH_I64, 1, {RUSH_STORED_GENERATOR}, {1}};
    return !field->unsaved;
}

static rush_standalone_status check_origin(const rush_interface *interface,
                                           const rush_safetensors *file, rush_error *error) {
    const char *version = rush_safetensors_note(file, RUSH_VERSION_NOTE);
    const char *program = rush_safetensors_note(file, RUSH_PROGRAM_NOTE);
    if (!version || !program)
        return RUSH_STANDALONE_FAIL(error, BAD_WEIGHTS,
                                    "its metadata lacks the notes of an exported program");
    if (strcmp(version, RUSH_WEIGHTS_VERSION) != 0)
        return RUSH_STANDALONE_FAIL(
            error, BAD_WEIGHTS, "its format is version %.20s, and this program reads version %s",
            version, RUSH_WEIGHTS_VERSION);
    if (strcmp(program, interface->name) != 0)
        return RUSH_STANDALONE_FAIL(error, BAD_WEIGHTS, "it belongs to '%.100s', not to '%s'",
                                    program, interface->name);
    return RUSH_STANDALONE_OK;
}

static rush_standalone_status check_form(const char *name, const rush_array *wanted,
                                         const rush_array *found, rush_error *error) {
    if (!found) return RUSH_STANDALONE_FAIL(error, BAD_WEIGHTS, "it lacks '%.200s'", name);
    if (found->dtype == wanted->dtype && found->rank == wanted->rank &&
        memcmp(found->sizes, wanted->sizes, (size_t)found->rank * sizeof(int64_t)) == 0)
        return RUSH_STANDALONE_OK;
    rush_writer types = {0};
    rush_put_array_type(&types, found);
    rush_put(&types, " where the program needs ");
    rush_put_array_type(&types, wanted);
    rush_fail(error, RUSH_UNSUPPORTED, "its '%.200s' is %s", name, types.text);
    free(types.text);
    return RUSH_STANDALONE_BAD_WEIGHTS;
}

static rush_standalone_status check_file(const rush_interface *interface,
                                         const rush_safetensors *file, rush_error *error) {
    rush_standalone_status status = check_origin(interface, file, error);
    for (int k = rush_first_state(interface); !status && k < interface->fields.count; k++) {
        rush_field *field = &interface->fields.items[k];
        rush_array form;
        if (rush_saved_form(field, &form))
            status =
                check_form(field->name, &form, rush_safetensors_tensor(file, field->name), error);
    }
    const char *fingerprint = rush_safetensors_note(file, RUSH_FINGERPRINT_NOTE);
    if (status || (fingerprint && strcmp(fingerprint, interface->fingerprint) == 0)) return status;
    return RUSH_STANDALONE_FAIL(error, BAD_WEIGHTS,
                                "it belongs to another export of '%s', with other arguments, "
                                "results or state",
                                interface->name);
}

static bool give_memory(rush_standalone *instance, int number) {
    const rush_field *field = &instance->interface->fields.items[number];
    rush_content *content = &instance->contents[number];
    if (content->holds == RUSH_HOLDS_TENSOR)
        content->memory = field->owner == number
                              ? rush_memory_take(field->bytes)
                              : rush_memory_share(instance->contents[field->owner].memory);
    else if (content->holds == RUSH_HOLDS_PYTHON_GENERATOR)
        content->memory = rush_memory_take(sizeof(rush_python_generator));
    else if (content->holds == RUSH_HOLDS_TORCH_GENERATOR)
        content->memory = rush_memory_take(sizeof(rush_torch_generator));
    else
        return true;
    if (content->memory) content->array.data = rush_memory_data(content->memory) + field->offset;
    return content->memory;
}

/* rush_copy moves bytes, so it does not mind that the file's may lie anywhere. */
static void take_value(rush_content *content, const rush_array *saved) {
    rush_array target;
    if (rush_content_array(content, &target)) {
        rush_copy(&target, saved);
        return;
    }
    rush_stored_generator stored;
    rush_restore_generator(content, memcpy(&stored, saved->data, sizeof stored));
}

static rush_standalone_status fill(rush_standalone *instance, const rush_safetensors *file,
                                   rush_error *error) {
    const rush_interface *interface = instance->interface;
    for (int k = rush_first_state(interface); k < interface->fields.count; k++) {
        rush_field *field = &interface->fields.items[k];
        const rush_array *saved = rush_safetensors_tensor(file, field->name);
        bool is_saved = rush_saved_form(field, &(rush_array){0});
        if (is_saved && !saved)
            return RUSH_STANDALONE_FAIL(error, BAD_WEIGHTS, "%s needs its weights",
                                        interface->name);
        if (!give_memory(instance, k))
            return RUSH_STANDALONE_FAIL(error, NO_MEMORY, "there is no memory for '%.200s'",
                                        field->name);
        if (is_saved) take_value(&instance->contents[k], saved);
        if (field->unsaved) rush_standalone_seed(instance, field->name, 0, error);
    }
    return RUSH_STANDALONE_OK;
}

rush_standalone_status rush_standalone_load(const rush_interface *interface, const void *bytes,
                                            size_t size, rush_standalone **instance,
                                            rush_error *error) {
    *instance = NULL;
    rush_safetensors file = {0};
    if (bytes && !rush_safetensors_read(bytes, size, &file, error))
        return RUSH_STANDALONE_BAD_WEIGHTS;
    rush_standalone_status status =
        bytes ? check_file(interface, &file, error) : RUSH_STANDALONE_OK;
    rush_standalone *made = status ? NULL : rush_standalone_new(interface);
    if (made) status = fill(made, &file, error);
    rush_arena_free(&file.arena);
    if (status)
        rush_standalone_free(made);
    else
        *instance = made;
    return status;
}

rush_standalone_status rush_standalone_open(const rush_interface *interface, const char *path,
                                            rush_standalone **instance, rush_error *error) {
    if (!path) return rush_standalone_load(interface, NULL, 0, instance, error);
    *instance = NULL;
    size_t size;
    char *bytes = rush_read_file(path, &size);
    if (!bytes)
        return RUSH_STANDALONE_FAIL(error, BAD_WEIGHTS, "cannot read %s: %s", rush_path_tail(path),
                                    strerror(errno));
    rush_error cause;
    rush_standalone_status status = rush_standalone_load(interface, bytes, size, instance, &cause);
    free(bytes);
    if (status)
        rush_fail(error, RUSH_UNSUPPORTED, "cannot load %s: %s", rush_path_tail(path),
                  cause.message);
    return status;
}
