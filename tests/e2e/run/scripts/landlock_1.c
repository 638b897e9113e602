/* Preloaded, it says that Landlock is of its first version, as on Linux 5.13 to 5.18. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/syscall.h>

typedef long call(long, long, long, long, long, long, long);

long syscall(long number, long a, long b, long c, long d, long e, long f) {
    int asks_for_version = number == SYS_landlock_create_ruleset && !a && (int)c == 1;
    return asks_for_version ? 1 : ((call *)dlsym(RTLD_NEXT, "syscall"))(number, a, b, c, d, e, f);
}
