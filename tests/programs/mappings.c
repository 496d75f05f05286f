// Mappings of files.
#include <signal.h>
#include <sys/mman.h>

#include "tests/programs/scenario.h"

static const size_t kPage = 4096, kMebibyte = 1 << 20;
enum { kReadWrite = PROT_READ | PROT_WRITE };

static char* map(int file, size_t length, int protection, int flags) {
  char* memory = mmap(NULL, length, protection, flags, file, 0);
  CHECK(memory != MAP_FAILED);
  return memory;
}

static char byte_at(int file, size_t offset) {
  char byte = '?';
  CHECK(pread(file, &byte, 1, offset) == 1);
  return byte;
}

// Its pages are written in turn with another file's, so they are unlikely to be side by side.
static int scattered(size_t pages) {
  char page[4096];
  const int file = create("file", ""), neighbour = create("neighbour", "");
  for (size_t index = pages; index-- > 0;) {
    CHECK(pwrite(file, memset(page, 'a' + (int)index, kPage), kPage, index * kPage) > 0);
    CHECK(write(neighbour, memset(page, '#', kPage), kPage) > 0);
  }
  return file;
}

SCENARIO(mremap_shows_more_of_the_same_file) {
  const int file = scattered(8);
  char* memory = map(file, 3 * kPage, kReadWrite, MAP_SHARED);
  CHECK(munmap(memory + 2 * kPage, kPage) == 0);
  CHECK(mremap(memory, 2 * kPage, 3 * kPage, 0) == memory && memory[2 * kPage] == 'c');
  memory = mremap(memory, 3 * kPage, 8 * kPage, MREMAP_MAYMOVE);
  for (size_t index = 0; index < 8; ++index) CHECK(memory[index * kPage] == 'a' + (int)index);
  memory[7 * kPage] = '!';
  CHECK(byte_at(file, 7 * kPage) == '!');
  const char* second = mremap(memory + 7 * kPage, 0, kPage, MREMAP_MAYMOVE);
  CHECK(second != MAP_FAILED && second[0] == '!');
}

SCENARIO(a_moved_private_mapping_keeps_its_own_changes) {
  const int file = scattered(8);
  char* memory = map(file, 4 * kPage, kReadWrite, MAP_PRIVATE);
  char* target = map(-1, 8 * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS);
  memory[0] = memory[3 * kPage] = '!';
  CHECK(mremap(memory, 4 * kPage, 8 * kPage, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
  CHECK(target[0] == '!' && target[kPage] == 'b' && target[3 * kPage] == '!' && target[7 * kPage] == 'h');
  CHECK(byte_at(file, 0) == 'a');
}

SCENARIO(a_private_mapping_that_is_made_writable_leaves_its_file_alone) {
  const int file = scattered(4);
  char* memory = map(file, 4 * kPage, PROT_READ, MAP_PRIVATE);
  CHECK(memory[kPage] == 'b' && mprotect(memory + kPage, 2 * kPage, kReadWrite) == 0);
  memory[kPage] = '!';
  CHECK(mprotect(memory, 4 * kPage, PROT_READ) == 0 && mprotect(memory, 4 * kPage, kReadWrite) == 0);
  CHECK(memory[0] == 'a' && memory[kPage] == '!' && memory[2 * kPage] == 'c' && byte_at(file, kPage) == 'b');
}

SCENARIO(a_mapping_outlives_its_file_in_a_child) {
  int go[2];
  char byte;
  const int file = scattered(4);
  char* memory = map(file, 4 * kPage, PROT_READ, MAP_SHARED);
  CHECK(pipe(go) == 0 && close(file) == 0 && unlink(path("file")) == 0);
  CHECK(munmap(memory + kPage, kPage) == 0);
  const pid_t child = fork();
  if (child == 0) _exit(read(go[0], &byte, 1) != 1 || memory[0] != 'a' || memory[3 * kPage] != 'd');
  CHECK(munmap(memory, 4 * kPage) == 0);
  char* filler = memset(malloc(kMebibyte), '#', kMebibyte);
  for (int index = 0, other = create("other", ""); index < 256; ++index)
    CHECK(write(other, filler, kPage) > 0);
  free(filler);
  say(go[1], "!");
  expect_success(child);
}

SCENARIO(a_mapping_larger_than_the_pool_sees_its_file_grow) {
  const int file = create("file", "start"), copy = create("copy", "");
  const volatile char* memory = map(file, kMebibyte << 16, PROT_READ, MAP_SHARED);
  CHECK(memory[0] == 's');
  const pid_t child = fork();
  if (child == 0) _exit(memory[40 * kMebibyte]);
  CHECK(WTERMSIG(status_of(child)) == SIGBUS);
  IN_CHILD {
    CHECK(pwrite(file, "far", 3, 40 * kMebibyte) == 3 && pwrite(file, "near", 4, 20 * kMebibyte) == 4);
  }
  CHECK(memory[40 * kMebibyte] == 'f');
  CHECK(write(copy, (const char*)memory + 20 * kMebibyte, 4) == 4 && contains(path("copy"), "near"));
}

SCENARIO(a_sparse_file_larger_than_the_pool_can_be_mapped) {
  const int file = create("file", "");
  const size_t size = kMebibyte << 14;
  CHECK(ftruncate(file, size) == 0);
  char* memory = map(file, size, PROT_READ, MAP_SHARED);
  CHECK(mprotect(memory, size, kReadWrite) == 0);
  memory[size / 2] = memory[size - 1] = '!';
  CHECK(msync(memory, size, MS_SYNC) == 0 && munmap(memory, size) == 0);
  CHECK(byte_at(file, size / 2) == '!' && byte_at(file, size - 1) == '!' && byte_at(file, 0) == '\0');
}

SCENARIO(a_read_only_descriptor_gives_no_writable_shared_mapping) {
  create("file", "text");
  const int file = open(path("file"), O_RDONLY);
  FAILS(mmap(NULL, kPage, kReadWrite, MAP_SHARED, file, 0), EACCES);
  FAILS(mprotect(map(file, kPage, PROT_READ, MAP_SHARED), kPage, kReadWrite), EACCES);
  CHECK(mprotect(map(file, kPage, PROT_READ, MAP_PRIVATE), kPage, kReadWrite) == 0);
}

SCENARIO(memory_that_replaces_a_mapping_is_not_the_file) {
  const int file = scattered(4);
  char* memory = map(file, 2 * kPage, kReadWrite, MAP_SHARED);
  CHECK(mmap(memory, kPage, kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == memory);
  memory[0] = '!';
  const char* grown = mremap(memory, kPage, 3 * kPage, MREMAP_MAYMOVE);
  CHECK(grown[0] == '!' && grown[kPage] == '\0' && memory[kPage] == 'b' && byte_at(file, 0) == 'a');
}
