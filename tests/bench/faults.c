// Linux's side of the fault rows: random loads from a mapped device that is several times memory.
//
//   faults DEVICE MILLISECONDS THREADS...
//
// For each number of threads it prints a line like that of Pavo's probe=fault-rate, which has filled the device.

#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { PAGE_BYTES = 4096, EDGE_PAGES = 256, THREADS_MAX = 256 };
#define SECOND_NS UINT64_C(1000000000)

static const char *device;
static uint64_t pages;
static atomic_bool stopping;

struct sample {
    uint64_t now_ns, idle_ns, faults;
};

static void load(uint64_t index) {
    uint64_t page = EDGE_PAGES + index;
    if (*(const volatile uint64_t *)(device + page * PAGE_BYTES) != page) errx(1, "block %lu is wrong", page);
}

static void *read_at_random(void *seed) {
    for (uint64_t state = (uintptr_t)seed; !stopping;) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        load((unsigned __int128)state * pages >> 64);
    }
    return NULL;
}

// /proc/stat has the same times, but only to 10 ms. Neither counts the interrupts that end a halt.
static uint64_t idle_ns(void) {
    FILE *file = fopen("/proc/timer_list", "r");
    if (!file) err(1, "/proc/timer_list");
    uint64_t total = 0, part;
    int found = 0;
    for (char line[256]; fgets(line, sizeof line, file);) {
        if (sscanf(line, " .idle_sleeptime : %lu", &part) == 1 || sscanf(line, " .iowait_sleeptime : %lu", &part) == 1) {
            total += part;
            found++;
        }
    }
    fclose(file);
    if (found != 2) errx(1, "/proc/timer_list does not have the idle times of one core");
    return total;
}

static struct sample sample(void) {
    struct timespec now;
    struct rusage usage;
    uint64_t idle = idle_ns();
    clock_gettime(CLOCK_MONOTONIC, &now);
    getrusage(RUSAGE_SELF, &usage);
    return (struct sample){now.tv_sec * SECOND_NS + now.tv_nsec, idle, usage.ru_majflt};
}

static void pause_for(uint64_t ns) {
    nanosleep(&(struct timespec){ns / SECOND_NS, ns % SECOND_NS}, NULL);
}

static void measure(int count, uint64_t span_ns) {
    pthread_t threads[THREADS_MAX];
    if (count < 1 || count > THREADS_MAX) errx(1, "cannot have %d threads", count);
    stopping = 0;
    for (int i = 0; i < count; i++) {
        if (pthread_create(&threads[i], NULL, read_at_random, (void *)random())) errx(1, "cannot start a thread");
    }
    pause_for(span_ns / 3);
    struct sample before = sample();
    pause_for(span_ns);
    struct sample after = sample();
    stopping = 1;
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);

    uint64_t faults = after.faults - before.faults, elapsed_ns = after.now_ns - before.now_ns;
    uint64_t busy_ns = elapsed_ns - (after.idle_ns - before.idle_ns);
    if (!faults) errx(1, "nothing faulted");
    printf("fault-rate passed: threads=%d faults=%lu faults_per_second=%lu busy_ns_per_fault=%lu\n", count, faults,
           faults * SECOND_NS / elapsed_ns, busy_ns / faults);
}

int main(int argc, char **argv) {
    if (argc < 4) errx(2, "usage: faults DEVICE MILLISECONDS THREADS...");
    int file = open(argv[1], O_RDONLY);
    off_t bytes = lseek(file, 0, SEEK_END);
    void *map = mmap(NULL, bytes, PROT_READ, MAP_SHARED, file, 0);
    if (map == MAP_FAILED) err(1, "%s", argv[1]);
    device = map;
    pages = bytes / PAGE_BYTES - 2 * EDGE_PAGES;

    // Read-ahead fills the cache quickly, so that every fault afterwards must evict a mapped page.
    uint64_t memory_pages = sysconf(_SC_PHYS_PAGES);
    if (pages < 2 * memory_pages) errx(1, "the device must be at least twice the memory");
    for (uint64_t index = 0; index < memory_pages + memory_pages / 4; index++) load(index);

    if (madvise(map, bytes, MADV_RANDOM)) err(1, "madvise");
    for (int i = 3; i < argc; i++) measure(atoi(argv[i]), strtoull(argv[2], NULL, 10) * 1000000);
    puts("faults ended");
    fflush(stdout);
    // This is the first process, and Linux panics if that ends.
    pause();
}
