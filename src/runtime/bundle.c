/* Runs bands that do not depend on each other, such as an optimizer's, with no barrier between. */
#include "runtime/band.h"
#include "runtime/group.h"
#include "support/threads.h"

typedef struct {
    rush_band_run run;
    int parts;
} bundled_band;

typedef struct {
    const rush_group_run *group;
    bundled_band *bands;
} bundle_run;

/* A band with work for everyone is shared as it would be alone, so its rows keep to their cores.
 * The parts of the others are dealt out in order, so each goes to the same core in every call. */
static void bundle_share(void *context, int worker, int workers) {
    const bundle_run *bundle = context;
    const rush_group_run *group = bundle->group;
    double total = 0, dealt = 0;
    for (int k = 0; k < group->count; k++)
        if (bundle->bands[k].parts < workers) total += bundle->bands[k].run.nanoseconds;
    for (int k = 0; k < group->count; k++) {
        bundled_band *band = &bundle->bands[k];
        double start = rush_member_begins(group), each = band->run.nanoseconds / band->parts;
        if (band->parts >= workers) rush_band_share(&band->run, worker, workers);
        for (int part = 0; band->parts < workers && part < band->parts; part++) {
            if ((int)((dealt + each / 2) / (total + 1) * workers) == worker)
                rush_band_share(&band->run, part, band->parts);
            dealt += each;
        }
        rush_member_ends(group, k, start, RUSH_OK);
    }
}

bool rush_run_bundle(rush_group_run *group) {
    bundled_band bands[group->count];
    double nanoseconds = 0;
    for (int k = 0; k < group->count; k++) {
        rush_band_measure(&bands[k].run, group->frame, group->members[k].band);
        nanoseconds += bands[k].run.nanoseconds;
    }
    group->workers = rush_workers_for(nanoseconds);
    if (group->workers == 1) return false;
    rush_scratch_mark mark = rush_scratch_save();
    bool ready = true;
    for (bundled_band *band = bands; band < bands + group->count; band++) {
        int workers = rush_chosen_workers(band->run.band->choice, band->run.nanoseconds);
        rush_band_cut(&band->run, workers);
        band->parts = (int)RUSH_MIN(workers, band->run.tile_count);
        ready &= rush_band_take_partials(&band->run);
    }
    if (ready) {
        if (nanoseconds > RUSH_LONG_WORK) group->frame->host->step_aside(group->frame->host);
        rush_parallel(group->workers, bundle_share, &(bundle_run){group, bands});
    }
    for (int k = 0; ready && k < group->count; k++)
        group->outcomes[k].status = rush_band_finish(&bands[k].run);
    rush_scratch_restore(mark);
    return ready;
}
