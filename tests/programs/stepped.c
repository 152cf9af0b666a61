// A program to step through. It writes each round's number to the file that its argument names.

#include <stddef.h>
#include <stdio.h>

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuMemAlloc_v2(unsigned long long *address, size_t size);
int cuMemFree_v2(unsigned long long address);

static unsigned long long get(size_t mib) {
    unsigned long long address = 0;
    if (cuMemAlloc_v2(&address, mib << 20)) printf("no room for %zu MiB\n", mib);
    return address;
}

int main(int count, char **words) {
    void *context;
    FILE *progress = fopen(count > 1 ? words[1] : "/dev/null", "w");
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
    for (int round = 1; round <= 4; round++) {
        get(10);  // kept
        unsigned long long scratch = get(100 * round);  // scratch
        fprintf(progress, "%d", round);
        fflush(progress);
        cuMemFree_v2(scratch);
    }
    get(1 << 20);
    fputs(" done", progress);
    return 5;
}
