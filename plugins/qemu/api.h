/* The part of QEMU's plugin API that we use, for versions 1 to 7 (QEMU 6.2 to 11.1).
 * Distributions ship no header, and one build must load on all of them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))

enum { API_WITH_REGISTERS = 2, API_COPIES_CODE = 3, API_WITHOUT_IDS = 7 };
enum { CALLBACK_PLAIN, CALLBACK_READS_REGISTERS };
enum { WATCH_ONLY_STORES = 2, WATCH_LOADS_AND_STORES = 3 };

struct qemu_block;
struct qemu_instruction;

struct qemu_info {
    const char *target;
    int oldest_api, api;
    bool is_system;
    int vcpus; /* in system mode */
};

typedef void run_callback(unsigned vcpu, void *data);
typedef void access_callback(unsigned vcpu, uint32_t access, uint64_t address, void *data);
/* Stands for callbacks whose parameters depend on the version. */
typedef void versioned_callback(void);

#pragma GCC visibility push(default)

/* Before version 7 the first three take no data, and ignore ours. */
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, versioned_callback *, void *data);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, versioned_callback *, void *data);
void qemu_plugin_register_vcpu_syscall_ret_cb(uint64_t id, versioned_callback *, void *data);
void qemu_plugin_register_atexit_cb(uint64_t id, versioned_callback *, void *data);

/* Drops all translations and callbacks when the vCPUs next rest, and then calls back. */
void qemu_plugin_reset(uint64_t id, versioned_callback *, void *data);

void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_block *, run_callback *, int flags, void *);
void qemu_plugin_register_vcpu_insn_exec_cb(struct qemu_instruction *, run_callback *, int flags,
                                            void *);
void qemu_plugin_register_vcpu_mem_cb(struct qemu_instruction *, access_callback *, int flags,
                                      int watch, void *);

size_t qemu_plugin_tb_n_insns(const struct qemu_block *);
struct qemu_instruction *qemu_plugin_tb_get_insn(const struct qemu_block *, size_t index);
size_t qemu_plugin_insn_size(const struct qemu_instruction *);
uint64_t qemu_plugin_insn_vaddr(const struct qemu_instruction *);
void *qemu_plugin_insn_haddr(const struct qemu_instruction *);
/* Before version 3 it returns a pointer to the bytes; since then it fills the buffer. */
uintptr_t qemu_plugin_insn_data(const struct qemu_instruction *, void *buffer, size_t size);

unsigned qemu_plugin_mem_size_shift(uint32_t access);
bool qemu_plugin_mem_is_store(uint32_t access);

#pragma GCC visibility pop
