/* What the commands of rushc share. */
#ifndef RUSHC_H
#define RUSHC_H

#include "api/module.h"

typedef RUSH_LIST(const char *) word_list;

typedef struct {
    const char *graph, *output, *target, *name, *header, *pass;
    word_list inputs, settings;
    rush_options options;
    uint64_t seed;
    int64_t calls; /* 0 leaves the count to the command */
    int threads;
    rush_arena arena;
} request;

/* Each writes what it has to say to `out`, which is printed only if it succeeds. */
typedef rush_status command(const request *asked, rush_module *module, rush_writer *out,
                            rush_error *error);

command opt_command, emit_command, run_command, bench_command;

/* Whether `text` is all of a decimal integer. */
bool read_integer(const char *text, int64_t *value);

/* Leaves either the old file or the whole new one. */
rush_status replace_file(const char *path, const void *bytes, size_t size, rush_error *error);

#endif
