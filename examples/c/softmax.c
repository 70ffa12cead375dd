/* Builds a softmax over rows of any number, compiles it, and runs it. See docs/c-api.md. */
#include <stdio.h>
#include <stdlib.h>

#include <rushlight.h>

static rush_ref apply(rush_builder *builder, const char *op, rush_ref a, rush_ref b,
                      const char *settings) {
    rush_ref operands[] = {a, b};
    return rush_build_node(builder,
                           &(rush_node_spec){op, operands, b.id ? 2 : 1, .settings = settings});
}

static rush_status build_softmax(rush_module **module, rush_error *error) {
    rush_builder *builder = rush_builder_new();
    rush_ref none = {0}, rows = rush_build_number(builder, "rows", "size");
    rush_ref x = rush_build_input(builder, "x",
                                  &(rush_type){RUSH_F32, 2, {rows, rush_build_int(builder, 3)}});
    rush_ref top = apply(builder, "greatest", x, none, "dims=[1]");
    rush_ref weights = apply(builder, "exp", apply(builder, "sub", x, top, NULL), none, NULL);
    rush_ref shares =
        apply(builder, "div", weights, apply(builder, "sum", weights, none, "dims=[1]"), NULL);
    rush_build_return(builder, &shares, 1);
    return rush_builder_finish(builder, module, error);
}

int main(void) {
    float scores[2][3] = {{0, 0, 0}, {1, 2, 3}};
    rush_array x = {(char *)scores, RUSH_F32, 2, {2, 3}, {3, 1}};
    rush_module *module = NULL;
    rush_instance *instance = NULL;
    rush_error error;
    bool failed =
        build_softmax(&module, &error) || rush_instance_new(module, NULL, &instance, &error) ||
        rush_instance_bind(instance, "x", &x, &error) || rush_instance_run(instance, &error);
    if (failed) {
        (void)fprintf(stderr, "%s\n", error.message);
    } else {
        const rush_array *shares = rush_instance_result(instance, 0);
        for (int64_t row = 0; row < shares->sizes[0]; row++) {
            const float *share = (const float *)shares->data + row * shares->strides[0];
            printf("%.3f %.3f %.3f\n", share[0], share[1], share[2]);
        }
    }
    rush_instance_free(instance);
    rush_module_free(module);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
