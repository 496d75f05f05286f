// Tells the thread sanitizer about reads that race by design. In any other build it is nothing.
#pragma once

#ifdef HEADPOND_THREAD_SANITIZER
extern "C" void AnnotateIgnoreReadsBegin(const char* file, int line);
extern "C" void AnnotateIgnoreReadsEnd(const char* file, int line);
#endif

namespace headpond::fs {

// For a scope that reads storage which may be freed and used again meanwhile, and that believes what it has
// read only after checking a version or a generation. Name that check beside it. The scope must store nothing
// shared, since the sanitizer ignores those stores too.
struct [[maybe_unused]] UnlockedRead {
#ifdef HEADPOND_THREAD_SANITIZER
  UnlockedRead() { AnnotateIgnoreReadsBegin(__FILE__, __LINE__); }
  UnlockedRead(const UnlockedRead&) = delete;
  ~UnlockedRead() { AnnotateIgnoreReadsEnd(__FILE__, __LINE__); }
#endif
};

// The same for one word.
template <typename Word>
auto unlocked_get(const Word& word) {
  const UnlockedRead unlocked;
  return word.get();
}

}  // namespace headpond::fs
