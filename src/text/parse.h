/* Reads the text form that docs/graph-format.md describes, and audits each line as it is read. */
#ifndef RUSH_TEXT_PARSE_H
#define RUSH_TEXT_PARSE_H

#include "ir/audit.h"
#include "ir/print.h"

enum {
    RUSH_LONGEST_TEXT = 256 << 20,
    RUSH_LONGEST_NAME = 4096,
    RUSH_DEEPEST_NESTING = 200,
    RUSH_MOST_NODES = 1 << 20,
    RUSH_MOST_BLOCKS = 1 << 17,
    RUSH_MOST_SUCCESSORS = 1 << 12,
    RUSH_MOST_OPERANDS = 1 << 14,
    RUSH_MOST_DECLARATIONS = 1 << 16,
    RUSH_MOST_EXPRESSIONS = 1 << 22,
};

/* An assumption of the audit, and where the text makes it. */
typedef struct {
    rush_assumption assumption;
    rush_block *block;
    const char *subject; /* such as "view" */
    int line, column;
} rush_placed_assumption;

/* What the text says besides the graph. It lives as long as the graph does. */
typedef struct {
    rush_names names;
    RUSH_LIST(rush_placed_assumption) assumptions; /* an input's have the root as their block */
} rush_annotations;

typedef struct {
    const char *name;      /* for messages */
    const char *text;      /* text[size] is a NUL */
    size_t size;           /* at most RUSH_LONGEST_TEXT */
    int64_t most_elements; /* of any value; 0 for RUSH_MOST_ELEMENTS */
    bool locates;          /* a node without a source line gets its line in this text */
} rush_text_source;

/* Fills an empty graph. After a failure it can only be cleared, and the message begins with the
 * name, the line and the column. */
rush_status rush_parse_graph(const rush_text_source *source, rush_graph *graph,
                             rush_annotations *annotations, rush_error *error);

/* Adds a REQUIRE for each assumption of a block, ahead of all that relies on it; the assumption's
 * `block` is then the one with that node. The caller tests the inputs' own. For graphs without host
 * calls. */
void rush_require_assumptions(rush_graph *graph, rush_annotations *annotations);

#endif
