/* Where a join gives way to a commit point. After that, dead variables and the items of lists are
 * Python's, and no part of the state. */
#include "binding/limits.h"
#include "binding/merge/joins.h"

int rush_commit_instead(const rush_state_key *state_key) {
    const rush_recording *recording = state_key->recording;
    const uint64_t site = rush_hash(rush_site_of(state_key->frames.items[0]), 1);
    if (recording->joining->stages || rush_is_forbidden(recording, site)) return 0;
    Py_XDECREF(PyObject_CallMethod(recording->committer, "instead_of_join", "K", site));
    return -1;
}

int rush_vet_twins(rush_state_key *state_key, int twins) {
    const rush_joining *joining = state_key->recording->joining;
    if (!rush_key_borrow(state_key, PyObject_CallMethod(joining->joiner, "note_twins", "iL", twins,
                                                        (long long)joining->branches)))
        return -1;
    if (twins < RUSH_MOST_TWINS) return 0;
    return rush_commit_instead(state_key)
               ? -1
               : rush_obstruct(state_key, "its dead variables differ from path to path");
}

int rush_vet_growth(rush_state_key *state_key) {
    const rush_joining *joining = state_key->recording->joining;
    if (!joining->has_real_list) return 0;
    int copies = 0;
    RUSH_EACH (join, state_key->recording->variant->joins)
        copies += (*join)->position == state_key->position;
    if (copies < RUSH_TURNS_PER_COMMIT) return 0;
    if (joining->branches) return rush_commit_instead(state_key);
    PyObject *unrolls =
        rush_key_borrow(state_key, PyObject_CallMethod(joining->roller, "can_unroll", "i", copies));
    return !unrolls ? -1 : unrolls == Py_True ? 0 : rush_commit_instead(state_key);
}
