/* What the library and rushc know of an instance. */
#ifndef RUSH_API_INSTANCE_H
#define RUSH_API_INSTANCE_H

#include "api/module.h"
#include "kernels/generator.h"

/* Memory that the host has given out, kept for the next run that wants as much. */
typedef struct rush_heap_buffer {
    struct rush_heap_buffer *next;
    char *data;
    size_t bytes;
    bool busy, wanted;              /* now; in the latest run */
    bool holds_result, held_result; /* of the run in hand; of the last one that succeeded */
} rush_heap_buffer;

typedef struct {
    rush_array given; /* its data is NULL until it is bound */
    rush_array used;  /* in the declared layout: the same memory, or a copy */
    bool gapless;     /* as declared */
    bool stored;      /* the graph writes to it */
} rush_bound_input;

typedef struct {
    rush_number value;
    bool is_set;
    bool is_in_layout; /* it is a size or a stride of some input, which gives it its value */
} rush_bound_number;

typedef union {
    rush_torch_generator torch;
    rush_python_generator python;
} rush_any_generator;

struct rush_instance {
    rush_host host; /* first, so that the callbacks can cast it back */
    rush_program program;
    rush_annotations annotations;
    rush_options options;
    const char *name;
    rush_arena arena;

    rush_bound_input *inputs;
    rush_bound_number *numbers;
    rush_any_generator *generators;
    rush_heap_buffer *buffers;
    RUSH_LIST(rush_array) results;
    int64_t jumps;
};

/* The place of `name`, or -1. */
int rush_place_of_name(const rush_name_list *names, const char *name);

/* Sets `shape->data`. NULL if there is no memory. */
rush_heap_buffer *rush_instance_allocate(rush_instance *instance, rush_array *shape);

/* Fills in the frame from what is bound, with a copy of each input that lies otherwise. */
rush_status rush_instance_feed(rush_instance *instance, rush_frame *frame, rush_error *error);

rush_status rush_assumption_failed(const rush_instance *instance,
                                   const rush_placed_assumption *failed, rush_error *error);

#endif
