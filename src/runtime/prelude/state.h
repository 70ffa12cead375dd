/* What the runtime and a hot function tell each other. Its includer declares the other types. */
#ifndef RUSH_RUNTIME_PRELUDE_STATE_H
#define RUSH_RUNTIME_PRELUDE_STATE_H

/* The text of a function holds no address, so it finds its constants and callees in a table. */
typedef union {
    const void *data;
    void (*function)(void);
    double real; /* one that the compiler is not to see */
    uint64_t bits;
} rush_address;

/* Room for how a matmul was last taken. It is empty while the first word is 0. */
typedef struct {
    uint64_t words[16];
} rush_product_memo;

/* How often one block has jumped, and the count of all jumps as of its last. */
typedef struct rush_tally {
    int64_t count, last;
} rush_tally;

/* Estimates of a generator's next normal values: see runtime/normals_ahead.h. */
typedef struct rush_normals_ahead {
    int used, count;
    int reach; /* the pairs to estimate next */
    rush_torch_generator *generator;
    void (*catch_up)(struct rush_normals_ahead *ahead); /* due while any are used */
    double values[128];
} rush_normals_ahead;

typedef struct rush_hot_state {
    rush_number *values;
    const rush_cell *inputs;
    rush_cell *cells;
    const rush_generator *generators;
    const _Bool *journal_is_complete;
    const rush_address *addresses;
    char *temporary, *lasting; /* memory until it returns, and for as long as values lie in it */

    /* The tensors of the join that it begins at. Then those of the join that it has ended below,
     * and the exports of each block from there down. */
    char **parameters, **exports;
    rush_tally *tallies;
    int64_t enough_jumps; /* after which it ends at the next jump backwards */

    /* Runs a step on the cells and values. False if that has failed. */
    _Bool (*take_step)(struct rush_hot_state *state, int block, int step);
    rush_normals_ahead *normals;
} rush_hot_state;

/* Begins at one of its joins. Returns the block after which it has ended, or a failure. */
typedef int rush_hot_code(rush_hot_state *state, int entry);

#endif
