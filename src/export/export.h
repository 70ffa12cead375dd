/* Export: planned programs as C that needs neither Python nor this library. See docs/export.md. */
#ifndef RUSH_EXPORT_EXPORT_H
#define RUSH_EXPORT_EXPORT_H

#include "ir/print.h"
#include "standalone/interface.h"

/* A side of a branch that leads nowhere. */
typedef struct {
    rush_origin origin;
    const char *text;
} rush_untaken;

/* One saved call, by field: the arguments before it, and every field after it. A piece of state
 * that is not saved is a mark. */
typedef struct {
    rush_content *given, *wanted;
} rush_example_call;

/* A zeroed export is empty, and rush_arena_free(&export.arena) frees one. The data of the state's
 * tensors and generators, and of the examples, is borrowed. */
typedef struct {
    rush_arena arena;
    rush_interface interface;
    RUSH_LIST(rush_example_call) examples;
    RUSH_LIST(rush_untaken) untaken;
    const char **members; /* by argument and result: its name in C */
    bool *written;        /* by field: some program writes to its tensor */
} rush_export;

/* Refuses a name that cannot prefix a C API, and a program that could not run on its own. */
rush_status rush_check_export_name(const char *name, rush_error *error);
rush_status rush_check_standalone(const rush_program *program, rush_error *error);

/* Adds a variant with no ties, which the caller fills in. The program is planned, and native. */
rush_interface_variant *rush_export_add_variant(rush_export *export, const rush_program *program);

/* Checks all of it, and works out the results' types, the untaken sides and the fingerprint. */
rush_status rush_export_complete(rush_export *export, rush_error *error);

/* The files of a complete export. With `with_header` the source does not include the header, but
 * begins with it. */
void rush_export_header(const rush_export *export, rush_writer *out);
void rush_export_source(const rush_export *export, bool with_header, rush_writer *out);
void rush_export_example(const rush_export *export, rush_writer *out);

/* These two give bytes on the heap, or NULL and the cause. */
char *rush_export_weights(const rush_export *export, size_t *size, rush_error *error);
char *rush_export_saved_calls(const rush_export *export, size_t *size, rush_error *error);

/* Fails unless an instance with these weights can make every example call. It writes to the
 * examples' arguments where the function does. */
rush_status rush_export_rehearse(const rush_export *export, const void *weights, size_t size,
                                 rush_error *error);

/* A bare program: its inputs and numbers become arguments, and its generators begin at seed 0.
 * It needs no weights. If `header` is NULL, the source begins with it. */
rush_status rush_export_program(const rush_program *program, const char *name,
                                const rush_names *names, rush_writer *header, rush_writer *source,
                                rush_error *error);

#endif
