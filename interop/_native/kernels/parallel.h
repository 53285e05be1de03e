#ifndef INTEROP_PARALLEL_H
#define INTEROP_PARALLEL_H

#include "compiler.h"
#include "pool.h"
#include "system.h"

#define LESSER(a, b) ((a) < (b) ? (a) : (b))

typedef void (*RangeTask)(void *context, int64_t begin, int64_t end);

/* How many threads are worth waking, and allowed, to move this many bytes. */
int threads_to_wake(int64_t bytes);
/* The same for a copy or a cast. One that is too small to wake the helpers for still gets them if it closely
 * follows another, as the leaves of a container do. */
int threads_to_copy(int64_t bytes);
/* Splits [0, count) evenly among the threads, the caller's included, and returns when all of it is done. A thread
 * that has finished takes over the share of one that has not started. */
void parallel_for(RangeTask task, void *context, int64_t count, int threads);
/* The same in small ranges, so that a core that another library keeps busy holds up little. */
void parallel_claims(RangeTask task, void *context, int64_t count, int threads);

#endif
