/* Memory for the compiler's own bookkeeping: an arena, and arrays that grow inside one.
 * Tensor data never comes from here.
 *
 * Callers never see an allocation fail. Work that can be thrown away whole runs under
 * rush_try_allocating. Other work lives on a reserve once memory has run out, and asks
 * rush_hold_reserve between its steps whether it may go on. */
#ifndef RUSH_SUPPORT_MEMORY_H
#define RUSH_SUPPORT_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RUSH_COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define RUSH_MIN(a, b) ((a) < (b) ? (a) : (b))
#define RUSH_MAX(a, b) ((a) > (b) ? (a) : (b))

static inline int64_t rush_divide_up(int64_t count, int64_t unit) {
    return (count + unit - 1) / unit;
}

static inline int64_t rush_round_up(int64_t count, int64_t unit) {
    return rush_divide_up(count, unit) * unit;
}

/* Zeroed heap memory, released by free(). */
void *rush_allocate(size_t bytes);

/* Sets address space aside for when memory runs out. False if too little is left for that. */
bool rush_hold_reserve(void);

/* Runs `work`. If memory runs out, leaves it by longjmp, calls `abandon` and returns false.
 * `abandon` must free each older arena that `work` may have added to; its own are freed here. */
bool rush_try_allocating(void (*work)(void *), void (*abandon)(void *), void *context);

/* A zeroed arena is empty and ready for use. */
typedef struct {
    struct rush_chunk *last;
    char *next, *end;
} rush_arena;

void *rush_arena_take(rush_arena *arena, size_t bytes); /* zeroed */
void *rush_arena_copy(rush_arena *arena, const void *source, size_t bytes);
char *rush_arena_text(rush_arena *arena, const char *text);
bool rush_arena_holds(const rush_arena *arena, const void *memory);

/* Frees what has been taken ahead of the rest, if it is so large as to have a chunk to itself. */
void rush_arena_give(rush_arena *arena, const void *memory, size_t bytes);
void rush_arena_free(rush_arena *arena);

#define RUSH_NEW(arena, type, count)                                                               \
    ((type *)rush_arena_take(arena, sizeof(type) * (size_t)(count)))

/* A zeroed list is empty. Pushing may move the items. */
#define RUSH_LIST(type)                                                                            \
    struct {                                                                                       \
        type *items;                                                                               \
        int count, capacity;                                                                       \
    }

void *rush_list_grow(rush_arena *arena, void *items, int *capacity, size_t item_size);

#define RUSH_PUSH(arena, list, ...)                                                                \
    do {                                                                                           \
        if ((list).count == (list).capacity)                                                       \
            (list).items = rush_list_grow(arena, (list).items, &(list).capacity,                   \
                                          sizeof(__typeof__(*(list).items)));                      \
        (list).items[(list).count] = __VA_ARGS__;                                                  \
        (list).count++;                                                                            \
    } while (0)

/* The same for a long list whose items nothing points to, so that it need not leave copies behind.
 */
#define RUSH_PUSH_FREEING(arena, list, ...)                                                        \
    do {                                                                                           \
        const void *old_ = (const void *)(list).items;                                             \
        const size_t bytes_ = sizeof(__typeof__(*(list).items)) * (size_t)(list).count;            \
        RUSH_PUSH(arena, list, __VA_ARGS__);                                                       \
        if ((const void *)(list).items != old_) rush_arena_give(arena, old_, bytes_);              \
    } while (0)

/* Gives an empty list room for `room` items. Growing would leave up to three times that unused. */
#define RUSH_RESERVE(arena, list, room)                                                            \
    ((list).capacity = (room),                                                                     \
     (list).items = RUSH_NEW(arena, __typeof__(*(list).items), (list).capacity))

/* A long list that is to last grows in a passing arena, and then moves into its own. */
#define RUSH_MOVE_LIST(arena, list)                                                                \
    ((list).capacity = (list).count,                                                               \
     (list).items =                                                                                \
         rush_arena_copy(arena, (list).items, sizeof *(list).items * (size_t)(list).count))

/* `item` points at each element in turn. The body must not push to the list. */
#define RUSH_EACH(item, list)                                                                      \
    for (__typeof__(&*(list).items) item = (list).items;                                           \
         item && item < (list).items + (list).count; item++)

#endif
