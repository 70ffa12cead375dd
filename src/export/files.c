/* The safetensors files of an export: its weights, and the example's saved calls. */
#include "support/files.h"
#include "export/export.h"
#include "standalone/generators.h"
#include "standalone/load.h"
#include "weights/safetensors.h"

static void add_note(rush_safetensors *file, const char *key, const char *text) {
    RUSH_PUSH(&file->arena, file->notes, (rush_note){rush_arena_text(&file->arena, key), text});
}

static void add_tensor(rush_safetensors *file, const char *name, const rush_array *array) {
    RUSH_PUSH(&file->arena, file->tensors,
              (rush_named_array){rush_arena_text(&file->arena, name), *array});
}

static char *finish(rush_safetensors *file, size_t *size, rush_error *error) {
    add_note(file, RUSH_VERSION_NOTE, RUSH_WEIGHTS_VERSION);
    char *bytes = rush_safetensors_write(file, size, error);
    rush_arena_free(&file->arena);
    return bytes;
}

char *rush_export_weights(const rush_export *export, size_t *size, rush_error *error) {
    const rush_interface *interface = &export->interface;
    rush_safetensors file = {0};
    add_note(&file, RUSH_PROGRAM_NOTE, interface->name);
    add_note(&file, RUSH_FINGERPRINT_NOTE, interface->fingerprint);
    for (int k = rush_first_state(interface); k < interface->fields.count; k++) {
        rush_field *field = &interface->fields.items[k];
        rush_array array;
        if (!rush_saved_form(field, &array)) continue;
        if (rush_holds_generator(field->start.holds)) {
            rush_stored_generator stored = rush_store_generator(&field->start);
            array.data = rush_arena_copy(&file.arena, &stored, sizeof stored);
        }
        add_tensor(&file, field->name, &array);
    }
    return finish(&file, size, error);
}

/* A number is saved as the header's struct has it. */
static void add_content(rush_safetensors *file, int call, const char *side,
                        const rush_export *export, int number, const rush_content *content) {
    const rush_field *field = &export->interface.fields.items[number];
    rush_path key = rush_path_of("%d/%s/%s", call, side, export->members[number]);
    rush_content *saved = rush_arena_copy(&file->arena, content, sizeof *content);
    if (rush_holds_number(field->start.holds)) {
        saved->holds = field->start.holds;
        saved->number = saved->holds == RUSH_HOLDS_REAL
                            ? (rush_number){.f = rush_content_real(content)}
                            : (rush_number){.i = rush_content_integer(content)};
    }
    rush_array array;
    if (rush_content_array(saved, &array)) add_tensor(file, key.text, &array);
    if (saved->holds == RUSH_HOLDS_TEXT) add_note(file, key.text, saved->text);
}

char *rush_export_saved_calls(const rush_export *export, size_t *size, rush_error *error) {
    const rush_interface *interface = &export->interface;
    rush_safetensors file = {0};
    for (int call = 0; call < export->examples.count; call++) {
        const rush_example_call *example = &export->examples.items[call];
        for (int k = 0; k < rush_first_state(interface); k++) {
            bool is_argument = k < interface->argument_count;
            if (is_argument) add_content(&file, call, "given", export, k, &example->given[k]);
            if (!is_argument || export->written[k])
                add_content(&file, call, is_argument ? "left" : "wanted", export, k,
                            &example->wanted[k]);
        }
        for (int k = rush_first_state(interface); k < interface->fields.count; k++) {
            rush_path key = rush_path_of("%d/state/%s", call, interface->fields.items[k].name);
            rush_array array;
            if (rush_content_array(&example->wanted[k], &array))
                add_tensor(&file, key.text, &array);
        }
    }
    return finish(&file, size, error);
}
