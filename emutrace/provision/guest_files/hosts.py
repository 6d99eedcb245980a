"""The /etc/hosts of a guest or a container, which has no network but loopback."""

VM_NAME = "emutrace"  # As in init.


def hosts_file(own_name: str = VM_NAME) -> str:
    return f"127.0.0.1\tlocalhost {own_name}\n::1\tlocalhost ip6-localhost ip6-loopback\n"
