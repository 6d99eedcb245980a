/* Replaces what a guest gets from getrandom and /dev/urandom with bytes that follow from a seed.
 * QEMU's own -seed does not reach those: it passes both on to the host. */
#include <sys/sysmacros.h>

#include "user.h"

static long seed, getrandom_number, read_number;
static uint64_t draws;

void seed_randomness(void)
{
    const struct plan *plan = &arena->schedule.plan;
    seed = plan->is_on ? (long)plan->seed : plugin_number("seed=", -1);
    getrandom_number = syscall_number("getrandom");
    read_number = syscall_number("read");
}

static bool is_random_device(int descriptor)
{
    struct stat status;
    return fstat(descriptor, &status) == 0 && S_ISCHR(status.st_mode) &&
           (status.st_rdev == makedev(1, 8) || status.st_rdev == makedev(1, 9));
}

/* SplitMix64. Each process has its own sequence, or children would all make the same names. */
static uint64_t draw(void)
{
    uint64_t count = __atomic_add_fetch(&draws, 1, __ATOMIC_RELAXED);
    uint64_t value = (count + ((uint64_t)process_image << 40)) * 0x9e3779b97f4a7c15ull + seed;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9ull;
    value = (value ^ value >> 27) * 0x94d049bb133111ebull;
    return value ^ value >> 31;
}

void fix_randomness(int64_t number, const uint64_t arguments[6], int64_t result)
{
    bool is_getrandom = number == getrandom_number;
    if (seed < 0 || !(is_getrandom || (number == read_number && is_random_device(arguments[0]))))
        return;
    /* The host has just written there, so this cannot fault. */
    char *buffer = host_address(arguments[is_getrandom ? 0 : 1]);
    for (int64_t at = 0; at < result; at += sizeof(uint64_t)) {
        uint64_t value = draw();
        memcpy(buffer + at, &value, smaller(result - at, sizeof value));
    }
}
