"""Children that libc's fork did not make, as sandboxes and container runtimes make theirs."""

import pytest

# Starts more children, one after another, than the buffer has slots for threads.
PROGRAM = r"""
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
static char stack[1 << 18];
static int use_buffer(void* unused) {
  struct stat status;
  return stat(getenv("HEADPOND_DIR"), &status) != 0;
}
int main(int argc, char** argv) {
  if (use_buffer(NULL)) return 1;
  for (int i = 0; i < 600; ++i) {
    int status;
    pid_t child = argv[1][0] == 'c' ? clone(use_buffer, stack + sizeof stack, SIGCHLD, NULL)
                                    : syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child == 0) _exit(use_buffer(NULL));
    if (waitpid(child, &status, 0) != child || status != 0) return 2;
  }
  return execlp("sh", "sh", "-c", "echo done", NULL);
}
"""


@pytest.mark.parametrize("way", ["clone", "syscall"])
def test_child_of_a_bare_clone_gives_its_slot_back_when_it_ends(headpond, compile_program, way):
    done = headpond("run", "--size", "16M", "--no-fuse", "--", compile_program(PROGRAM), way)
    assert done.stdout == "done\n"
