/* Reads its own file through io_uring, which shows as no read syscall. */
#include <fcntl.h>
#include <linux/io_uring.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    struct io_uring_params layout = {0};
    int ring = syscall(SYS_io_uring_setup, 4, &layout), file = open(argv[0], O_RDONLY);
    char *queues = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry = mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
    char magic[5] = {0};
    *entry = (struct io_uring_sqe){
        .opcode = IORING_OP_READ, .fd = file, .addr = (long)magic, .len = 4, .user_data = 4242};
    *(unsigned *)(queues + layout.sq_off.tail) = 1;
    syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0);
    printf("%d %s\n", file, magic + 1);
}
