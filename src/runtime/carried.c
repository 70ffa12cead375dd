#include "runtime/carried.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

enum { PIECE_HEADER = 64 };

typedef struct rush_piece {
    struct rush_piece *next;
    size_t bytes;
    bool held;
} rush_piece;

static char *piece_data(rush_piece *piece) { return (char *)piece + PIECE_HEADER; }

static rush_piece *unlink_piece(rush_piece **link) {
    rush_piece *piece = *link;
    *link = piece->next;
    return piece;
}

static void link_piece(rush_piece **list, rush_piece *piece) {
    piece->next = *list;
    *list = piece;
}

/* A spare piece that is too small makes way, so the pool never has more than were once in use. */
static rush_piece *new_piece(rush_carried *pool, size_t bytes) {
    if (pool->spare) free(unlink_piece(&pool->spare));
    bytes = (bytes + PIECE_HEADER - 1) / PIECE_HEADER * PIECE_HEADER;
    rush_piece *piece = aligned_alloc(PIECE_HEADER, PIECE_HEADER + bytes);
    if (!piece) return NULL;
    *piece = (rush_piece){.bytes = bytes};
    return piece;
}

char *rush_carried_take(rush_carried *pool, size_t bytes) {
    rush_piece **best = NULL;
    for (rush_piece **link = &pool->spare; *link; link = &(*link)->next) {
        if ((*link)->bytes < bytes || (best && (*link)->bytes >= (*best)->bytes)) continue;
        best = link;
        if ((*link)->bytes - bytes < PIECE_HEADER) break;
    }
    rush_piece *piece = best ? unlink_piece(best) : new_piece(pool, bytes);
    if (!piece) return NULL;
    link_piece(&pool->taken, piece);
    return piece_data(piece);
}

void rush_carried_hold(rush_carried *pool, const char *data) {
    rush_piece *piece = pool->taken;
    while (piece && (uintptr_t)data - (uintptr_t)piece_data(piece) > piece->bytes)
        piece = piece->next;
    if (piece) piece->held = true;
}

void rush_carried_sweep(rush_carried *pool) {
    for (rush_piece **link = &pool->taken; *link;) {
        if ((*link)->held) {
            (*link)->held = false;
            link = &(*link)->next;
        } else {
            link_piece(&pool->spare, unlink_piece(link));
        }
    }
}

void rush_carried_trim(rush_carried *pool) {
    while (pool->spare) free(unlink_piece(&pool->spare));
}
