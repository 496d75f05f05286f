// A package or a tarball is not where it was built for, so the plugin looks for the command from its own
// place.
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "slurm/plugin.h"

__attribute__((constructor)) static void find_command(void) {
  static char found[PATH_MAX];
  Dl_info self;
  char place[PATH_MAX];
  struct stat plugin;
  if (dladdr(found, &self) == 0 || realpath(self.dli_fname, place) == NULL || stat(place, &plugin) != 0)
    return;
  *strrchr(place, '/') = '\0';

  char* beside = NULL;
  if (asprintf(&beside, "%s/%s", place, HEADPOND_COMMAND_FROM_LIBRARY) < 0) return;
  // Root runs it. If the plugin was copied alone, whatever lies there may be somebody else's.
  struct stat command;
  if (realpath(beside, found) != NULL && stat(found, &command) == 0 && command.st_uid == plugin.st_uid) {
    command_path = found;
  }
  free(beside);
}
