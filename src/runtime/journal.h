/* What a run has overwritten, so that an exit can put it back. */
#ifndef RUSH_RUNTIME_JOURNAL_H
#define RUSH_RUNTIME_JOURNAL_H

#include "kernels/movement.h"

/* A zeroed journal is empty. It keeps its memory from run to run. */
typedef struct {
    char *bytes;
    size_t used, capacity;
    bool complete; /* it holds every array that the run may still overwrite */
} rush_journal;

/* Each returns false if there is no memory. */
bool rush_journal_save_bytes(rush_journal *journal, void *place, size_t count);
bool rush_journal_save(rush_journal *journal, const rush_array *region);
bool rush_journal_save_scatter(rush_journal *journal, const rush_scatter_spec *spec);

/* What lay in [begin, end) has been moved, and now begins at `place`. */
void rush_journal_move(rush_journal *journal, const char *begin, const char *end, char *place);

/* Restores everything, newest first, and leaves the journal empty. */
void rush_journal_undo(rush_journal *journal);

#endif
