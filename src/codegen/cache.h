/* Compiled kernels on disk. Each is a hard link, named by the kernel's content, to the library that
 * holds it. A library ends in a checksum, and gets its names only when it is complete. */
#ifndef RUSH_CODEGEN_CACHE_H
#define RUSH_CODEGEN_CACHE_H

#include "support/files.h"
#include "support/table.h"

/* RUSHLIGHT_CACHE_DIR, or rushlight in the user's cache folder. */
rush_path rush_cache_folder(void);

/* Makes the folder if need be. False if it cannot be trusted, because others may write to it. */
bool rush_cache_open(const char *folder);

/* The loaded library that holds kernel `name`, or NULL if there is none or it is damaged. `loaded`
 * remembers the libraries, so that one with many names is checked once. */
void *rush_cache_load(const char *folder, const char *name, rush_arena *arena, rush_table *loaded);

/* The bytes of that library on the heap, or NULL likewise. */
char *rush_cache_read(const char *folder, const char *name);

/* Makes a private folder in `parent` to build libraries in. */
bool rush_cache_workshop(const char *parent, rush_path *workshop);
void rush_cache_remove_workshop(const char *workshop);

/* Adds the checksum to a new library, before rush_cache_add. */
bool rush_cache_seal(const char *library);
void rush_cache_add(const char *folder, const char *name, const char *library);

/* Deletes the least recently used kernels until they take no more than `bytes`, and the workshops
 * that killed processes have left. */
void rush_cache_trim(const char *folder, int64_t bytes);

#endif
