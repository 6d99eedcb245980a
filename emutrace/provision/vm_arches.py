from emutrace.arch import VM_ARCHES, require_vm_arch, vm_arch
from emutrace.provision.debian import SUITES

__all__ = ["SUITES", "VM_ARCHES", "require_vm_arch", "vm_arch"]
