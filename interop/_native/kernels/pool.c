#define _GNU_SOURCE
#include "pool.h"

#include <fenv.h>
#include <stdatomic.h>

#include "system.h"

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <process.h>
#include <windows.h>
static SRWLOCK guard = SRWLOCK_INIT;
typedef CONDITION_VARIABLE Signal;
#define NEW_SIGNAL CONDITION_VARIABLE_INIT
#define lock() AcquireSRWLockExclusive(&guard)
#define unlock() ReleaseSRWLockExclusive(&guard)
#define notify WakeConditionVariable
#define await(signal) SleepConditionVariableSRW(signal, &guard, INFINITE, 0)
#else
#include <pthread.h>
#include <sched.h>
#include <signal.h>
static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
typedef pthread_cond_t Signal;
#define NEW_SIGNAL PTHREAD_COND_INITIALIZER
#define lock() pthread_mutex_lock(&guard)
#define unlock() pthread_mutex_unlock(&guard)
#define notify pthread_cond_signal
#define await(signal) pthread_cond_wait(signal, &guard)
#endif

/* A count that threads wait on until it is not 0. */
typedef struct {
    _Alignas(64) atomic_int count;
    atomic_int sleepers;
    Signal raised;
} Counter;

static Counter seats = {.raised = NEW_SIGNAL}; /* that helpers may take; negative tells them to end */
static Counter leavers = {.raised = NEW_SIGNAL};
static atomic_int is_taken; /* by one caller, who alone writes what follows */
static int helpers;
static struct {
    Member member;
    void *work;
    fenv_t rounding; /* a helper works as the caller would: with its float settings, and on its cores */
#ifdef __linux__
    cpu_set_t cores;
#endif
} job;

static void wait_for(Counter *counter) {
    for (int64_t end = nanoseconds() + ALERT_NANOSECONDS; !counter->count && nanoseconds() < end;) yield_thread();
    if (counter->count) return;
    lock();
    counter->sleepers++;
    while (!counter->count) await(&counter->raised);
    counter->sleepers--;
    unlock();
}

static void add_to(Counter *counter, int amount, int wakes) {
    counter->count += amount;
    if (!counter->sleepers) return;
    lock(); /* so that one who has just read the count is waiting by now */
    unlock();
    while (wakes--) notify(&counter->raised);
}

static void serve(void) {
#ifdef __linux__
    cpu_set_t own;
    CPU_ZERO(&own);
#endif
    for (;;) {
        wait_for(&seats);
        int seat = seats.count;
        if (seat < 0) return;
        if (!seat || !atomic_compare_exchange_strong(&seats.count, &seat, seat - 1)) continue;
#ifdef __linux__
        if (!CPU_EQUAL(&own, &job.cores)) own = job.cores, sched_setaffinity(0, sizeof own, &own);
#endif
        fesetenv(&job.rounding);
        job.member(job.work, seat);
        add_to(&leavers, 1, 1);
    }
}

#ifdef _WIN32
static unsigned __stdcall help(void *unused) { return (void)unused, serve(), 0; }

static int start_helper(void) {
    uintptr_t helper = _beginthreadex(NULL, 0, help, NULL, 0, NULL);
    return helper && CloseHandle((HANDLE)helper);
}

#else
static pthread_t started[MAX_THREADS];

static void *help(void *unused) { return (void)unused, serve(), NULL; }

/* A child inherits no thread, and Python warns of a fork beside any. So they end first, and start again on need. */
static void before_fork(void) {
    while (atomic_exchange(&is_taken, 1)) yield_thread();
    add_to(&seats, -1, helpers);
    while (helpers) pthread_join(started[--helpers], NULL);
    seats.count = 0;
}

static void after_fork(void) { is_taken = 0; }

static void watch_forks(void) { pthread_atfork(before_fork, after_fork, after_fork); }

static int start_helper(void) {
    sigset_t all, before; /* a signal is for the program's own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failed = pthread_create(&started[helpers], NULL, help, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return !failed;
}
#endif

void run_team(Member member, void *work, int threads) {
#ifndef _WIN32
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
#endif
    if (atomic_exchange(&is_taken, 1)) {
        member(work, 0);
        return;
    }
    while (helpers < threads - 1 && start_helper()) helpers++;
    job.member = member, job.work = work;
    fegetenv(&job.rounding);
#ifdef __linux__
    sched_getaffinity(0, sizeof job.cores, &job.cores);
#endif
    int offered = helpers < threads - 1 ? helpers : threads - 1;
    add_to(&seats, offered, offered);
    member(work, 0);
    for (int inside = offered - atomic_exchange(&seats.count, 0); inside;) {
        wait_for(&leavers);
        inside -= atomic_exchange(&leavers.count, 0);
    }
    is_taken = 0;
}
