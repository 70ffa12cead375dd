/* Which values lie in memory. A value is computed inside its reader when that repeats no work. */
#include "schedule/schedule.h"

/* Compile time grows faster than a kernel's length, so a longer formula is cut. */
enum { LONGEST_FORMULA = 80, HEAVIEST_REPEATED = 6 };
enum { LARGE_KERNEL = 1 << 12 }; /* elements */

/* Where a value is read from: a number that stands for one formula and one position in it. */
enum { UNREAD = 0, MANY_SITES = -1 };

typedef struct {
    int site;
    int formula; /* the index of the resident whose formula holds the site */
    int length;  /* of its own formula */
    int copies;  /* how often that formula spells it out, inside short reductions */
    int readers;
    bool thin, broadcast, in_large_kernel;
    int weight; /* operations to compute it from scratch, if those are few and cheap */
    int depth;  /* the longest chain of nodes above it, since free copies could go on for ever */
} reading;

typedef struct {
    rush_schedule *schedule;
    reading *readings;
    int site_count;
} chooser;

bool rush_is_fusible(const rush_node *node) {
    switch (node->op) {
    case RUSH_OP_FILL:
    case RUSH_OP_IOTA:
    case RUSH_OP_GATHER:
    case RUSH_OP_UPDATE:
    case RUSH_OP_CONCAT:
    case RUSH_OP_CHECK: return true;
    case RUSH_OP_COPY: return !node->attr_count && rush_class_of(node->dtype) != RUSH_CLASS_OPAQUE;
    default:
        return rush_op_is(node->op, RUSH_POINTWISE | RUSH_REDUCES) &&
               rush_class_of(node->dtype) != RUSH_CLASS_OPAQUE;
    }
}

int rush_spelled_terms(const rush_node *node) {
    if (!rush_op_is(node->op, RUSH_REDUCES)) return 0;
    const rush_dims *sizes = &node->inputs[0]->sizes;
    int64_t terms = 1;
    for (int d = 0; d < sizes->rank && terms <= RUSH_MOST_SPELLED_TERMS; d++) {
        if (!(node->attrs[0] >> d & 1)) continue;
        if (!rush_is_constant(sizes->at[d])) return 0;
        terms *= RUSH_MIN(sizes->at[d]->value.i, RUSH_MOST_SPELLED_TERMS + 1);
    }
    return terms > 1 && terms <= RUSH_MOST_SPELLED_TERMS ? (int)terms : 0;
}

static bool can_be_inlined(const rush_node *node) {
    return rush_is_fusible(node) &&
           (!rush_op_is(node->op, RUSH_REDUCES) || rush_spelled_terms(node)) &&
           node->op != RUSH_OP_UPDATE && node->op != RUSH_OP_CONCAT && node->op != RUSH_OP_CHECK;
}

static int weight_of(const chooser *choice, rush_node *node) {
    const int heavy = HEAVIEST_REPEATED + 1;
    if (choice->readings[node->index].depth > LONGEST_FORMULA) return heavy;
    if (node->op == RUSH_OP_VIEW) return choice->readings[node->inputs[0]->index].weight;
    if (!can_be_inlined(node) || node->op == RUSH_OP_GATHER ||
        rush_op_is(node->op, RUSH_COSTLY | RUSH_REDUCES))
        return heavy;
    if (node->op == RUSH_OP_CAST && node->dtype == RUSH_I64 &&
        rush_is_floating(node->inputs[0]->dtype))
        return heavy;
    if (node->op == RUSH_OP_COPY && !can_be_inlined(rush_memory_of(node->inputs[0]))) {
        /* Reading through a copy is free, unless the copy is there to change the layout. */
        const rush_node *source = node->inputs[0];
        return rush_strides_agree(&node->sizes, &node->strides, &source->strides) ? 1 : heavy;
    }
    int weight = node->op != RUSH_OP_COPY && node->op != RUSH_OP_FILL;
    for (int k = 0; k < node->input_count; k++)
        weight += choice->readings[node->inputs[k]->index].weight;
    return RUSH_MIN(weight, heavy);
}

/* One cheap step from a value that lies in memory anyway, such as x - max(x), or from
 * broadcasts alone, costs less to repeat than to store. */
static bool is_thin(const chooser *choice, const rush_node *node) {
    if (!rush_op_is(node->op, RUSH_POINTWISE) || rush_op_is(node->op, RUSH_COSTLY) ||
        node->op == RUSH_OP_COPY)
        return false;
    double count = rush_typical_count(&node->sizes);
    int streams = 0;
    for (int k = 0; k < node->input_count; k++) {
        rush_node *input = rush_memory_of(node->inputs[k]);
        const reading *read = &choice->readings[input->index];
        if (rush_typical_count(&input->sizes) < count) continue;
        bool widens = rush_dtype_size(input->dtype) < rush_dtype_size(node->dtype);
        bool resident = !can_be_inlined(input) || input->op == RUSH_OP_COPY ||
                        (read->readers > 1 && !read->thin);
        if (rush_dtype_size(input->dtype) > rush_dtype_size(node->dtype) || !(resident || widens) ||
            !rush_strides_agree(&node->sizes, &node->strides, &node->inputs[k]->strides))
            return false;
        streams++;
    }
    return streams <= 1;
}

static rush_placement *demand(chooser *choice, rush_node *node) {
    rush_placement *placement = rush_placement_of(choice->schedule, rush_memory_of(node));
    placement->demanded = true;
    return placement;
}

static void read_at(chooser *choice, const rush_node *node, int site, int formula) {
    reading *read = &choice->readings[node->index];
    read->site = read->site == UNREAD || read->site == site ? site : MANY_SITES;
    read->formula = formula;
}

/* A single element is computed outside the loops, so repeating it is free. */
static bool repeats_base(const rush_node *view) {
    double base = rush_typical_count(&view->inputs[0]->sizes);
    return base != 1 && rush_typical_count(&view->sizes) > base;
}

static void pass_on(chooser *choice, rush_node *node, int site, int formula) {
    bool mapped = node->op == RUSH_OP_VIEW || node->op == RUSH_OP_GATHER;
    bool own = formula == node->index;
    int copies =
        (own ? 1 : choice->readings[node->index].copies) * RUSH_MAX(rush_spelled_terms(node), 1);
    if (rush_spelled_terms(node)) site = ++choice->site_count;
    for (int k = 0; k < node->input_count; k++) {
        rush_node *input = node->inputs[k];
        choice->readings[input->index].copies =
            RUSH_MAX(choice->readings[input->index].copies, copies);
        choice->readings[input->index].in_large_kernel |=
            own ? rush_typical_count(&node->sizes) >= LARGE_KERNEL
                : choice->readings[node->index].in_large_kernel;
        choice->readings[input->index].broadcast |= k == 0 && mapped && repeats_base(node);
        if (k == 0 && node->op == RUSH_OP_UPDATE)
            demand(choice, input);
        else if (k == 0 && mapped)
            read_at(choice, input,
                    site == MANY_SITES || repeats_base(node) ? MANY_SITES : ++choice->site_count,
                    formula);
        else
            read_at(choice, input, node->op == RUSH_OP_CONCAT ? ++choice->site_count : site,
                    formula);
    }
}

/* A coefficient that is worked out in 64 bits would halve the lanes of the large kernel it is in.
 */
static bool would_widen(const rush_node *node, const reading *read) {
    return read->in_large_kernel && node->op == RUSH_OP_CAST && node->dtype == RUSH_F32 &&
           node->inputs[0]->dtype == RUSH_F64 && rush_typical_count(&node->sizes) == 1;
}

static void choose(chooser *choice, rush_node *node) {
    rush_placement *placement = rush_placement_of(choice->schedule, node);
    const reading *read = &choice->readings[node->index];
    bool needed = read->site != UNREAD || placement->demanded || rush_op_always_runs(node->op);
    if (!needed) return;
    if (node->op == RUSH_OP_VIEW) {
        pass_on(choice, node, read->site, read->formula);
    } else if (!rush_is_fusible(node) || !choice->schedule->vector_bytes) {
        placement->in_memory = node->op != RUSH_OP_FLATTEN;
        bool claims = node->op == RUSH_OP_STORE || node->op == RUSH_OP_HOST;
        for (int k = 0; k < node->input_count; k++)
            demand(choice, node->inputs[k])->claimed |= claims;
    } else {
        bool light = read->weight <= HEAVIEST_REPEATED ||
                     (read->thin && read->site == MANY_SITES && !read->broadcast);
        placement->in_memory =
            placement->demanded || !can_be_inlined(node) || would_widen(node, read) ||
            (!light && (read->site == MANY_SITES || (choice->readings[read->formula].length +=
                                                     read->copies) > LONGEST_FORMULA));
        if (placement->in_memory)
            pass_on(choice, node, ++choice->site_count, node->index);
        else
            pass_on(choice, node, read->site, read->formula);
    }
}

void rush_choose_residents(rush_schedule *schedule) {
    rush_node **nodes = schedule->body->block->nodes.items;
    int count = schedule->body->block->nodes.count;
    rush_arena arena = {0};
    chooser choice = {schedule, RUSH_NEW(&arena, reading, count), 0};
    schedule->placements = RUSH_NEW(schedule->scratch, rush_placement, count);
    for (int i = 0; i < count; i++)
        for (int k = 0; k < nodes[i]->input_count; k++)
            choice.readings[nodes[i]->inputs[k]->index].readers++;
    for (int i = 0; i < count; i++) {
        for (int k = 0; k < nodes[i]->input_count; k++) {
            const reading *input = &choice.readings[nodes[i]->inputs[k]->index];
            if (input->weight <= HEAVIEST_REPEATED)
                choice.readings[i].depth = RUSH_MAX(choice.readings[i].depth, input->depth + 1);
        }
        choice.readings[i].weight = weight_of(&choice, nodes[i]);
        choice.readings[i].thin = is_thin(&choice, nodes[i]);
        schedule->placements[i] = (rush_placement){
            .first = -1, .ready = -1, .first_read = -1, .last_read = -1, .wanted_in = -1};
    }
    RUSH_EACH (node, schedule->body->exports) {
        rush_placement *placement = demand(&choice, *node);
        placement->exported = placement->claimed = true;
    }
    for (int i = count - 1; i >= 0; i--) choose(&choice, nodes[i]);
    rush_arena_free(&arena);
}
