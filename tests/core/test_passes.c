/* Each graph in tests/graphs/passes says in its comments what must become of it:
 *
 *     # simplify 2: TEXT   `rushc opt --pass simplify` has TEXT twice; with no count, at least once
 *     # schedule 2: TEXT   the same for that pass
 *     # result: ARRAY      the next result of a run, native or interpreted
 *     # stored: ARRAY      the next input that the graph stores to, after that run
 *     # fails: TEXT        the run fails, and its message has TEXT
 *
 * In a run each number is 3, and each input holds 1, 2, 3 and so on. */
#include "api/passes.h"
#include "reference/scalar.h"
#include "text_rig.h"

/* Moves `*at` to what follows the next comment that begins with `word`, and copies that. */
static const char *next_claim(rush_arena *arena, const char **at, const char *word) {
    char lead[32];
    (void)snprintf(lead, sizeof lead, "\n# %s", word);
    const char *found = strstr(*at, lead);
    if (!found) return NULL;
    *at = found + strlen(lead);
    size_t length = strcspn(*at, "\n");
    return memcpy(rush_arena_take(arena, length + 1), *at, length);
}

static void check_pass(rush_arena *arena, const rush_module *module, rush_program *program,
                       const char *name, rush_pass_printer *print) {
    rush_writer out = {0};
    print(&out, program, &module->annotations.names);
    for (const char *at = module->source.text, *claim; (claim = next_claim(arena, &at, name));) {
        char *text;
        long wanted = strtol(claim, &text, 10), count = 0;
        for (const char *hit = out.text; (hit = strstr(hit, text + 2)); hit++) count++;
        if (text == claim ? !count : count != wanted)
            fail_msg("wanted %s%s, and found %ld in\n%s", name, claim, count, out.text);
    }
    free(out.text);
}

static void bind_counting(rush_arena *arena, rush_instance *instance, int place) {
    const rush_input *input = &instance->program.graph.inputs.items[place];
    rush_array array = {.dtype = input->dtype, .rank = input->sizes.rank};
    rush_dims_evaluate(&input->sizes, NULL, array.sizes);
    array.data = rush_arena_take(arena, (size_t)rush_lay_out_rows(&array));
    for (int64_t k = 0; k < rush_array_count(&array); k++)
        rush_element_write(rush_element_at(&array, k), array.dtype,
                           rush_element_cast((rush_number){.i = k + 1}, RUSH_I64, array.dtype));
    bind_array(instance, instance->annotations.names.inputs.items[place], array);
}

static void check_run(rush_arena *arena, const rush_module *module, bool native) {
    const char *text = module->source.text, *at = text, *claim;
    rush_instance *instance;
    assert_ok(
        rush_instance_new(module, &(rush_options){.interpret = !native}, &instance, &last_error));
    RUSH_EACH (name, module->annotations.names.numbers) set_integer(instance, *name, 3);
    for (int k = 0; k < module->graph.inputs.count; k++) bind_counting(arena, instance, k);
    rush_status status = rush_instance_run(instance, &last_error);
    if ((claim = next_claim(arena, &at, "fails: ")))
        assert_fails(status ? RUSH_CHECK_FAILED : RUSH_OK, RUSH_CHECK_FAILED, claim);
    else
        assert_ok(status);
    int count = 0;
    for (at = text; (claim = next_claim(arena, &at, "result: ")); count++)
        assert_array(rush_instance_result(instance, count), claim);
    assert_null(rush_instance_result(instance, count));
    at = text;
    for (int k = 0; k < module->graph.inputs.count; k++)
        if (instance->inputs[k].stored)
            assert_array(&instance->inputs[k].given, next_claim(arena, &at, "stored: "));
    rush_instance_free(instance);
}

static void check_graph(const char *path) {
    rush_module *module;
    rush_arena arena = {0};
    rush_program program = {0};
    rush_annotations annotations;
    assert_ok(rush_module_read(path, &module, &last_error));
    assert_ok(rush_module_plan(module, &(rush_options){0}, RUSH_TO_INSPECT, &program, &annotations,
                               &last_error));
    check_pass(&arena, module, &program, "simplify", rush_print_simplified);
    check_pass(&arena, module, &program, "schedule", rush_print_scheduled);
    const char *text = module->source.text;
    bool runs =
        strstr(text, "\n# result") || strstr(text, "\n# stored") || strstr(text, "\n# fails");
    for (int native = 0; runs && native < 2; native++) check_run(&arena, module, native);
    rush_program_clear(&program);
    rush_module_free(module);
    rush_arena_free(&arena);
}

static void each_graph_becomes_what_it_says(void **state) {
    (void)state;
    each_file(GRAPHS "/passes/*.rush", check_graph);
}

static void writing_to_a_result_does_not_reach_a_folded_constant(void **state) {
    (void)state;
    rush_instance *instance =
        instance_of(parsed("rush 1\n%c: f32[2] = constant [4, 9]\n%r = sqrt %c\nreturn %r"), false);
    for (int call = 0; call < 2; call++) {
        assert_ok(rush_instance_run(instance, &last_error));
        assert_array(rush_instance_result(instance, 0), "f32[2] [2.0, 3.0]");
        memset(rush_instance_result(instance, 0)->data, 0xff, 2 * sizeof(float));
    }
    rush_instance_free(instance);
}

int main(void) {
    const unit_test tests[] = {UNIT_TEST(each_graph_becomes_what_it_says),
                               UNIT_TEST(writing_to_a_result_does_not_reach_a_folded_constant)};
    return RUN_TESTS(tests, make_cache, remove_cache);
}
