/* Windows 10 and later, with MinGW-w64. A file is a handle, of which only 32 bits count. */
#include "os/os.h"

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
/* These need windows.h. */
#include <aclapi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <winternl.h>

#ifndef _UCRT
#error "libshard needs a MinGW-w64 for the Universal C Runtime, whose errno its callers read"
#endif

/* From the system's stable ABI, so that old headers do not matter. */
static const FILE_INFO_BY_HANDLE_CLASS ID_CLASS = 18, DISPOSITION_EX_CLASS = 21,
                                       RENAME_EX_CLASS = 22;
enum { DO_IT = 1, AS_ON_POSIX = 2, EVEN_IF_READ_ONLY = 0x10, IS_REMOTE_DEVICE = 0x10 };
#define DELETE_IS_PENDING ((NTSTATUS)0xC0000056)
NTSTATUS NTAPI RtlGetLastNtStatus(void);

#define SHARE_ALL (FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE)
#define FOLLOWING FILE_FLAG_BACKUP_SEMANTICS /* without which no folder opens */
#define NOT_FOLLOWING (FOLLOWING | FILE_FLAG_OPEN_REPARSE_POINT)
#define MAX_TRANSFER (16 << 20) /* a share may refuse much more */
#define TICKS_BEFORE_1970 INT64_C(116444736000000000)
enum { TICK_NS = 100 };

static void free_pointer(void *address) {
  int cause = errno;
  free(*(void **)address);
  errno = cause;
}
#define FREED __attribute__((cleanup(free_pointer)))
#define CLOSED __attribute__((cleanup(os_close_if_open)))

static HANDLE handle_of(os_file file) { return (HANDLE)(intptr_t)file; }

/* ---- Errors ---------------------------------------------------------------------------------- */

/* What is not listed is EIO. So a share that cannot be reached never passes for a missing file. */
static int cause_of(DWORD code) {
  switch (code) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND: return ENOENT;
    case ERROR_FILE_EXISTS:
    case ERROR_ALREADY_EXISTS: return EEXIST;
    case ERROR_ACCESS_DENIED:
    case ERROR_NETWORK_ACCESS_DENIED:
    case ERROR_PRIVILEGE_NOT_HELD: return EACCES;
    case ERROR_SHARING_VIOLATION:
    case ERROR_LOCK_VIOLATION:
    case ERROR_USER_MAPPED_FILE:
    case ERROR_DELETE_PENDING: return ETXTBSY;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL: return ENOSPC;
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY:
    case ERROR_NO_SYSTEM_RESOURCES: return ENOMEM;
    case ERROR_INVALID_FUNCTION:
    case ERROR_NOT_SUPPORTED:
    case ERROR_CALL_NOT_IMPLEMENTED: return ENOTSUP;
    case ERROR_INVALID_NAME:
    case ERROR_INVALID_PARAMETER: return EINVAL;
    case ERROR_WRITE_PROTECT: return EROFS;
    case ERROR_FILE_TOO_LARGE: return EFBIG;
    case ERROR_DIRECTORY: return ENOTDIR;
    case ERROR_DIR_NOT_EMPTY: return ENOTEMPTY;
    case ERROR_NOT_SAME_DEVICE: return EXDEV;
    case ERROR_FILENAME_EXCED_RANGE: return ENAMETOOLONG;
    case ERROR_CANT_RESOLVE_FILENAME: return ELOOP;
    case ERROR_NO_UNICODE_TRANSLATION: return EILSEQ;
    case ERROR_TOO_MANY_OPEN_FILES: return EMFILE;
    case ERROR_INVALID_HANDLE: return EBADF;
    default: return EIO;
  }
}

static bool fail(void) {
  DWORD code = GetLastError();
  bool is_going = code == ERROR_ACCESS_DENIED && RtlGetLastNtStatus() == DELETE_IS_PENDING;
  return errno = is_going ? ETXTBSY : cause_of(code), false;
}

/* Virus scanners, indexers and readers open a file for a moment. After a failure, this tells
 * whether to try again. The pauses vary, so as not to keep step with the other program. */
static bool outwait(uint64_t *since) {
  enum { PATIENCE_SECONDS = 10 };
  if (errno != ETXTBSY) return false;
  uint64_t now = os_monotonic_ns();
  if (!*since) *since = now;
  if (now - *since > PATIENCE_SECONDS * OS_SECOND) return false;
  Sleep((DWORD)(now / 1000 % 3));
  return true;
}

/* ---- Paths ----------------------------------------------------------------------------------- */

/* With this in front, a path may be long, and Windows changes nothing in it. */
static const wchar_t LITERAL[] = L"\\\\?\\", LITERAL_SHARE[] = L"\\\\?\\UNC\\";
enum { LITERAL_LENGTH = 4, LITERAL_SHARE_LENGTH = 8 };

static bool is_on_share(const wchar_t *path) {
  return !wcsncmp(path, LITERAL_SHARE, LITERAL_SHARE_LENGTH);
}

static wchar_t *joined(const wchar_t *start, size_t length, const wchar_t *middle,
                       const wchar_t *end) {
  wchar_t *all = calloc(length + wcslen(middle) + wcslen(end) + 1, sizeof *all);
  return all ? wcscat(wcscat(wmemcpy(all, start, length), middle), end) : NULL;
}

static wchar_t *widen(const char *text) {
  int length = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, NULL, 0);
  if (!length) return fail(), NULL;
  wchar_t *wide = calloc((size_t)length, sizeof *wide);
  if (wide) MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, length);
  return wide;
}

static char *narrow(const wchar_t *wide) {
  int size = WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
  char *text = size ? malloc((size_t)size) : (fail(), NULL);
  if (text) WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, size, NULL, NULL);
  return text;
}

/* Whether it is spelt as os_absolute_path spells one: "C:/a/b" or "//server/share/a/b". */
static bool is_plain(const char *path) {
  if (!*path || strchr(path, '\\') || (path[1] != ':' && strncmp(path, "//", 2))) return false;
  const char *rest = path + (path[1] == ':' ? 2 : 1);
  if ((*rest && *rest != '/') || !strncmp(path, "//?", 3)) return false;
  for (; rest && *rest; rest = strchr(rest + 1, '/')) {
    size_t length = strcspn(rest + 1, "/");
    if (length <= 2 && strspn(rest + 1, ".") == length && (length || rest[1])) return false;
  }
  return true;
}

static wchar_t *full_path(const wchar_t *path) {
  for (DWORD room = MAX_PATH;;) {
    wchar_t *full = calloc(room, sizeof *full);
    DWORD length = full ? GetFullPathNameW(path, room, full, NULL) : 0;
    if (length && length < room) return full;
    if (full && !length) fail();
    free_pointer(&full);
    if (!(room = length)) return NULL;
  }
}

/* The part after "\\?\C:" or "\\?\UNC\server\share", or NULL if there is no share. */
static wchar_t *after_root(wchar_t *path) {
  wchar_t *last =
      is_on_share(path) ? wcschr(path + LITERAL_SHARE_LENGTH, L'\\') : path + LITERAL_LENGTH - 1;
  return last ? last + 1 + wcscspn(last + 1, L"\\") : NULL;
}

/* To be freed. A plain path is taken as it is, and any other as Windows programs take it. */
static wchar_t *system_path(const char *path) {
  if (strlen(path) >= OS_PATH_BYTES) return errno = ENAMETOOLONG, NULL;
  wchar_t *given FREED = widen(path);
  if (!given) return NULL;
  for (wchar_t *each = given; (each = wcschr(each, L'/'));) *each = L'\\';
  bool is_final = is_plain(path) || !wcsncmp(given, LITERAL, LITERAL_LENGTH);
  wchar_t *full FREED = is_final ? _wcsdup(given) : full_path(given);
  if (!full) return NULL;
  wchar_t *literal FREED = NULL;
  if (wcsncmp(full, L"\\\\", 2))
    literal = joined(LITERAL, LITERAL_LENGTH, full, L"");
  else if (wcsncmp(full, LITERAL, LITERAL_LENGTH) && wcsncmp(full, L"\\\\.\\", LITERAL_LENGTH))
    literal = joined(LITERAL_SHARE, LITERAL_SHARE_LENGTH, full + 2, L"");
  else
    literal = joined(LITERAL, LITERAL_LENGTH, full + LITERAL_LENGTH, L"");
  if (!literal) return NULL;
  /* A walk up from a share ends here, and must not look for a server of some file's name. */
  wchar_t *rest = after_root(literal);
  if (!rest) return errno = ENOENT, NULL;
  /* A root needs a slash at its end, or it is the device. No other path may have one. */
  size_t length = wcslen(literal);
  while (literal + length > rest && literal[length - 1] == L'\\') length--;
  return joined(literal, length, literal + length == rest ? L"\\" : L"", L"");
}

/* The other way round, and to be freed. */
static char *plain_path(wchar_t *path) {
  bool is_shared = is_on_share(path);
  char *text = narrow(path + (is_shared ? LITERAL_SHARE_LENGTH - 2 : LITERAL_LENGTH));
  if (!text) return NULL;
  if (is_shared) *text = '/';
  if (text[0] >= 'a' && text[0] <= 'z' && text[1] == ':') text[0] += 'A' - 'a';
  for (char *each = text; (each = strchr(each, '\\'));) *each = '/';
  return text;
}

/* Gives each part that exists the name that its folder lists: in its own case, and not short. */
static char *respelt(wchar_t *path) {
  wchar_t *rest = after_root(path);
  if (!rest) return errno = ENOENT, NULL;
  wchar_t *done FREED = joined(path, (size_t)(rest - path), L"", L"");
  for (wchar_t *name = rest + !!*rest; done && *name;) {
    size_t length = wcscspn(name, L"\\"), start = wcslen(done);
    wchar_t *next = name + length + !!name[length];
    name[length] = 0;
    wchar_t *as_given FREED = joined(done, start, L"\\", name);
    if (!as_given) return NULL;
    WIN32_FIND_DATAW entry;
    HANDLE search = wcspbrk(name, L"*?<>\"") ? INVALID_HANDLE_VALUE /* which are wildcards */
                                             : FindFirstFileW(as_given, &entry);
    if (search != INVALID_HANDLE_VALUE) FindClose(search), name = entry.cFileName;
    free(done);
    done = joined(as_given, start, L"\\", name);
    name = next;
  }
  return done ? plain_path(done) : NULL;
}

static bool has_attribute(const wchar_t *path, DWORD attribute) {
  DWORD all = GetFileAttributesW(path);
  return all != INVALID_FILE_ATTRIBUTES && all & attribute;
}

/* Windows says the same of a missing folder as of a file in its place. */
static bool lies_below_file(const wchar_t *path) {
  wchar_t *above FREED = _wcsdup(path);
  for (wchar_t *end; above && (end = wcsrchr(above, L'\\')) > after_root(above);) {
    *end = 0;
    DWORD attributes = GetFileAttributesW(above);
    if (attributes != INVALID_FILE_ATTRIBUTES) return !(attributes & FILE_ATTRIBUTE_DIRECTORY);
  }
  return false;
}

static bool fail_at(wchar_t *path) {
  DWORD code = GetLastError();
  if (code == ERROR_PATH_NOT_FOUND) return errno = lies_below_file(path) ? ENOTDIR : ENOENT, false;
  if (code == ERROR_BAD_NET_NAME && !after_root(path)[1]) return errno = ENOENT, false;
  return fail();
}

/* ---- Open files ------------------------------------------------------------------------------ */

static os_file open_once(wchar_t *path, DWORD access, DWORD sharing, DWORD how, DWORD flags) {
  HANDLE handle = CreateFileW(path, access, sharing, NULL, how, flags, NULL);
  return handle == INVALID_HANDLE_VALUE ? (fail_at(path), -1) : (os_file)(intptr_t)handle;
}

static os_file open_patiently(const char *path, DWORD access, DWORD sharing, DWORD how,
                              DWORD flags) {
  wchar_t *name FREED = system_path(path);
  os_file file = -1;
  for (uint64_t since = 0; name && (file = open_once(name, access, sharing, how, flags)) < 0;)
    if (!outwait(&since)) break;
  return file;
}

static os_file open_existing(const char *path, DWORD access, DWORD flags) {
  return open_patiently(path, access, SHARE_ALL, OPEN_EXISTING, flags);
}

os_file os_open(const char *path, os_purpose purpose) {
  if (purpose == OS_TO_PIN) return open_existing(path, FILE_READ_ATTRIBUTES, FOLLOWING);
  if (purpose == OS_TO_PROBE) return open_existing(path, GENERIC_READ, NOT_FOLLOWING);
  if (purpose == OS_TO_READ) return open_existing(path, GENERIC_READ, FOLLOWING);
  /* Only those who may write can sync. */
  os_file file = open_existing(path, GENERIC_WRITE, FOLLOWING);
  return file >= 0 || errno == ENOENT ? file : os_open(path, OS_TO_PIN);
}

/* It has its folder's ACL at first. So if it is like another, nobody else may open it yet. */
os_file os_create(const char *path, const os_info *like) {
  return open_patiently(path, GENERIC_READ | GENERIC_WRITE, like ? FILE_SHARE_DELETE : SHARE_ALL,
                        CREATE_NEW, FILE_FLAG_OPEN_REPARSE_POINT);
}

bool os_close(os_file file) { return CloseHandle(handle_of(file)) || fail(); }

static int64_t since_1970(int64_t ticks) {
  return (int64_t)((uint64_t)(ticks - TICKS_BEFORE_1970) * TICK_NS);
}

static uint64_t whole(DWORD high, DWORD low) { return (uint64_t)high << 32 | low; }

/* A junction is one too, but not a file that is kept in a cloud. */
static bool is_link(HANDLE handle, DWORD attributes) {
  FILE_ATTRIBUTE_TAG_INFO tag;
  return attributes & FILE_ATTRIBUTE_REPARSE_POINT &&
         GetFileInformationByHandleEx(handle, FileAttributeTagInfo, &tag, sizeof tag) &&
         IsReparseTagNameSurrogate(tag.ReparseTag);
}

/* ReFS needs 128 bits to tell its files apart. */
static uint64_t number_of(HANDLE handle, const BY_HANDLE_FILE_INFORMATION *file) {
  struct {
    uint64_t volume, low, high;
  } id;
  if (GetFileInformationByHandleEx(handle, ID_CLASS, &id, sizeof id) && id.high)
    return id.low ^ id.high * 0x9E3779B97F4A7C15;
  return whole(file->nFileIndexHigh, file->nFileIndexLow);
}

bool os_examine(os_file file, os_info *info) {
  HANDLE handle = handle_of(file);
  BY_HANDLE_FILE_INFORMATION found;
  FILE_BASIC_INFO times;
  if (!GetFileInformationByHandle(handle, &found) ||
      !GetFileInformationByHandleEx(handle, FileBasicInfo, &times, sizeof times))
    return fail();
  int64_t modified = times.LastWriteTime.QuadPart, changed = times.ChangeTime.QuadPart;
  DWORD attributes = found.dwFileAttributes;
  *info = (os_info){.version = {{found.dwVolumeSerialNumber, number_of(handle, &found)},
                                whole(found.nFileSizeHigh, found.nFileSizeLow),
                                since_1970(modified),
                                since_1970(changed ? changed : modified)}, /* FAT has none */
                    .is_link = is_link(handle, attributes),
                    .is_read_only = attributes & FILE_ATTRIBUTE_READONLY,
                    .has_other_name = found.nNumberOfLinks != 1};
  info->is_regular = !info->is_link && !(attributes & FILE_ATTRIBUTE_DIRECTORY);
  return true;
}

static OVERLAPPED at(uint64_t offset) {
  return (OVERLAPPED){.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
}

int64_t os_read_at(os_file file, void *data, size_t size, uint64_t offset) {
  OVERLAPPED place = at(offset);
  DWORD done;
  if (ReadFile(handle_of(file), data, min(size, MAX_TRANSFER), &done, &place)) return done;
  return GetLastError() == ERROR_HANDLE_EOF ? 0 : (fail(), -1);
}

int64_t os_write_at(os_file file, const void *data, size_t size, uint64_t offset) {
  OVERLAPPED place = at(offset);
  DWORD done;
  if (WriteFile(handle_of(file), data, min(size, MAX_TRANSFER), &done, &place)) return done;
  return fail(), -1;
}

void os_prefetch(os_file file, uint64_t offset, uint64_t size) {
  (void)file, (void)offset, (void)size;
}

bool os_truncate(os_file file, uint64_t size) {
  FILE_END_OF_FILE_INFO end = {.EndOfFile.QuadPart = (int64_t)size};
  return SetFileInformationByHandle(handle_of(file), FileEndOfFileInfo, &end, sizeof end) || fail();
}

bool os_set_modified(os_file file, int64_t time) {
  uint64_t ticks = (uint64_t)(time / TICK_NS + TICKS_BEFORE_1970);
  FILETIME modified = {(DWORD)ticks, (DWORD)(ticks >> 32)};
  return SetFileTime(handle_of(file), NULL, NULL, &modified) || fail();
}

/* Unlike ReOpenFile, it takes folders too. */
static os_file reopen(os_file file, DWORD access) {
  UNICODE_STRING itself = {0};
  OBJECT_ATTRIBUTES which = {
      .Length = sizeof which, .RootDirectory = handle_of(file), .ObjectName = &itself};
  HANDLE handle;
  NTSTATUS status = NtOpenFile(&handle, access, &which, &(IO_STATUS_BLOCK){0}, SHARE_ALL, 0);
  if (status >= 0) return (os_file)(intptr_t)handle;
  return errno = cause_of(RtlNtStatusToDosError(status)), -1;
}

typedef struct {
  PSECURITY_DESCRIPTOR memory;
  ACL *list;
  bool inherits;
} permissions;

static void free_permissions(permissions *self) { LocalFree(self->memory); }

static bool read_permissions(os_file file, permissions *found) {
  os_file readable CLOSED = reopen(file, READ_CONTROL);
  if (readable < 0) return false;
  DWORD revision,
      code = GetSecurityInfo(handle_of(readable), SE_FILE_OBJECT, DACL_SECURITY_INFORMATION, NULL,
                             NULL, &found->list, NULL, &found->memory);
  SECURITY_DESCRIPTOR_CONTROL control;
  if (code) return errno = cause_of(code), false;
  if (!GetSecurityDescriptorControl(found->memory, &control, &revision)) return fail();
  found->inherits = !(control & SE_DACL_PROTECTED);
  return true;
}

static bool copy_acl(os_file file, os_file old) {
  __attribute__((cleanup(free_permissions))) permissions now = {0}, wanted = {0};
  if (!read_permissions(old, &wanted) || !read_permissions(file, &now)) return false;
  if (!wanted.list) return true; /* as on FAT */
  if (now.list && now.inherits == wanted.inherits && now.list->AclSize == wanted.list->AclSize &&
      !memcmp(now.list, wanted.list, now.list->AclSize))
    return true;
  os_file changeable CLOSED = reopen(file, READ_CONTROL | WRITE_DAC | FILE_READ_ATTRIBUTES);
  if (changeable < 0) return false;
  DWORD parts =
      wanted.inherits ? UNPROTECTED_DACL_SECURITY_INFORMATION : PROTECTED_DACL_SECURITY_INFORMATION;
  DWORD code = SetSecurityInfo(handle_of(changeable), SE_FILE_OBJECT,
                               DACL_SECURITY_INFORMATION | parts, NULL, NULL, wanted.list, NULL);
  return !code || (errno = cause_of(code), false);
}

const char *os_copy_permissions(os_file file, os_file old, const os_info *old_info) {
  (void)old_info;
  return copy_acl(file, old) || errno == EACCES || errno == ENOTSUP ? NULL : "keep its ACL";
}

bool os_sync(os_file file) {
  if (FlushFileBuffers(handle_of(file))) return true;
  fail();
  if (errno == EACCES || errno == ENOTSUP) errno = EINVAL;
  return false;
}

/* ---- Locks ----------------------------------------------------------------------------------- */

/* The byte that tensorstore locks. Nobody can read a locked byte, so it lies beyond any file. */
#define LOCKED_BYTE (UINT64_MAX - 1)

os_file os_open_lock(const char *path, bool *is_new) {
  os_file file = open_patiently(path, GENERIC_READ | GENERIC_WRITE, SHARE_ALL, OPEN_ALWAYS,
                                FILE_FLAG_OPEN_REPARSE_POINT);
  *is_new = file >= 0 && GetLastError() != ERROR_ALREADY_EXISTS;
  os_info info;
  if (file < 0 || *is_new || !os_examine(file, &info) || !info.is_link) return file;
  os_close(file);
  return errno = ELOOP, -1;
}

static int try_lock(os_file file, DWORD kind) {
  OVERLAPPED place = at(LOCKED_BYTE);
  if (LockFileEx(handle_of(file), kind | LOCKFILE_FAIL_IMMEDIATELY, 0, 1, 0, &place)) return 0;
  return GetLastError() == ERROR_LOCK_VIOLATION ? EAGAIN : cause_of(GetLastError());
}

int os_try_lock(os_file file) { return try_lock(file, LOCKFILE_EXCLUSIVE_LOCK); }

void os_unlock(os_file file) {
  OVERLAPPED place = at(LOCKED_BYTE);
  UnlockFileEx(handle_of(file), 0, 1, 0, &place);
}

bool os_is_locked(os_file file) {
  int refusal = try_lock(file, 0);
  if (!refusal) os_unlock(file);
  return refusal == EAGAIN;
}

/* ---- Names ----------------------------------------------------------------------------------- */

static bool examine(const char *path, DWORD flags, os_info *info) {
  os_file file CLOSED = open_existing(path, FILE_READ_ATTRIBUTES, flags);
  return file >= 0 && os_examine(file, info);
}

bool os_examine_name(const char *path, os_info *info) { return examine(path, NOT_FOLLOWING, info); }
bool os_examine_target(const char *path, os_info *info) { return examine(path, FOLLOWING, info); }

bool os_permits(const char *path, os_use use) {
  wchar_t *name FREED = system_path(path);
  if (!name) return false;
  DWORD access = use == OS_WRITING ? FILE_WRITE_DATA : FILE_READ_DATA;
  os_file file CLOSED = open_once(name, access, SHARE_ALL, OPEN_EXISTING, FOLLOWING);
  return file >= 0 || errno == ETXTBSY;
}

bool os_may_replace(const char *path, const os_info *info) {
  return info->is_read_only ? (errno = EACCES, false) : os_permits(path, OS_WRITING);
}

bool os_minds_open_files(void) { return true; }

static os_file open_name(wchar_t *path) {
  return open_once(path, DELETE | FILE_READ_ATTRIBUTES, SHARE_ALL, OPEN_EXISTING, NOT_FOLLOWING);
}

static bool rename_open_file(os_file file, const wchar_t *to, FILE_INFO_BY_HANDLE_CLASS class,
                             DWORD flags) {
  size_t size = wcslen(to) * sizeof *to;
  FILE_RENAME_INFO *request FREED = calloc(1, sizeof *request + size);
  if (!request) return false;
  memcpy(request, &flags, sizeof flags);
  request->FileNameLength = (DWORD)size;
  memcpy((char *)request + offsetof(FILE_RENAME_INFO, FileName), to, size);
  return SetFileInformationByHandle(handle_of(file), class, request, sizeof *request + size) ||
         fail();
}

/* "Access is denied" is also the answer for a target that is open, and for a folder that holds an
 * open file. */
static int why_rename_was_denied(wchar_t *to) {
  if (has_attribute(to, FILE_ATTRIBUTE_DIRECTORY)) return EISDIR;
  if (has_attribute(to, FILE_ATTRIBUTE_READONLY)) return EACCES;
  os_file target CLOSED = open_name(to);
  return target < 0 && errno == EACCES ? EACCES : ETXTBSY;
}

/* As tensorstore does it. The first way replaces a file that is open, but few file systems apart
 * from NTFS have it. Either would let a folder replace a file. */
static bool rename_once(wchar_t *from, wchar_t *to) {
  bool replaces = !has_attribute(from, FILE_ATTRIBUTE_DIRECTORY);
  {
    os_file file CLOSED = open_name(from);
    if (file < 0) return false;
    if (replaces && rename_open_file(file, to, RENAME_EX_CLASS, DO_IT | AS_ON_POSIX)) return true;
  }
  if (MoveFileExW(from, to, MOVEFILE_WRITE_THROUGH | (replaces ? MOVEFILE_REPLACE_EXISTING : 0)))
    return true;
  fail();
  if (errno == EACCES) errno = why_rename_was_denied(to);
  return false;
}

bool os_rename(const char *from, const char *to) {
  wchar_t *old FREED = system_path(from), *new FREED = old ? system_path(to) : NULL;
  if (!new) return false;
  for (uint64_t since = 0; !rename_once(old, new);)
    if (!outwait(&since)) return false;
  return true;
}

bool os_link(const char *from, const char *to) {
  wchar_t *old FREED = system_path(from), *new FREED = old ? system_path(to) : NULL;
  return new && (CreateHardLinkW(new, old, NULL) || fail());
}

/* It is spelt as a temporary file's, in case the process dies. */
static wchar_t *name_aside(const wchar_t *path) {
  char ending[32];
  snprintf(ending, sizeof ending, ".__%08lx%08lx.__tmp", GetCurrentThreadId(),
           (DWORD)(os_monotonic_ns() / TICK_NS));
  wchar_t *wide FREED = widen(ending);
  return wide ? joined(path, wcslen(path), wide, L"") : NULL;
}

static bool delete_open_file(os_file file, const wchar_t *path) {
  DWORD flags = DO_IT | AS_ON_POSIX | EVEN_IF_READ_ONLY;
  if (SetFileInformationByHandle(handle_of(file), DISPOSITION_EX_CLASS, &flags, sizeof flags))
    return true;
  if (has_attribute(path, FILE_ATTRIBUTE_READONLY)) SetFileAttributesW(path, FILE_ATTRIBUTE_NORMAL);
  FILE_DISPOSITION_INFO request = {TRUE};
  return SetFileInformationByHandle(handle_of(file), FileDispositionInfo, &request,
                                    sizeof request) ||
         fail();
}

/* A deleted file can keep its name for as long as it is open, and nobody can then open or create
 * one of that name. So it is first moved aside, as tensorstore does. */
static bool delete_once(wchar_t *path) {
  os_file file CLOSED = open_name(path);
  os_info info;
  if (file < 0 || !os_examine(file, &info)) return false;
  if (!info.is_regular && !info.is_link) return errno = EISDIR, false;
  wchar_t *aside FREED = name_aside(path);
  if (!aside) return false;
  bool is_aside = rename_open_file(file, aside, FileRenameInfo, 0);
  if (delete_open_file(file, is_aside ? aside : path)) return true;
  int cause = errno == EACCES ? ETXTBSY : errno; /* it is mapped into memory */
  if (is_aside) rename_open_file(file, path, FileRenameInfo, 0);
  return errno = cause, false;
}

bool os_delete(const char *path) {
  wchar_t *name FREED = system_path(path);
  if (!name) return false;
  for (uint64_t since = 0; !delete_once(name);)
    if (!outwait(&since)) return false;
  return true;
}

bool os_make_folder(const char *path) {
  wchar_t *name FREED = system_path(path);
  if (!name) return false;
  for (uint64_t since = 0; !CreateDirectoryW(name, NULL);) {
    fail_at(name);
    if (errno == EACCES && has_attribute(name, FILE_ATTRIBUTE_DIRECTORY)) errno = EEXIST;
    if (!outwait(&since)) return false;
  }
  return true;
}

struct os_listing {
  HANDLE search;
  WIN32_FIND_DATAW entry;
  char *name; /* NULL until the first entry is given */
};

os_listing *os_list(const char *folder) {
  wchar_t *path FREED = system_path(folder);
  if (!path) return NULL;
  wchar_t *pattern FREED = joined(path, wcslen(path), after_root(path)[1] ? L"\\" : L"", L"*");
  os_listing *listing = pattern ? calloc(1, sizeof *listing) : NULL;
  if (!listing) return NULL;
  listing->search = FindFirstFileW(pattern, &listing->entry);
  /* Only a root can be as empty as to lack "." too. */
  if (listing->search != INVALID_HANDLE_VALUE || GetLastError() == ERROR_FILE_NOT_FOUND)
    return listing;
  fail_at(pattern);
  return free_pointer(&listing), NULL;
}

const char *os_next_name(os_listing *listing) {
  if (listing->search == INVALID_HANDLE_VALUE) return errno = 0, NULL;
  if (listing->name && !FindNextFileW(listing->search, &listing->entry))
    return errno = GetLastError() == ERROR_NO_MORE_FILES ? 0 : cause_of(GetLastError()), NULL;
  free(listing->name);
  return listing->name = narrow(listing->entry.cFileName);
}

void os_end_listing(os_listing **listing) {
  if (!*listing) return;
  if ((*listing)->search != INVALID_HANDLE_VALUE) FindClose((*listing)->search);
  free((*listing)->name);
  free(*listing);
}

char *os_absolute_path(const char *path) {
  wchar_t *name FREED = system_path(path);
  return name ? respelt(name) : NULL;
}

char *os_real_path(const char *path) {
  enum { LONGEST = 32768 };
  os_file file CLOSED = os_open(path, OS_TO_PIN);
  wchar_t *real FREED = file < 0 ? NULL : calloc(LONGEST, sizeof *real);
  if (!real) return NULL;
  DWORD length = GetFinalPathNameByHandleW(handle_of(file), real, LONGEST, 0);
  /* Some drivers, such as those of RAM disks, cannot tell. */
  return length && length < LONGEST ? respelt(real) : os_absolute_path(path);
}

/* ---- Network file systems -------------------------------------------------------------------- */

bool os_examine_file_system(const char *folder, os_file_system *found) {
  os_file file CLOSED = os_open(folder, OS_TO_PIN);
  if (file < 0) return false;
  FILE_FS_DEVICE_INFORMATION device;
  bool is_known = NtQueryVolumeInformationFile(handle_of(file), &(IO_STATUS_BLOCK){0}, &device,
                                               sizeof device, FileFsDeviceInformation) >= 0;
  *found =
      (os_file_system){.is_coherent = is_known && !(device.Characteristics & IS_REMOTE_DEVICE)};
  return true;
}

void os_ask_server(const char *path) { (void)path; }
bool os_is_stale(os_file file) { return (void)file, false; }

/* ---- Clocks ---------------------------------------------------------------------------------- */

uint64_t os_monotonic_ns(void) {
  LARGE_INTEGER count, rate;
  QueryPerformanceCounter(&count);
  QueryPerformanceFrequency(&rate);
  return (uint64_t)(count.QuadPart / rate.QuadPart * OS_SECOND +
                    count.QuadPart % rate.QuadPart * OS_SECOND / rate.QuadPart);
}

/* Not the precise clock, which runs ahead of the one that files get their times from. */
int64_t os_wall_ns(void) {
  FILETIME now;
  GetSystemTimeAsFileTime(&now);
  return since_1970((int64_t)whole(now.dwHighDateTime, now.dwLowDateTime));
}

/* The shortest real pause may last 16 ms, so one of under a millisecond only yields. */
void os_sleep(int64_t ns) { Sleep((DWORD)(ns / 1000000)); }

/* ---- The process ----------------------------------------------------------------------------- */

uint64_t os_process_id(void) { return GetCurrentProcessId(); }
uint64_t os_open_file_limit(void) { return 1 << 24; }

void os_watch_forks(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  (void)before, (void)in_parent, (void)in_child;
}

int os_count_cpus(void) {
  DWORD_PTR allowed, all;
  if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) && allowed && allowed != all)
    return __builtin_popcountll(allowed);
  return (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

bool os_has_arm_crc32(void) {
  return IsProcessorFeaturePresent(PF_ARM_V8_CRC32_INSTRUCTIONS_AVAILABLE);
}

bool os_start_thread(void *(*run)(void *), void *argument) {
  enum { STACK_BYTES = 4 << 20 };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  pthread_t thread;
  int cause = pthread_create(&thread, &attributes, run, argument);
  pthread_attr_destroy(&attributes);
  return !cause || (errno = cause, false);
}

void os_yield(void) { SwitchToThread(); }

/* ---- Shared libraries ------------------------------------------------------------------------ */

void os_name_library(const char *name, const char *version, char *file, size_t size) {
  (void)version;
  snprintf(file, size, "%s.dll", name);
}

/* Windows has no global scope, so NULL is only the program itself. The current folder and PATH are
 * never searched. */
void *os_load_library(const char *file, const char **why) {
  HMODULE library = NULL;
  wchar_t *name FREED = file ? widen(file) : NULL;
  for (wchar_t *each = name; each && (each = wcschr(each, L'/'));) *each = L'\\';
  if (!file) GetModuleHandleExW(0, NULL, &library);
  if (name) library = LoadLibraryExW(name, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  if (library) return library;
  static _Thread_local char message[512];
  unsigned long code = GetLastError();
  snprintf(message, sizeof message, "%s cannot be loaded (error %lu)", file ? file : "it", code);
  return *why = message, NULL;
}

void *os_find_symbol(void *library, const char *name) {
  return (void *)GetProcAddress(library, name);
}

void os_unload_library(void *library) { FreeLibrary(library); }

#endif
