"""The C library's functions whose calls no compiler adds, drops or reorders.

Most others are no evidence of a program's path: `strlen`, `malloc`, `atoi` or `sqrt` is a call in
one build, and some instructions or nothing in the next.
"""

import re

# Compilers and headers swap the members of a family for one another.
_FAMILIES = {
    "output": "printf fprintf vprintf vfprintf puts fputs putchar putc fputc fwrite",
    "getc": "getchar fgetc",
    "getline": "getdelim",
    "scanf": "fscanf",
    "open": "openat creat",
    "longjmp": "siglongjmp",
    "exit": "Exit",
    "fseek": "fseeko",
    "abort": "gsignal raise",
    "fork": "vfork",
}
_OTHERS = """
    fopen fdopen freopen fclose fflush fread fgets ungetc rewind perror dprintf popen pclose system
    close read write pread pwrite readv writev unlink remove rename mkdir rmdir chdir opendir
    readdir closedir ioctl fsync ftruncate dup dup2 pipe poll select epoll_wait mmap munmap
    socket bind listen accept connect sendto recvfrom sendmsg recvmsg shutdown
    execve execv execvp execl execlp wait waitpid kill sigaction sleep usleep nanosleep
    assert_fail stack_chk_fail cxa_throw cxa_rethrow err errx error syslog getenv dlopen
    pthread_create pthread_join pthread_exit pthread_cancel pthread_mutex_lock pthread_mutex_unlock
    pthread_cond_signal pthread_cond_broadcast pthread_barrier_wait sem_wait sem_post
"""
_EFFECTS = {
    **{name: name for name in (*_OTHERS.split(), *_FAMILIES)},
    **{name: family for family, names in _FAMILIES.items() for name in names.split()},
}
_DRESSING = re.compile(r"^_*(IO_|libc_|isoc\d\d_)?(new_)?|(64)?(_unlocked)?(_chk|_2|_time64)?$")
_MAY_BE_INLINE = re.compile(r"(getc|getchar|putc|putchar|fread|fwrite|fputs)_unlocked")
_STREAM_OUTPUT = re.compile(r"(std::(ostream::)?)?operator<<|std::(__ostream_|ostream::_M_)insert")


def writes_to_stream(function: str) -> bool:
    """It is no sure effect: which of these a C++ program calls depends on what was inlined."""
    return bool(_STREAM_OUTPUT.match(function))


def effect_of(function: str) -> str | None:
    return None if _MAY_BE_INLINE.search(function) else _EFFECTS.get(_DRESSING.sub("", function))
