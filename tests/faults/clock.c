/* Preloaded, this adds the seconds in the file OFFSET to one process's wall clock. The file is mapped
   at start because tunneld, once confined, can't open it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static volatile int64_t *offset;
static int (*real)(clockid_t, struct timespec *);

__attribute__((constructor)) static void map(void) {
    int file = open(OFFSET, O_RDONLY);
    offset = mmap(0, sizeof *offset, PROT_READ, MAP_SHARED, file, 0);
    close(file);
    real = dlsym(RTLD_NEXT, "clock_gettime");
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int failed = real(clock, time);
    if (!failed && clock == CLOCK_REALTIME) time->tv_sec += *offset;
    return failed;
}
