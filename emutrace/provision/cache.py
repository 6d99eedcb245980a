from emutrace.base.cache import file_identity
from emutrace.provision.trees import built_qemu_tree

__all__ = ["built_qemu_tree", "file_identity"]
