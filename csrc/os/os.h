/* All that libshard asks of an operating system. The rest of the library is C11 and pthread.h.
 *
 *   posix.c         what Linux, macOS and the BSDs share
 *   linux.c, bsd.c  what they do in different ways, and Linux's shortcuts
 *   windows.c       Windows
 *   no_shortcuts.c  the last part of this header, for every system but Linux
 *
 * All files are compiled everywhere, and each is empty on the systems that it is not for. A port is
 * one more file, with all that comes ahead of the shortcuts.
 *
 * A call that fails returns false, NULL or a negative number, and sets errno to POSIX's name for
 * the cause. Paths have '/' between their parts. Times are in nanoseconds. Any thread may make any
 * call, and no program that the process starts inherits a file. */
#ifndef SHARD_OS_H
#define SHARD_OS_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef ESTALE
#define ESTALE 10070 /* as Python has it where C does not */
#endif

#define OS_SECOND INT64_C(1000000000)
enum { OS_PATH_BYTES = 4096 }; /* enough for any path that the system takes */

/* ---- What is known of a file ----------------------------------------------------------------- */

/* Which file it is, under whatever name. Once it is deleted and closed, another may get these. */
typedef struct {
  uint64_t device, number;
} os_identity;

static inline bool os_is_same_file(os_identity a, os_identity b) {
  return a.device == b.device && a.number == b.number;
}

/* One state of a file. The times may be coarse, so a quick change can leave all of it the same. */
typedef struct {
  os_identity identity;
  uint64_t size;
  int64_t modified; /* of the bytes; programs can set it */
  int64_t changed;  /* of anything; only the system sets it */
} os_version;

typedef struct {
  os_version version;
  bool is_regular, is_link;
  bool is_read_only;   /* for everybody */
  bool has_other_name; /* or has lost its own */
  struct {
    uint32_t owner, group, mode, block_size;
  } system; /* only for this folder's own use */
} os_info;

/* ---- Open files ------------------------------------------------------------------------------ */

/* Negative for none. An open file can be renamed, replaced and deleted, and stays readable. */
typedef int os_file;

typedef enum {
  OS_TO_READ,  /* waits for the holder of a lease, but not for the other end of a pipe */
  OS_TO_PIN,   /* only to keep its identity from being used again */
  OS_TO_PROBE, /* for os_is_locked */
  OS_TO_SYNC,  /* a file, for os_sync */
  OS_AS_FOLDER /* for os_sync; a network file system also asks its server about the folder */
} os_purpose;

os_file os_open(const char *path, os_purpose purpose);

/* A new file for writing, or EEXIST. If `like` is given, it is no more open to others than that. */
os_file os_create(const char *path, const os_info *like);

/* The file is closed even after a failure, which may be that of an earlier write. */
bool os_close(os_file file);
static inline void os_close_if_open(const os_file *file) {
  if (*file >= 0) os_close(*file);
}

bool os_examine(os_file file, os_info *info);

/* Each returns how many bytes it has moved, which may be fewer. After EINTR, try again. */
int64_t os_read_at(os_file file, void *data, size_t size, uint64_t offset);
int64_t os_write_at(os_file file, const void *data, size_t size, uint64_t offset);

/* Starts reading a range into the system's cache, if it can, without waiting. */
void os_prefetch(os_file file, uint64_t offset, uint64_t size);

bool os_truncate(os_file file, uint64_t size);

/* The file system may round it down. */
bool os_set_modified(os_file file, int64_t time);

/* Gives a new file the owner, mode, ACL and extended attributes of `old`, as far as the file system
 * has them and the user may set them. Returns NULL, or the words that follow "cannot". */
const char *os_copy_permissions(os_file file, os_file old, const os_info *old_info);

/* Makes a file's bytes, or a folder's names, survive a power cut. EINVAL if there is no way to. */
bool os_sync(os_file file);

/* ---- Locks ----------------------------------------------------------------------------------- */

/* These must be the locks that tensorstore takes. One belongs to an open file, not to a process,
 * and ends when that is closed or its process dies. */

/* Opens a lock file, or creates it. It never follows a link. */
os_file os_open_lock(const char *path, bool *is_new);

/* Never waits. Returns 0, EAGAIN if it is worth another try, ENOSYS, ENOLCK or ENOTSUP if the
 * file system has no locks, or some other errno. */
int os_try_lock(os_file file);
void os_unlock(os_file file);
bool os_is_locked(os_file file);

/* ---- Names ----------------------------------------------------------------------------------- */

/* The first tells of a symbolic link itself, and the second of what it leads to. */
bool os_examine_name(const char *path, os_info *info);
bool os_examine_target(const char *path, os_info *info);

typedef enum { OS_READING, OS_WRITING } os_use;
bool os_permits(const char *path, os_use use);

/* Whether a file is meant to be written by this user. A read-only one is not, even by root. */
bool os_may_replace(const char *path, const os_info *info);

/* Whether a rename may fail, with ETXTBSY, while its target is open, or any file in a folder that
 * it moves. It first waits some seconds for that to end, as does every call that takes a path. */
bool os_minds_open_files(void);

/* Atomic: whoever opens `to` meanwhile gets the file that was there, or this one. */
bool os_rename(const char *from, const char *to);

/* Gives a file a second name, or fails with EEXIST. */
bool os_link(const char *from, const char *to);

bool os_delete(const char *path);

/* EEXIST if it is there, and ENOENT if its parent is not. */
bool os_make_folder(const char *path);

/* A name lasts until the next, and may be "." or "..". At the end it is NULL, and errno is 0. */
typedef struct os_listing os_listing;
os_listing *os_list(const char *folder);
const char *os_next_name(os_listing *listing);
void os_end_listing(os_listing **listing); /* which may point to NULL */

/* Both are to be freed. A real path is absolute and has no links, and all of it must exist.
 * Where a name has several spellings, both give the one that its folder lists. */
char *os_absolute_path(const char *path);
char *os_real_path(const char *path);

/* ---- Network file systems -------------------------------------------------------------------- */

typedef struct {
  bool is_coherent; /* it is known to show at once what other machines have done */
  bool is_nfs;
} os_file_system;

bool os_examine_file_system(const char *folder, os_file_system *found);

/* Makes an NFS client forget what it knows of a name that exists. */
void os_ask_server(const char *path);

/* Whether another client has replaced or deleted an open file. False if the system cannot tell. */
bool os_is_stale(os_file file);

/* ---- Clocks ---------------------------------------------------------------------------------- */

uint64_t os_monotonic_ns(void);
int64_t os_wall_ns(void); /* the clock of files' times, since 1970 */
void os_sleep(int64_t ns);

/* ---- The process ----------------------------------------------------------------------------- */

uint64_t os_process_id(void);

/* How many files it may have open, or 0 if that is unknown. */
uint64_t os_open_file_limit(void);

/* As pthread_atfork, where there are forks. Each may be NULL. */
void os_watch_forks(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

/* How many processors it may keep busy, or less than 1 if that is unknown. It is slow. */
int os_count_cpus(void);

/* An ARM processor does not tell a program whether it has the CRC32 instructions. */
bool os_has_arm_crc32(void);

/* Starts a detached thread that takes no signals. */
bool os_start_thread(void *(*run)(void *), void *argument);
void os_yield(void);

/* ---- Shared libraries ------------------------------------------------------------------------ */

/* What this system calls the file of a library, given for example "libzstd" and "1". */
void os_name_library(const char *name, const char *version, char *file, size_t size);

/* A NULL file stands for all that the program has loaded. A failure sets `*why`, and not errno. */
void *os_load_library(const char *file, const char **why);
void *os_find_symbol(void *library, const char *name);
void os_unload_library(void *library);

/* ---- Shortcuts ------------------------------------------------------------------------------- */

/* A system may decline any of these. The library is then as safe, and only slower. */

/* Appending. The offset and the size of a tail are multiples of os_append_alignment, and it starts
 * at the first such offset that the file does not fill. Its address is a multiple of this: */
enum { OS_APPEND_MEMORY_ALIGNMENT = 4096 };
size_t os_append_alignment(const os_info *info);

/* Whether a file can take `size` more bytes such that readers see all of them or none, even if the
 * process is killed, and can have its time set afterwards. */
bool os_can_append_atomically(os_file file, const os_info *info, size_t size);

/* After a yes, opens it for that, and for reading and writing. It declines if the file has become
 * another, or the answer has changed. */
os_file os_open_to_append(const char *path, const os_info *info);

typedef enum {
  OS_APPENDED,
  OS_DECLINED, /* nothing has happened */
  OS_UNDONE,   /* it failed, and only the file's times have changed; EINVAL says to do without */
  OS_TORN      /* it failed, and a part of the tail could not be removed */
} os_append_result;
os_append_result os_append(os_file file, const os_info *info, const void *tail, size_t size);

/* Waits up to `patience` for a file that takes appends to be open nowhere else, in any process.
 * Those who open it then wait, until the lease is dropped. */
bool os_take_lease(os_file file, uint64_t patience);
void os_drop_lease(os_file file);

/* Gives an empty file all the bytes of another, without copying them. The first tells whether any
 * file system here might. */
bool os_may_clone(void);
bool os_clone(os_file file, os_file from);

/* Copies bytes without reading them into the process. Returns how many, which is 0 on a failure. */
size_t os_copy_range(os_file file, uint64_t offset, os_file from, uint64_t from_offset,
                     size_t size);

/* Makes a range read as zeros, and frees its blocks. */
bool os_punch_hole(os_file file, uint64_t offset, uint64_t size);

/* These two make nothing durable. But once they are done for many files, the syncs of those share
 * one commit of the journal. A size of 0 means all that follows. The wait fails only if a write
 * has, which os_sync would not report again. */
void os_start_write_back(os_file file, uint64_t offset, uint64_t size);
bool os_await_write_back(os_file file);

/* Whether reading at this offset is known to need the disk. */
bool os_read_would_wait(os_file file, uint64_t offset);

/* A new file for writing, which vanishes unless it is given a free name in that folder. */
os_file os_create_nameless(const char *folder);
bool os_give_name(os_file file, const char *path);

/* os_rename, unless `to` exists. */
bool os_rename_if_free(const char *from, const char *to);

/* Maps the pages of new memory in one step, in place of a fault for each. */
void os_populate(void *memory, size_t size);

/* New memory that the system is asked to back with huge pages, whose size divides `size`. */
#define OS_HUGE_PAGE ((size_t)2 << 20)
void *os_map_huge(size_t size);
/* Keeps its huge pages, but makes no more, which would fill what has been discarded. */
void os_end_huge(void *memory, size_t size);
void os_unmap(void *memory, size_t size);
/* Gives back the whole pages in a part of such memory, which is never used again. */
void os_discard(void *memory, size_t size);

#endif
