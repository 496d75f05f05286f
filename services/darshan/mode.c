// A preload that chooses Darshan's mode for each process, before Darshan's constructor runs.
//
// Without DARSHAN_ENABLE_NONMPI only MPI programs are logged. With it everything is, launchers and Headpond's
// own commands too, and each rank of an MPI program writes a log as if it ran alone.
#include "services/darshan/mode.h"

#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static bool is_part_of_the_work(const char* program) {
  static const char* const kOthers[] = {"headpond", "plan-hook", "fusermount3", "mpiexec*", "mpirun*",
                                        "hydra_*",  "orted",     "orterun",     "prted",    "prterun",
                                        "srun",     "sbatch",    "salloc"};
  for (size_t index = 0; index < sizeof kOthers / sizeof *kOthers; ++index) {
    if (fnmatch(kOthers[index], program, 0) == 0) return false;
  }
  return true;
}

// The address of a function that Darshan does not wrap, in the MPI that a loaded library is or needs.
static void* mpi_behind(const char* name) {
  void* library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  if (library == NULL) return NULL;
  void* function = dlsym(library, "PMPI_Comm_dup");
  dlclose(library);
  return function;
}

// Darshan has brought MPI into every process, so only the program's own libraries, and theirs, can tell.
static void* mpi_of_program(void) {
  const ElfW(Dyn)* dynamic = _r_debug.r_map->l_ld;
  const char* names = NULL;
  for (const ElfW(Dyn)* entry = dynamic; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_STRTAB) names = (const char*)entry->d_un.d_ptr;
  }
  void* mpi = NULL;
  for (const ElfW(Dyn)* entry = dynamic; names != NULL && mpi == NULL && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_NEEDED) mpi = mpi_behind(names + entry->d_un.d_val);
  }
  return mpi;
}

// The path of Darshan's runtime, or null if that was built without MPI.
static const char* darshan_with_mpi(void) {
  Dl_info place;
  const void* wrapper = dlsym(RTLD_DEFAULT, "PMPI_Init");
  if (wrapper == NULL || dladdr(wrapper, &place) == 0) return NULL;
  return strstr(place.dli_fname, "/libdarshan.so") != NULL ? place.dli_fname : NULL;
}

static char at_start[] = "DARSHAN_ENABLE_NONMPI=1";
static char at_mpi_init[] = HEADPOND_DARSHAN_MODE_VARIABLE "=1";
static char never[] = "DARSHAN_DISABLE=" HEADPOND_DARSHAN_MODE_VARIABLE;

// One entry takes turns as all three variables, so a child can choose anew. setenv will not do: bash has its
// own, and after a call this early its getenv sees no other variable.
static void start_darshan(char* when) {
  for (char** entry = environ; entry != NULL && *entry != NULL; ++entry) {
    const bool is_at_start = strncmp(*entry, at_start, strlen(at_start) - 1) == 0;  // With any value.
    if (is_at_start || strcmp(*entry, at_mpi_init) == 0 || strcmp(*entry, never) == 0) *entry = when;
  }
}

static void choose_mode(void) {
  start_darshan(at_mpi_init);
  if (!is_part_of_the_work(program_invocation_short_name)) return;
  const void* own = mpi_of_program();
  const char* darshan = own != NULL ? darshan_with_mpi() : NULL;
  if (darshan == NULL) {
    start_darshan(at_start);
    return;
  }
  if (mpi_behind(darshan) == own) return;
  start_darshan(never);  // Or it would hand its own MPI's handles to the program's, which aborts.
  dprintf(STDERR_FILENO, "headpond: Darshan was built for another MPI than %s, which gets no log\n",
          program_invocation_short_name);
}

__attribute__((constructor)) static void start(void) {
  const int error = errno;
  choose_mode();
  dlerror();  // Or the program would find our failed searches there.
  errno = error;
}
