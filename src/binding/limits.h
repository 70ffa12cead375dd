/* Every threshold of the binding, with its reason. */
#ifndef RUSH_BINDING_LIMITS_H
#define RUSH_BINDING_LIMITS_H

enum {
    /* Recording. Past any of these the call runs as Python. ------------------------------------ */

    /* Every call checks them, so with more a program would save little. */
    RUSH_MOST_PROBES = 200000,
    /* Of containers that C code gets. The walk recurses on the C stack. */
    RUSH_DEEPEST_NESTING = 100,
    /* Of what a recipe rebuilds, for the same reason. */
    RUSH_DEEPEST_OBJECT = 200,

    /* Of a list that an earlier segment has made. Python reads a longer one. */
    RUSH_LONGEST_GUARDED_LIST = 16,
    RUSH_LONGEST_GUARDED_INDICES = 256, /* if it holds integers, as a sampler gives them */
    /* That a place may have had before its text is opaque, and its list is left to Python. */
    RUSH_MOST_GUARDED_TEXTS = 4,
    RUSH_MOST_GUARDED_LENGTHS = 8,
    RUSH_MOST_DEAR_LENGTHS = 1, /* in place of that, where each costs a long recording */
    /* Of a call into Python that is watched for tensor work, which slows it down many times. */
    RUSH_MOST_WATCHED_EVENTS = 200000,
    /* A recording that does no work for so long is blocked, perhaps by a thread that it paused. */
    RUSH_BLOCKED_MILLISECONDS = 500,

    /* In one index or mask of a write. Undo saves the whole tensor for a longer one. */
    RUSH_MOST_SAVED_INDICES = 1 << 20,

    /* Joins and loops. ------------------------------------------------------------------------- */

    /* A few paths are cheap, and fuse better than joined ones. */
    RUSH_MOST_UNJOINED_TESTS = 3,
    /* A loop that has not closed by then is better unrolled. */
    RUSH_MOST_UNLIKE_TURNS = 16,
    /* In a call that is worth a commit point, if that keeps its caller's paths few. */
    RUSH_FEWEST_OPERATORS_APART = 40,
    /* Without news: enough to meet the likely sides of a loop's branches, or a list's growth. */
    RUSH_TURNS_BEFORE_STOPPING = 24,
    RUSH_STRAIGHT_TURNS_BEFORE_STOPPING = 6,
    /* What another recording costs at the least, with its compiler, and what costs as much as an
       operator. */
    RUSH_OPERATORS_PER_RECORDING = 1000,
    RUSH_OPERATORS_PER_NUMPY_CALL = 3,
    RUSH_INSTRUCTIONS_PER_OPERATOR = 50,
    RUSH_ELEMENTS_PER_OPERATOR = 50000,
    /* Of a loop that only Python's state ends. It may be waiting for a flag, so it is rolled. */
    RUSH_MOST_PLAIN_TURNS = 2000,
    RUSH_FEWEST_ROLLED_TURNS = 16, /* of such a loop with much work in it */
    /* A loop's first turns often differ from the rest. */
    RUSH_USUAL_JOIN_COPIES = 8,
    RUSH_TURNS_PER_COMMIT = 8,        /* of a loop that a growing list keeps from closing */
    RUSH_MOST_TWINS = 16,             /* of a join, which differ from it only in dead variables */
    RUSH_COPIES_BEFORE_DEFERRING = 5, /* the NumPy code that they are in: see _driver/_tiers.py */
    /* Of the state keys in all of a variant's joins, which keep them for as long as it lives. */
    RUSH_MOST_JOIN_BYTES = 64 << 20,
    /* Of an unrolled loop. A join at which a run can be interrupted takes several times the memory.
     */
    RUSH_JOINS_PER_POLL = 16,
    /* Each test walks them all, so a loop over many would take quadratic time to record. */
    RUSH_MOST_LIVE_OBJECTS = 2500,
    /* That walk recurses on the C stack. */
    RUSH_DEEPEST_HOLDER = 100,
    /* For the guess behind an expression. Shared operands are visited again, so the cost is
       exponential. */
    RUSH_DEEPEST_SEARCH = 12,

    /* Native runs. ----------------------------------------------------------------------------- */

    /* In jumps, or nodes. A recording repeats fewer, rather than have the live tensors copied. */
    RUSH_SHORTEST_SKIP = 16,
    RUSH_FEWEST_SKIPPED_NODES = 400,
    /* In nominal nanoseconds. A longer run commits at a loop, so that an exit undoes no more. */
    RUSH_MOST_UNCOMMITTED_COST = 2000000000,
    /* In bytes. A checkpoint keeps the copy of so large an input in a file. */
    RUSH_SMALLEST_FILED = 256 << 10,
    /* In segments whose numbers are noted for a recording. Each takes a dict. */
    RUSH_LONGEST_ROUTE = 100000,
    /* So many replaced objects are compared with the others one by one, which takes no table. */
    RUSH_FEW_MOVED = 8,
    /* How often a dictionary may change, as modes and imports do, before it is given up on. */
    RUSH_MOST_SURPRISES = 3,

    /* Variants and the budget: see binding/run/budget.h. --------------------------------------- */

    /* Trying so many in turn is as quick as an index. */
    RUSH_FEW_VARIANTS = 4,
    /* If an index leaves more, it is of little use. */
    RUSH_MOST_CANDIDATES = 64,
    /* Any call of the Python function costs as much as checking so many. */
    RUSH_FREE_PROBES = 64,
    RUSH_PROBE_PRICE = 8,
    RUSH_PROBES_PER_CALL = 50, /* as of the one that shows an array as a tensor */
    /* A settled job may lose a tenth, and prices may be out by a few times. */
    RUSH_PYTHON_WORK_PER_SAVING = 64,
    /* A function that stops settling late should not go on recording for long. */
    RUSH_MOST_SAVINGS = 2000000000,

    /* What a frame takes longer to start while functions are regions, and how much of that they may
       lose in all before they stop being regions. */
    RUSH_FRAME_PRICE = 60,
    RUSH_MOST_FRAME_LOSSES = 10000000,
    /* Of Python's calls, beyond which functions are no regions. */
    RUSH_DEEPEST_EVALUATION = 200,

    /* The pool of results. --------------------------------------------------------------------- */

    /* In bytes. glibc keeps smaller blocks itself. */
    RUSH_SMALLEST_POOLED = 128 << 10,
    /* Buffers, which are searched in turn for each large result. */
    RUSH_MOST_POOLED = 32,

    /* Samples of frozen weights, which every call compares. ------------------------------------ */

    /* In bytes. A page is cheap enough to compare whole. */
    RUSH_LARGEST_WHOLE_SAMPLE = 4096,
    /* Cache lines of a larger one. With 31 steps, they fall in different columns of a matrix. */
    RUSH_SAMPLED_LINES = 32,
};

#endif
