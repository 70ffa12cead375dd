#include "codegen/cache.h"

#include <assert.h>
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static const char WORKSHOP[] = "rushlight-XXXXXX";

enum { ABANDONED_AFTER = 6 * 60 * 60 }; /* seconds; no compiler runs this long */

rush_path rush_cache_folder(void) {
    static const char *const places[][2] = {{"RUSHLIGHT_CACHE_DIR", ""},
                                            {"XDG_CACHE_HOME", "/rushlight"},
                                            {"HOME", "/.cache/rushlight"}};
    for (int k = 0; k < RUSH_COUNT_OF(places); k++) {
        const char *root = getenv(places[k][0]);
        /* Neither the compiler nor dlopen may take a relative path for anything else. */
        if (root && *root)
            return rush_path_of("%s%s%s", *root == '/' ? "" : "./", root, places[k][1]);
    }
    return (rush_path){""};
}

static int descriptor_of(DIR *listing) {
    int descriptor = dirfd(listing);
    assert(descriptor >= 0);
    return descriptor;
}

static bool is_private(const struct stat *about) {
    return about->st_uid == geteuid() && !(about->st_mode & (S_IWGRP | S_IWOTH));
}

bool rush_cache_open(const char *folder) {
    rush_path partial = rush_path_of("%s/", folder);
    for (char *slash = partial.text; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(partial.text, S_IRWXU);
        *slash = '/';
    }
    struct stat about;
    return stat(folder, &about) == 0 && S_ISDIR(about.st_mode) && is_private(&about);
}

static char *read_intact(const char *library) {
    size_t size = 0;
    char *bytes = rush_read_file(library, &size);
    uint64_t checksum = 0;
    bool intact = bytes && size > sizeof checksum;
    if (intact) {
        size -= sizeof checksum;
        memcpy(&checksum, bytes + size, sizeof checksum);
        intact = checksum == rush_hash_bytes(0, bytes, size);
    }
    if (intact) return bytes;
    free(bytes);
    return NULL;
}

static bool is_trusted(const char *library, struct stat *about) {
    return !lstat(library, about) && S_ISREG(about->st_mode) && is_private(about);
}

char *rush_cache_read(const char *folder, const char *name) {
    rush_path path = rush_path_of("%s/%s.so", folder, name);
    struct stat about;
    char *bytes = is_trusted(path.text, &about) ? read_intact(path.text) : NULL;
    if (bytes) utimensat(AT_FDCWD, path.text, NULL, 0);
    return bytes;
}

void *rush_cache_load(const char *folder, const char *name, rush_arena *arena, rush_table *loaded) {
    rush_path path = rush_path_of("%s/%s.so", folder, name);
    struct stat about;
    if (!is_trusted(path.text, &about)) return NULL;
    void *library = rush_table_find(loaded, about.st_ino, NULL, NULL);
    char *bytes = library ? NULL : rush_cache_read(folder, name);
    if (!bytes) return library;
    free(bytes);
    library = dlopen(path.text, RTLD_NOW | RTLD_LOCAL);
    if (library) rush_table_add(arena, loaded, about.st_ino, library);
    return library;
}

bool rush_cache_workshop(const char *parent, rush_path *workshop) {
    *workshop = rush_path_of("%s/%s", parent, WORKSHOP);
    return *parent && mkdtemp(workshop->text);
}

void rush_cache_remove_workshop(const char *workshop) {
    DIR *listing = opendir(workshop);
    if (!listing) return;
    /* Each file there is named by the number of its compiler run. */
    for (const struct dirent *item; (item = readdir(listing));) {
        const char *ending = item->d_name + strspn(item->d_name, "0123456789");
        if (ending != item->d_name && *ending == '.')
            unlinkat(descriptor_of(listing), item->d_name, 0);
    }
    closedir(listing);
    rmdir(workshop);
}

bool rush_cache_seal(const char *library) {
    size_t size = 0;
    char *bytes = rush_read_file(library, &size);
    uint64_t checksum = rush_hash_bytes(0, bytes, size);
    free(bytes);
    return size && chmod(library, S_IRWXU) == 0 &&
           rush_write_file(library, "abe", &checksum, sizeof checksum);
}

void rush_cache_add(const char *folder, const char *name, const char *library) {
    rush_path staged = rush_path_of("%s.link", library);
    if (link(library, staged.text)) return;
    (void)rename(staged.text, rush_path_of("%s/%s.so", folder, name).text);
    unlink(staged.text);
}

typedef struct {
    const char *name;
    time_t used;
    int64_t bytes;
} entry;

static int newest_first(const void *a, const void *b) {
    time_t first = ((const entry *)a)->used;
    time_t second = ((const entry *)b)->used;
    return (first < second) - (first > second);
}

/* The folder is the user's choice, so it may hold files that are not ours. */
static bool is_kernel(const char *name) {
    int length = 0;
    (void)sscanf(name, "rush_%*32[0-9a-f].so%n", &length);
    return length == (int)strlen("rush_.so") + 32 && !name[length];
}

static bool is_abandoned_workshop(const char *name, const struct stat *about) {
    return S_ISDIR(about->st_mode) && strlen(name) == strlen(WORKSHOP) &&
           strncmp(name, WORKSHOP, strcspn(WORKSHOP, "X")) == 0 &&
           time(NULL) - about->st_mtime > ABANDONED_AFTER;
}

void rush_cache_trim(const char *folder, int64_t bytes) {
    DIR *listing = opendir(folder);
    if (!listing) return;
    rush_arena arena = {0};
    RUSH_LIST(entry) entries = {0};
    for (const struct dirent *item; (item = readdir(listing));) {
        struct stat about;
        if (fstatat(descriptor_of(listing), item->d_name, &about, AT_SYMLINK_NOFOLLOW)) continue;
        if (is_abandoned_workshop(item->d_name, &about))
            rush_cache_remove_workshop(rush_path_of("%s/%s", folder, item->d_name).text);
        if (is_kernel(item->d_name) && about.st_nlink)
            RUSH_PUSH(&arena, entries,
                      (entry){rush_arena_text(&arena, item->d_name), about.st_mtime,
                              about.st_size / (int64_t)about.st_nlink});
    }
    if (entries.count) qsort(entries.items, (size_t)entries.count, sizeof(entry), newest_first);
    RUSH_EACH (file, entries) {
        bytes -= file->bytes;
        if (bytes < 0) unlinkat(descriptor_of(listing), file->name, 0);
    }
    closedir(listing);
    rush_arena_free(&arena);
}
