/* The frames of the function: how each was called, and how often its loops have turned. */
#ifndef RUSH_BINDING_RECORD_FRAMES_H
#define RUSH_BINDING_RECORD_FRAMES_H

#include "binding/record/recording.h"

typedef struct {
    bool followed;
    bool plain;          /* an instruction called it, with no C code and its hidden state between */
    bool returns_to_c;   /* `c_reads_results` as it was entered */
    int offset;          /* of its last instruction */
    uint64_t context;    /* a hash of its code, and of the instructions that have led to it */
    long long operators; /* that had run when it was entered */
    long long numpy_calls; /* likewise */
    int forks;             /* likewise */
} rush_frame_note;

/* Blank for a frame that the hook has not seen entered. */
rush_frame_note *rush_note_of_frame(rush_recording *recording, const PyFrameObject *frame);

void rush_note_entry(rush_recording *recording, PyFrameObject *frame, bool followed);

int rush_note_start(rush_recording *recording, PyFrameObject *frame); /* at the next opcode event */
void rush_note_exit(rush_recording *recording, const PyFrameObject *frame);

/* At an opcode event: whether the frames have let go of a mortal. It ends at the next commit. */
bool rush_has_let_go(rush_recording *recording, PyFrameObject *frame);
PyObject *rush_method_note_mortal(rush_recording *recording, PyObject *object);

/* Just before the instruction runs. */
void rush_expect_frame(rush_recording *recording, const rush_instruction *next);

/* A site is an instruction that a chain of calls has led to, so a helper is left to Python only
 * where it has to be. A site may also hold only for a call of one function. This gives what
 * `python_sites` has for the next instruction, borrowed; or NULL. */
PyObject *rush_listed_site(rush_recording *recording, PyFrameObject *frame,
                           const rush_instruction *next);

PyObject *rush_method_site_of(rush_recording *recording, PyObject *arguments);
PyObject *rush_method_operators_in(rush_recording *recording, PyObject *frame);
PyObject *rush_method_numpy_calls_in(rush_recording *recording, PyObject *frame);
PyObject *rush_method_frames(rush_recording *recording, PyObject *nothing);

static inline PyObject *rush_code_of(PyFrameObject *frame) { /* borrowed */
    PyCodeObject *code = PyFrame_GetCode(frame);
    Py_DECREF(code);
    return (PyObject *)code;
}

#endif
