// What follows fork, vfork and exec.
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/file.h>

#include "tests/programs/scenario.h"

static int locked_by_another(const char* name) {
  const pid_t child = fork();
  if (child == 0) _exit(lockf(open(path(name), O_RDWR), F_TEST, 0) != 0);
  return status_of(child) != 0;
}

SCENARIO(then_write_to_ten) {
  say(10, "exec,");
  FAILS(fcntl(11, F_GETFD), EBADF);
  for (int number = 12; number < 100; ++number) FAILS(fcntl(number, F_GETFD), EBADF);
}

SCENARIO(one_offset_is_shared_across_fork_and_exec) {
  const int file = create("log", "parent,");
  CHECK(dup2(file, 10) == 10 && dup3(file, 11, O_CLOEXEC) == 11);
  IN_CHILD {
    say(10, "fork,");
    become("then_write_to_ten");
  }
  say(file, "end");
  CHECK(contains(path("log"), "parent,fork,exec,end"));
}

SCENARIO(a_child_keeps_a_deleted_file_that_its_parent_closes) {
  int go[2];
  char got[8] = "";
  const int file = create("file", "kept");
  CHECK(pipe(go) == 0 && unlink(path("file")) == 0);
  const pid_t child = fork();
  if (child == 0) _exit(read(go[0], got, 1) != 1 || pread(file, got, 7, 0) != 4 || strcmp(got, "kept") != 0);
  CHECK(close(file) == 0);
  create("other", "reused");
  say(go[1], "!");
  expect_success(child);
}

SCENARIO(a_failed_exec_changes_nothing) {
  const int file = create("file", "a");
  CHECK(lockf(file, F_LOCK, 0) == 0 && chdir(directory) == 0);
  FAILS(execl("/dev/null", "null", (char*)NULL), EACCES);
  say(file, "b");
  CHECK(locked_by_another("file") && contains("file", "ab"));
  CHECK(dup(0) == file + 1 && fcntl(file, F_GETFD) == 0);
}

SCENARIO(then_check_locks) {
  CHECK(locked_by_another("kept") && !locked_by_another("dropped"));
  CHECK(close(10) == 0 && !locked_by_another("kept"));
}

SCENARIO(record_locks_survive_exec_with_their_descriptor) {
  const int kept = create("kept", ""), dropped = create("dropped", "");
  CHECK(dup2(kept, 10) == 10 && close(kept) == 0 && fcntl(dropped, F_SETFD, FD_CLOEXEC) == 0);
  CHECK(lockf(10, F_LOCK, 0) == 0 && lockf(dropped, F_LOCK, 0) == 0);
  become("then_check_locks");
}

SCENARIO(a_killed_holder_has_no_locks_once_it_is_waited_for) {
  int ready[2];
  char byte;
  const int file = create("file", "");
  CHECK(pipe(ready) == 0);
  const pid_t child = fork();
  if (child == 0) {
    const int own = open(path("file"), O_RDWR);
    CHECK(flock(own, LOCK_EX) == 0 && lockf(own, F_LOCK, 0) == 0);
    say(ready[1], "!");
    pause();
  }
  CHECK(read(ready[0], &byte, 1) == 1);
  FAILS(flock(file, LOCK_SH | LOCK_NB), EWOULDBLOCK);
  CHECK(kill(child, SIGKILL) == 0 && WIFSIGNALED(status_of(child)));
  CHECK(flock(file, LOCK_EX | LOCK_NB) == 0 && lockf(file, F_TLOCK, 0) == 0);
}

SCENARIO(then_write_here) {
  say(open("made", O_WRONLY | O_CREAT, 0666), "here");
  say(10, "spawned");
}

SCENARIO(a_spawned_child_acts_on_its_own_descriptors_and_directory) {
  char here[4096];
  const int file = create("parent", "");
  CHECK(dup2(file, 10) == 10 && mkdir(path("sub"), 0755) == 0 && chdir(directory) == 0);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addclose(&actions, file);
  posix_spawn_file_actions_addchdir_np(&actions, "sub");
  posix_spawn_file_actions_addopen(&actions, 10, "child", O_WRONLY | O_CREAT, 0644);
  char* arguments[] = {(char*)program, "then_write_here", (char*)directory, NULL};
  pid_t child;
  CHECK(posix_spawn(&child, program, &actions, NULL, arguments, environ) == 0);
  expect_success(child);
  say(file, "a");
  say(10, "b");
  CHECK(strcmp(getcwd(here, sizeof here), directory) == 0);
  CHECK(contains("parent", "ab") && contains("sub/child", "spawned") && contains("sub/made", "here"));
}

static int change_everything(void* file) {
  umask(0777);
  return close(*(int*)file) != 0 || chdir("/") != 0;
}

static int append_word(void* file) { return write(*(int*)file, "clone,", 6) != 6 || close(*(int*)file) != 0; }

static char stack[1 << 18] __attribute__((aligned(16)));

SCENARIO(a_child_that_shares_memory_leaves_its_parent_alone) {
  struct stat status;
  int file = create("file", "");
  umask(022);
  CHECK(chdir(directory) == 0);
  expect_success(clone(change_everything, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, &file));
  say(file, "still open");
  CHECK(mkdir("made", 0777) == 0 && stat(path("made"), &status) == 0 && (status.st_mode & 0777) == 0755);
}

SCENARIO(a_child_on_a_new_stack_has_its_own_references) {
  int file = create("file", "");
  expect_success(clone(append_word, stack + sizeof stack, SIGCHLD, &file));
  say(file, "parent");
  CHECK(contains(path("file"), "clone,parent"));
}

SCENARIO(then_check_directory) {
  char here[4096];
  CHECK(strcmp(getcwd(here, sizeof here), path("new")) == 0 && contains("file", "text"));
}

SCENARIO(the_working_directory_follows_a_rename_and_exec) {
  CHECK(mkdir(path("old"), 0755) == 0 && chdir(path("old")) == 0);
  close(create("old/file", "text"));
  CHECK(rename(path("old"), path("new")) == 0);
  become("then_check_directory");
}

SCENARIO(then_check_deleted_directory) {
  char here[4096];
  CHECK(getcwd(here, sizeof here) == NULL && errno == ENOENT);
  FAILS(open("file", O_WRONLY | O_CREAT, 0644), ENOENT);
}

SCENARIO(nothing_can_be_made_in_a_deleted_working_directory) {
  CHECK(mkdir(path("gone"), 0755) == 0 && chdir(path("gone")) == 0 && rmdir(path("gone")) == 0);
  CHECK(mkdir(path("gone"), 0755) == 0);
  become("then_check_deleted_directory");
}

SCENARIO(a_change_of_user_takes_effect_at_once) {
  if (geteuid() != 0) return;
  struct stat status;
  CHECK(fchmod(create("secret", ""), 0600) == 0 && chmod(directory, 0777) == 0 && chdir(directory) == 0);
  CHECK(seteuid(1234) == 0);
  FAILS(open("secret", O_RDONLY), EACCES);
  CHECK(access("secret", R_OK) == 0);
  CHECK(mkdir("theirs", 0700) == 0 && stat("theirs", &status) == 0 && status.st_uid == 1234);
  CHECK(seteuid(0) == 0 && open("secret", O_RDONLY) >= 0);
}
