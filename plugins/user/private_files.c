/* Follows a private file's bytes through pipes and sockets. */
#include <elf.h>

#include "user.h"

/* This comes before the call, since a reader may have the bytes before it returns. */
void pass_on_privacy(const struct syscall_rule *rule, const uint64_t arguments[6])
{
    uint64_t target = rule->waits & WAIT_WRITES ? channel_of(arguments[rule->target % 6], true) : 0;
    int source = arguments[!rule->target];
    if (!target)
        return;
    if (rule->role != ROLE_SPLICE || is_private(source))
        make_channel_private(target, 0);
    else if (channel_of(source, false))
        make_channel_private(target, channel_of(source, false));
}

bool gives_private_bytes(int descriptor)
{
    return is_private(descriptor) ||
           (LOAD(arena->private_channels.count) &&
            is_private_channel(channel_of(descriptor, false)));
}

uint64_t private_size(int descriptor, uint64_t offset)
{
    struct stat file;
    Elf32_Ehdr header;
    if (fstat(descriptor, &file) != 0 || !S_ISREG(file.st_mode) || !file.st_size)
        return UINT32_MAX;
    if (pread(descriptor, &header, sizeof header, 0) == sizeof header &&
        !memcmp(header.e_ident, ELFMAG, SELFMAG) && header.e_type != ET_CORE &&
        header.e_type != __builtin_bswap16(ET_CORE))
        return 0;
    return file.st_size - smaller(file.st_size, offset);
}
