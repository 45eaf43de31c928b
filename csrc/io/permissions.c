#include "io/permissions.h"

#include <errno.h>
#include <unistd.h>

/* Only root can keep the owner, and only a member the group; the rest is the best that can be. */
static void keep_ownership(int fd, const struct stat *old) {
  if (fchown(fd, old->st_uid, old->st_gid) && fchown(fd, (uid_t)-1, old->st_gid)) return;
}

#ifdef __linux__
#include <sys/xattr.h>

#define MAX_ATTRIBUTE_BYTES (64 * KIB) /* the kernel's limit, for a value and for all names */

static bool is_forbidden(int cause) {
  return cause == EPERM || cause == EACCES || cause == ENOTSUP;
}

/* Linux keeps an ACL as an extended attribute. */
static shard_status keep_attributes(int fd, int old, shard_error *error) {
  fremovexattr(fd, "system.posix_acl_access"); /* the folder's default, which may grant more */
  SCRATCH(room);
  TRY(buffer_reserve(&room, 2 * MAX_ATTRIBUTE_BYTES, error));
  char *names = (char *)room.data, *value = names + MAX_ATTRIBUTE_BYTES;
  ssize_t size = flistxattr(old, NULL, 0);
  if (size > 0) size = flistxattr(old, names, MAX_ATTRIBUTE_BYTES);
  if (size < 0 && !is_forbidden(errno)) return fail_os(error, errno, "list its attributes");
  for (char *name = names; name - names < size; name += strlen(name) + 1) {
    /* These are signatures of the old contents. */
    if (!strcmp(name, "security.ima") || !strcmp(name, "security.evm")) continue;
    ssize_t length = fgetxattr(old, name, value, MAX_ATTRIBUTE_BYTES);
    if ((length < 0 || fsetxattr(fd, name, value, (size_t)length, 0)) && errno != ENODATA &&
        !is_forbidden(errno))
      return fail_os(error, errno, "keep its extended attributes");
  }
  return SHARD_OK;
}

#elif defined __APPLE__
#include <copyfile.h>

static shard_status keep_attributes(int fd, int old, shard_error *error) {
  if (fcopyfile(old, fd, NULL, COPYFILE_ACL | COPYFILE_XATTR) == 0) return SHARD_OK;
  if (errno == EPERM || errno == EACCES || errno == ENOTSUP) return SHARD_OK;
  return fail_os(error, errno, "keep its extended attributes");
}

#else
static shard_status keep_attributes(int fd, int old, shard_error *error) {
  (void)fd, (void)old, (void)error;
  return SHARD_OK;
}
#endif

shard_status keep_permissions(int fd, const source *old, shard_error *error) {
  keep_ownership(fd, &old->stat);
  TRY(keep_attributes(fd, old->fd, error));
  fchmod(fd, old->stat.st_mode & 07777); /* undoes the umask, where modes exist */
  return SHARD_OK;
}
