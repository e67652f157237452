/* A qemu-user plugin. It prints the guest's instruction count at each marker system call.
 * Debian does not package qemu-plugin.h, so the few declarations that it needs are here. */
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>

#define MARKER_ARGUMENT 0x7e57 /* the file descriptor that instructions.py closes */

struct qemu_plugin_tb;
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *block);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, struct qemu_plugin_tb *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *block, void (*)(unsigned, void *),
                                          int flags, void *data);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id,
                                          void (*)(uint64_t, unsigned, int64_t, uint64_t));

int qemu_plugin_version = 1; /* QEMU 7 and 8 */
static uint64_t instruction_count;

static void count_block(unsigned cpu, void *length) { instruction_count += (uintptr_t)length; }

static void instrument_block(uint64_t id, struct qemu_plugin_tb *block) {
    qemu_plugin_register_vcpu_tb_exec_cb(block, count_block, 0, (void *)qemu_plugin_tb_n_insns(block));
}

static void print_count(uint64_t id, unsigned cpu, int64_t number, uint64_t first_argument) {
    if (first_argument != MARKER_ARGUMENT) return;
    printf("%" PRIu64 "\n", instruction_count);
    fflush(stdout);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, instrument_block);
    qemu_plugin_register_vcpu_syscall_cb(id, print_count);
    return 0;
}
