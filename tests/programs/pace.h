/* Keeps a subject's steps at an even rate, however busy the machine is. */
#include <time.h>

/* Sleeps until the next step is due, counting from the first call. A late step does not sleep. */
static inline void pace(long milliseconds) {
    static struct timespec due;
    if (!due.tv_sec) clock_gettime(CLOCK_MONOTONIC, &due);
    due.tv_nsec += milliseconds * 1000000;
    due.tv_sec += due.tv_nsec / 1000000000;
    due.tv_nsec %= 1000000000;
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
}
