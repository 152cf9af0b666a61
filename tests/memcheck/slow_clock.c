// Preloaded to make CLOCK_MONOTONIC run a hundred times slower. Without it, the heap scan would
// reach its time limits under valgrind, and most of its code would go unchecked.

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { SLOWDOWN = 100, NANOSECONDS_PER_SECOND = 1000000000 };

int clock_gettime(clockid_t clock, struct timespec *time) {
    static long long start;
    int result = syscall(SYS_clock_gettime, clock, time);
    if (result != 0 || clock != CLOCK_MONOTONIC) return result;
    long long now = time->tv_sec * NANOSECONDS_PER_SECOND + time->tv_nsec;
    if (start == 0) start = now;
    now = start + (now - start) / SLOWDOWN;
    time->tv_sec = now / NANOSECONDS_PER_SECOND;
    time->tv_nsec = now % NANOSECONDS_PER_SECOND;
    return 0;
}
