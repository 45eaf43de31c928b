/* Every system but Linux declines all shortcuts. */
#include "os/os.h"

#ifndef __linux__
#pragma GCC diagnostic ignored "-Wunused-parameter"

static bool decline(void) { return errno = ENOTSUP, false; }

size_t os_append_alignment(const os_info *info) { return OS_APPEND_MEMORY_ALIGNMENT; }
bool os_can_append_atomically(os_file file, const os_info *info, size_t size) { return false; }
os_file os_open_to_append(const char *path, const os_info *info) { return decline(), -1; }

os_append_result os_append(os_file file, const os_info *info, const void *tail, size_t size) {
  return OS_DECLINED;
}

bool os_take_lease(os_file file, uint64_t patience) { return decline(); }
void os_drop_lease(os_file file) {}
bool os_may_clone(void) { return false; }
bool os_clone(os_file file, os_file from) { return decline(); }

size_t os_copy_range(os_file file, uint64_t offset, os_file from, uint64_t from_offset,
                     size_t size) {
  return 0;
}

bool os_punch_hole(os_file file, uint64_t offset, uint64_t size) { return decline(); }
void os_start_write_back(os_file file, uint64_t offset, uint64_t size) {}
bool os_await_write_back(os_file file) { return true; }
bool os_read_would_wait(os_file file, uint64_t offset) { return false; }
os_file os_create_nameless(const char *folder) { return decline(), -1; }
bool os_give_name(os_file file, const char *path) { return decline(); }
bool os_rename_if_free(const char *from, const char *to) { return decline(); }
void os_populate(void *memory, size_t size) {}
void *os_map_huge(size_t size) { return NULL; }
void os_end_huge(void *memory, size_t size) {}
void os_unmap(void *memory, size_t size) {}
void os_discard(void *memory, size_t size) {}

#endif
