/* What a run has overwritten, so that an exit can put it back. */
#ifndef RUSH_RUNTIME_JOURNAL_H
#define RUSH_RUNTIME_JOURNAL_H

#include "kernels/movement.h"
#include "support/memory.h"

typedef struct {
    const char *begin, *end;
    char *place;
} rush_journal_shift;

/* A zeroed journal is empty. One that is not belongs to the thread that wrote it. */
typedef struct {
    struct rush_journal_page *first, *newest; /* the first is small, and stays from run to run */
    size_t used, in_memory;
    int file, filed_pages; /* the file is open while it has any */
    bool complete;         /* it holds every array that the run may still overwrite */
    bool is_frugal;        /* it comes on top of all that eager takes, and speed matters little */
    RUSH_LIST(rush_journal_shift) shifts;
    rush_arena arena;
} rush_journal;

/* Opens a temporary file, or gives -1. While this is NULL, journals of any size stay in memory. */
extern int (*rush_journal_file_opener)(void);

/* Each returns false if there is no memory. */
bool rush_journal_save_bytes(rush_journal *journal, void *place, size_t count);
bool rush_journal_save(rush_journal *journal, const rush_array *region);
bool rush_journal_save_scatter(rush_journal *journal, const rush_scatter_spec *spec);

/* Just before an undo: what lay in [begin, end) has been moved, and now begins at `place`. */
void rush_journal_move(rush_journal *journal, const char *begin, const char *end, char *place);

/* Each leaves the journal empty. The first restores everything, newest first. */
void rush_journal_undo(rush_journal *journal);
void rush_journal_forget(rush_journal *journal);
void rush_journal_free(rush_journal *journal);

#endif
