/* The helper threads, which stay alive between calls. */
#ifndef INTEROP_POOL_H
#define INTEROP_POOL_H

#define MAX_THREADS 16
/* A helper looks for more work this long before it sleeps, since waking it takes longer than a small copy. */
#define ALERT_NANOSECONDS 150000

/* Takes on what is left of the work. Member 0 is the caller, and must be able to do all of it. */
typedef void (*Member)(void *work, int member);

/* Runs `member` on up to `threads` threads, and returns when all have left it. A helper that is late takes no
 * part, and while the helpers serve one caller, another works alone. */
void run_team(Member member, void *work, int threads);

#endif
