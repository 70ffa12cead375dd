/* Every way in which a state of the driver ends. The driver says what follows each. */
#ifndef RUSH_BINDING_EXITS_H
#define RUSH_BINDING_EXITS_H

/* clang-format off */
/*    id             from     its data */
#define RUSH_EXITS(X)                                                                              \
    X(DONE)       /* run      the result; or none, with an exception that is the user's */         \
    X(UNGUARDED)  /* run      none: no variant's guards hold */                                    \
    X(OPEN_SIDE)  /* run      what a recording needs to get there */                               \
    X(FAILED)     /* run      none: a check has failed, so eager is expected to raise */           \
    X(MISGUESSED) /* run      (site, result, wrong sizes) of a host call */                        \
    X(DISTURBED)  /* run      none: a thread or a handler must act where it cannot commit */       \
    X(RECORDED)   /* record   the session that holds the new path */                               \
    X(UNFIT)      /* record   none: the variant cannot take the path, but its own are good */      \
    X(MISJOINED)  /* record   the site of the guess that was wrong */                              \
    X(NEEDS_GPU)  /* record   the GPU that is to be the program's home */                          \
    X(NEEDS_DETACHED_INPUTS) /* record   none: its results need gradients */                       \
    X(NEEDS_FEWER_SYMBOLS)   /* record   none: it has raised, perhaps because of them */           \
    X(NEEDS_PYTHON)          /* record   the instruction that is to be a call into Python */       \
    X(NEEDS_LESS_PYTHON)     /* record   none: such a call has failed where it may be avoidable */ \
    X(INTERRUPTED)           /* record   none: it has kept a thread or a handler waiting */        \
    X(UNCHANGED)  /* any      none: the programs are worth running again as they are */            \
    X(PLANNED)    /* plan     whether the path is the first of a new variant */                    \
    X(OVERDRAWN)  /* any      none: the budget cannot pay for a recording */                       \
    X(RAISES)     /* any      why Python is expected to raise */                                   \
    X(REFUSED)    /* any      (reason, origin) */
/* clang-format on */

#define AS_ENUM(id) RUSH_EXIT_##id,
typedef enum { RUSH_EXITS(AS_ENUM) } rush_exit;
#undef AS_ENUM

#endif
