/* The probes that guard what the function reaches. */
#ifndef RUSH_BINDING_RECORD_REACH_H
#define RUSH_BINDING_RECORD_REACH_H

#include "binding/record/recording.h"

/* Takes up the variant's probes, which hold now. */
int rush_resume_guards(rush_recording *recording, PyObject *const *arguments);

rush_reached *rush_reached_of(const rush_recording *recording, const PyObject *object);

/* Guards what a place holds, which is `value` (a new reference, or NULL). Numbers there may become
 * symbolic if the caller will put their stand-ins in place. Returns the slot. */
int rush_probe_place(rush_recording *recording, rush_place_kind kind, int owner, PyObject *key,
                     PyObject *value, bool replaceable);
/* Takes the constant numbers that the call has changed as having varied, so that a new variant has
 * symbols for them. Returns the source of one, or 0 if there is none. */
uint64_t rush_foresee_changes(rush_recording *recording);

/* Names a place in every recording, given its owner's name or 0. */
uint64_t rush_source_of(uint64_t owner, rush_place_kind kind, PyObject *key);

/* Whether recordings have seen different numbers at that source. Until then one is a constant. */
bool rush_has_varied(rush_recording *recording, uint64_t source, PyObject *number);

bool rush_has_probe(const rush_recording *recording, rush_place_kind kind, int owner,
                    PyObject *key);
/* Borrowed: what a guard has found at a place that was written later, or NULL. */
PyObject *rush_value_read_before(const rush_recording *recording, const rush_write_note *write);

int rush_probe_size(rush_recording *recording, int container, Py_ssize_t size);

/* For an object that is known to be older than the call, and that nothing can replace. */
rush_reached *rush_reach_constant(rush_recording *recording, PyObject *object);
/* For one that a later call will use as it is, even if the place where it was first met has
 * changed. */
int rush_hold_object(rush_recording *recording, PyObject *object);
/* Makes `object` another name for what a slot holds. */
void rush_alias_reached(rush_recording *recording, PyObject *object, int slot);
int rush_pin_identity(rush_recording *recording, const rush_reached *reached);
int rush_pin_standin(rush_recording *recording, PyObject *standin);
int rush_pin_slot(rush_recording *recording, int slot);

/* Ends the capture if a special method is C code that would run unseen. */
int rush_guard_class(rush_recording *recording, PyTypeObject *type);

/* From now on a number at that source is a symbol, and a text is opaque. */
int rush_expect_to_vary(rush_recording *recording, uint64_t source);

/* Notes the value. Whether the source has had more than so many, or is expected to vary. */
bool rush_has_taken_more(rush_recording *recording, uint64_t source, PyObject *value, int most);

/* Borrowed: the name of a special method that is C code which nothing accounts for, or None. */
PyObject *rush_unseen_method(rush_recording *recording, PyTypeObject *type);

#endif
