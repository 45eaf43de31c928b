/* What macOS and the BSDs do in their own way. */
#include "os/os.h"

#if defined __APPLE__ || (defined __unix__ && !defined __linux__)
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "os/posix.h"

#ifdef __APPLE__
#include <copyfile.h>

const char *posix_copy_attributes(os_file file, os_file old) {
  if (fcopyfile(old, file, NULL, COPYFILE_ACL | COPYFILE_XATTR) == 0) return NULL;
  return posix_is_forbidden(errno) ? NULL : "keep its extended attributes";
}

bool os_has_arm_crc32(void) { return true; }
#else
const char *posix_copy_attributes(os_file file, os_file old) { return (void)file, (void)old, NULL; }
bool os_has_arm_crc32(void) { return false; }
#endif

bool os_examine_file_system(const char *folder, os_file_system *found) {
  struct statfs system;
  if (statfs(folder, &system)) return false;
  *found = (os_file_system){system.f_flags & MNT_LOCAL, !strcmp(system.f_fstypename, "nfs")};
  return true;
}

bool os_is_stale(os_file file) { return (void)file, false; }

int os_count_cpus(void) { return (int)sysconf(_SC_NPROCESSORS_ONLN); }

#endif
