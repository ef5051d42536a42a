// Preloaded into CPython on Linux, this adds up the CPU time that its threads spend holding the interpreter's lock.
//
// CPython signals one condition variable whenever a thread has taken the lock, and another whenever one lets go of
// it. Both lie within _PyRuntime, and the first signal of all is for a take.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

// The contents of the file that LOCK_CLOCK_FILE names.
struct totals {
    int64_t held_ns;
    int64_t takes;
};

static struct totals *totals;
static int (*real_signal)(pthread_cond_t *);
static uintptr_t runtime_start, runtime_end;
static pthread_cond_t *signalled_on_take;
static __thread int64_t taken_at_ns;

static int64_t thread_cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

__attribute__((constructor)) static void start(void) {
    // On x86, the name alone can find an older function, for another layout of the variable.
    real_signal = dlvsym(RTLD_NEXT, "pthread_cond_signal", "GLIBC_2.3.2");
    if (!real_signal) real_signal = dlsym(RTLD_NEXT, "pthread_cond_signal");

    Dl_info found;
    const ElfW(Sym) *symbol;
    void *runtime = dlsym(RTLD_DEFAULT, "_PyRuntime");
    if (!runtime || !dladdr1(runtime, &found, (void **)&symbol, RTLD_DL_SYMENT)) return;

    int file = open(getenv("LOCK_CLOCK_FILE"), O_RDWR);
    totals = mmap(NULL, sizeof *totals, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (totals == MAP_FAILED) return;
    runtime_start = (uintptr_t)runtime;
    runtime_end = runtime_start + symbol->st_size;
    // A child process has a lock of its own.
    unsetenv("LD_PRELOAD");
}

// The interpreter holds its lock's mutex around both signals, so the totals need none of their own.
int pthread_cond_signal(pthread_cond_t *condition) {
    if ((uintptr_t)condition < runtime_start || (uintptr_t)condition >= runtime_end) return real_signal(condition);
    if (!signalled_on_take) signalled_on_take = condition;
    if (condition == signalled_on_take) {
        taken_at_ns = thread_cpu_ns();
        totals->takes++;
        return real_signal(condition);
    }
    // Waking the next thread counts, since nobody can take the lock meanwhile.
    int result = real_signal(condition);
    totals->held_ns += thread_cpu_ns() - taken_at_ns;
    return result;
}
