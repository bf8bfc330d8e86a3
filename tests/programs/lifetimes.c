/* Allocates on a timetable of 100 steps a second. argv[1] names the case, argv[2] the seconds. */
#include "subject.h"
#include <sys/mman.h>
#include <time.h>

#define SITE __attribute__((noipa)) static void
#define COUNT(array) (sizeof(array) / sizeof *(array))

static size_t step, steps;

/* By the clock, not by sleeps that add up, so that lifetimes hold on a busy machine.
 * It ends by telling how many steps were half a second late or more. */
static void follow_timetable(void (*work)(void)) {
    struct timespec due, now;
    int late = 0;
    checkpoint("ready");
    clock_gettime(CLOCK_MONOTONIC, &due);
    for (step = 0; step < steps; step++) {
        work();
        clock_gettime(CLOCK_MONOTONIC, &now);
        late += now.tv_sec - due.tv_sec + (now.tv_nsec - due.tv_nsec) / 1e9 >= 0.5;
        due.tv_nsec += 10000000;
        due.tv_sec += due.tv_nsec / 1000000000;
        due.tv_nsec %= 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
    }
    checkpoint("%d", late);
}

SITE steady_leak(void) { keep(malloc(1000)); }

SITE bursty_leak(void) {
    if (step % 400 == 150) keep(malloc(MIB));
}

SITE one_in_a_hundred(void) {
    void *blocks[100];
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = keep(malloc(64));
    for (size_t i = 1; i < COUNT(blocks); i++) free(blocks[i]);
}

SITE growing_realloc(void) {
    static void *log;
    log = keep(realloc(log, (step + 1) * 500));
}

SITE mmap_leak(void) {
    if (step % 10 == 0) keep(mmap(NULL, 16 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

/* Fills in six seconds, then replaces its oldest entries with others of unequal size. */
SITE bounded_cache(void) {
    static void *entries[600];
    void **entry = &entries[step % COUNT(entries)];
    free(*entry);
    *entry = keep(malloc(50 * KIB + rand() % (70 * KIB)));
}

SITE start_up_table(void) {
    if (step == 0) keep(malloc(30 * MIB));
}

SITE sawtooth_batch(void) {
    static void *batch[450];
    batch[step % COUNT(batch)] = keep(malloc(20 * KIB));
    if ((step + 1) % COUNT(batch) == 0)
        for (size_t i = 0; i < COUNT(batch); i++) free(batch[i]);
}

SITE pure_churn(void) { free(keep(malloc(100 * KIB))); }

static void bounded_step(void) {
    bounded_cache();
    start_up_table();
    sawtooth_batch();
    pure_churn();
}

static void mixed_step(void) {
    bounded_step();
    steady_leak();
    bursty_leak();
    one_in_a_hundred();
    growing_realloc();
    mmap_leak();
}

/* Of each 10,000 bytes, 6,000 die at once, 3,000 after two and a half seconds, and 1,000 never. */
static void aging_step(void) {
    static void *waiting[250];
    free(keep(malloc(6000)));
    free(waiting[step % COUNT(waiting)]);
    waiting[step % COUNT(waiting)] = keep(malloc(3000));
    keep(malloc(1000));
}

static void bounded(void) { follow_timetable(bounded_step); }
static void mixed(void) { follow_timetable(mixed_step); }
static void aging(void) { follow_timetable(aging_step); }

int main(int argc, char **argv) {
    CHECK(argc == 3);
    steps = atol(argv[2]) * 100;
    CASE(bounded);
    CASE(mixed);
    CASE(aging);
}
