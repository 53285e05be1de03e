#include "parallel.h"

#include <stdatomic.h>

#define BYTES_PER_THREAD (2 << 20)
#define BYTES_PER_ALERT_THREAD (128 << 10)
#define CLAIMS_PER_THREAD 32

static int allowed(int64_t wanted) {
    if (wanted < 2) return 1;
    long cores = usable_cores(), limit = thread_limit();
    if (limit > 0) cores = LESSER(cores, limit);
    return cores < 1 ? 1 : (int)LESSER(LESSER(wanted, MAX_THREADS), cores);
}

int threads_to_wake(int64_t bytes) { return allowed(bytes / BYTES_PER_THREAD); }

int threads_to_copy(int64_t bytes) {
    static _Atomic int64_t latest;
    if (bytes < 2 * BYTES_PER_ALERT_THREAD) return 1;
    const int64_t now = nanoseconds(), before = atomic_exchange(&latest, now);
    /* The last one's own time counts as idle too, at about 4 bytes in a nanosecond. */
    const int is_in_a_row = now - before < ALERT_NANOSECONDS + bytes / 4;
    const int64_t brief = is_in_a_row ? LESSER(bytes / BYTES_PER_ALERT_THREAD, 4) : 1;
    return allowed(bytes / BYTES_PER_THREAD > brief ? bytes / BYTES_PER_THREAD : brief);
}

typedef struct {
    RangeTask task;
    void *context;
    int64_t count, length;
    int threads;
    struct { _Alignas(64) _Atomic int64_t taken; } shares[MAX_THREADS]; /* each thread's even one */
} Claims;

static void run_claims(void *work, int own) {
    Claims *claims = work;
    for (int turn = 0; turn < claims->threads; turn++) {
        int64_t share = (own + turn) % claims->threads, begin;
        int64_t first = claims->count * share / claims->threads, last = claims->count * (share + 1) / claims->threads;
        while ((begin = first + atomic_fetch_add(&claims->shares[share].taken, claims->length)) < last)
            claims->task(claims->context, begin, LESSER(begin + claims->length, last));
    }
}

static void split(RangeTask task, void *context, int64_t count, int threads, int claims_per_thread) {
    threads = (int)LESSER(LESSER(threads, MAX_THREADS), count);
    if (threads < 2) {
        task(context, 0, count);
        return;
    }
    Claims claims = {.task = task, .context = context, .count = count, .threads = threads};
    claims.length = (count - 1) / (threads * claims_per_thread) + 1;
    run_team(run_claims, &claims, threads);
}

void parallel_for(RangeTask task, void *context, int64_t count, int threads) {
    split(task, context, count, threads, 1);
}

void parallel_claims(RangeTask task, void *context, int64_t count, int threads) {
    split(task, context, count, threads, CLAIMS_PER_THREAD);
}
