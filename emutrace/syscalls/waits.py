"""The syscalls in which one thread may wait for another, or end another's wait."""

from enum import IntFlag


class Wait(IntFlag):
    READS = 1  # From the descriptor that is its first argument.
    WRITES = 2  # To that one, or the one that TARGETS names.
    CLOSES = 4
    FUTEX = 8
    STARTS = 16  # A thread or a program.
    CHILD = 32  # It waits for the process whose id it returns,
    CHILD_INFO = 64  # or stores in a siginfo.
    BLOCKS = 128  # It may wait for something that has no channel of its own.
    POLLS = 256  # The same, but a result of 0 is a timeout.
    WAKES = 512  # It may end such a wait.
    SIGNALS = 1024
    TAKES_SIGNAL = 2048
    SOCKETCALL = 4096  # For these two, an argument decides.
    FCNTL = 8192


_NAMES = {
    Wait.READS: "read readv preadv2 recv recvfrom recvmsg recvmmsg accept accept4",
    Wait.WRITES: "write writev pwritev2 send sendto sendmsg sendmmsg sendfile sendfile64 vmsplice "
    "connect shutdown",
    Wait.READS | Wait.WRITES: "splice tee",
    Wait.CLOSES: "close",
    Wait.FUTEX: "futex",
    Wait.STARTS: "clone clone3",
    Wait.STARTS | Wait.WAKES: "execve execveat",
    Wait.CHILD: "wait4 waitpid",
    Wait.CHILD_INFO: "waitid",
    Wait.POLLS: "poll ppoll select _newselect pselect6 epoll_wait epoll_pwait epoll_pwait2",
    Wait.BLOCKS | Wait.WAKES: "flock semop semtimedop msgsnd msgrcv ipc mq_timedsend "
    "mq_timedreceive",
    Wait.SIGNALS | Wait.WAKES: "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo "
    "pidfd_send_signal exit_group",
    Wait.TAKES_SIGNAL: "rt_sigtimedwait",
    Wait.SOCKETCALL: "socketcall",
    Wait.FCNTL: "fcntl fcntl64",
}
WAITS = {
    name + suffix: waits
    for waits, names in _NAMES.items()
    for name in names.split()
    for suffix in ("", "_time64")
}
TARGETS = {"splice": 2, "tee": 1}
