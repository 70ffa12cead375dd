/* For an exported function's example program: the saved calls, and the comparison with eager. */
#ifndef RUSH_STANDALONE_REPLAY_H
#define RUSH_STANDALONE_REPLAY_H

#include "weights/safetensors.h"

/* Call 3 has the tensors "3/given/x" for an argument, "3/left/x" for one that it writes to, and
 * "3/wanted/y" for a result, and "3/state/z". A number is a tensor with no dimensions, and text is
 * a note. */
typedef struct rush_replay {
    char *bytes;
    rush_safetensors file;
} rush_replay;

/* Each of these prints what is wrong. A file that lacks an argument ends the process. */
rush_replay *rush_replay_open(const char *path);
void rush_replay_close(rush_replay *replay);

/* Gives the data and fills in `sizes`. `form` is a dtype's name, or "text". */
void *rush_replay_argument(const rush_replay *replay, int call, const char *name, const char *form,
                           int rank, int64_t *sizes);

/* `data` is NULL for a result that the call has not given. */
bool rush_replay_agrees(const rush_replay *replay, int call, const char *name, const char *form,
                        int rank, const int64_t *sizes, const void *data);

/* In a chaotic simulator the last bits grow, call by call, into any difference. So each element of
 * the state that is close to eager's becomes eager's. One that is not stays, for results to show.
 */
void rush_replay_realign(const rush_replay *replay, int call, const char *name, const char *form,
                         int rank, const int64_t *sizes, const int64_t *strides, void *data);

#endif
