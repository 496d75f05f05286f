// Finds the calls of headpond.h at run time, so that one program serves every target.
#pragma once

#include <dlfcn.h>

#include "bench/worker.h"

namespace headpond::bench {

template <typename Function>
Function* find_call(const char* name) {
  void* found = dlsym(RTLD_DEFAULT, name);
  if (found == nullptr) fail(std::string("there is no ") + name + ": run this under `headpond run`");
  return reinterpret_cast<Function*>(found);
}

}  // namespace headpond::bench
