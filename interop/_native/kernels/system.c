#define _GNU_SOURCE
#define _CRT_SECURE_NO_WARNINGS /* MSVC's, about getenv */
#include "system.h"

#include <stdlib.h>
#include <string.h>

#define LIMIT "OMP_NUM_THREADS"

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <stdatomic.h>
#include <windows.h>

int usable_cores(void) {
    DWORD_PTR allowed, all;
    int count = 0;
    if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all))
        for (; allowed; allowed &= allowed - 1) count++;
    /* A process that spans groups of 64 processors has no mask. */
    return count ? count : (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

int has_avx2(void) { return IsProcessorFeaturePresent(40); } /* PF_AVX2_INSTRUCTIONS_AVAILABLE in newer SDKs */

void yield_thread(void) { SwitchToThread(); }

int64_t nanoseconds(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks), QueryPerformanceFrequency(&rate);
    return (int64_t)((double)ticks.QuadPart * (1e9 / (double)rate.QuadPart));
}

/* Windows copies what it is given, so there a later 1 cannot be told from the one that is ignored. */
static atomic_int ignores_one;
void ignore_thread_limit(void) { ignores_one = 1; }
static int is_ignored(const char *setting) { return ignores_one && !strcmp(setting, "1"); }

#else
#include <sched.h>
#include <time.h>
#include <unistd.h>

int usable_cores(void) {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

#ifdef __x86_64__
int has_avx2(void) { return __builtin_cpu_supports("avx2"); }
#endif

void yield_thread(void) { sched_yield(); }

int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* The environment keeps this very string, so everyone else reads the same value, and we know it by its address. */
static char ignored[] = LIMIT "=1";
void ignore_thread_limit(void) { putenv(ignored); }
static int is_ignored(const char *setting) { return setting == ignored + sizeof LIMIT; }
#endif

long thread_limit(void) {
    const char *setting = getenv(LIMIT);
    return setting && !is_ignored(setting) ? strtol(setting, NULL, 10) : 0;
}
