"""The syscalls in which one thread may wait for another, or end another's wait."""

from emutrace.base.c import WaitFlag as Wait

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
