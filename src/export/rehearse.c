/* Repeats the examples through the interface, as the exported example will. */
#include "export/export.h"
#include "standalone/load.h"

rush_status rush_export_rehearse(const rush_export *export, const void *weights, size_t size,
                                 rush_error *error) {
    const rush_interface *interface = &export->interface;
    rush_standalone *instance;
    if (rush_standalone_load(interface, weights, size, &instance, error)) return RUSH_NO_MEMORY;
    rush_status status = RUSH_OK;
    for (int call = 0; status == RUSH_OK && call < export->examples.count; call++) {
        for (int k = 0; k < interface->argument_count; k++)
            instance->contents[k] = export->examples.items[call].given[k];
        rush_error cause;
        if (rush_standalone_call(instance, &cause))
            status = rush_fail(error, RUSH_UNSUPPORTED,
                               "C cannot follow its state to example %d: %s", call, cause.message);
    }
    rush_standalone_free(instance);
    return status;
}
