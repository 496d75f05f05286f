#include "services/container/libraries.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "services/base/descriptor.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"

namespace headpond::services {
namespace {

std::string listing_of(const std::string& file) {
  const Descriptor output(memfd_create("libraries", MFD_CLOEXEC));
  if (!output) return "";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDERR_FILENO);
  const std::vector<std::string> words = {loader_path(), "--list", file};
  const std::vector<std::string> environment = {"LD_LIBRARY_PATH=" +
                                                variable("LD_LIBRARY_PATH").value_or("")};
  pid_t child = 0;
  if (posix_spawn(&child, words[0].c_str(), &actions, nullptr, pointers_to(words).data(),
                  pointers_to(environment).data()) == 0) {
    uninterrupted([&] { return waitpid(child, nullptr, 0); });
  }
  posix_spawn_file_actions_destroy(&actions);
  return read_file("/proc/self/fd/" + std::to_string(output.get())).value_or("");
}

}  // namespace

std::string loader_path() {
  Dl_info loader{};
  return dladdr(reinterpret_cast<void*>(getauxval(AT_BASE)), &loader) != 0 ? loader.dli_fname : "";
}

std::string libpmem_path() {
  void* library = dlopen("libpmem.so.1", RTLD_LAZY);
  link_map* object = nullptr;
  return library != nullptr && dlinfo(library, RTLD_DI_LINKMAP, &object) == 0 ? object->l_name : "";
}

std::map<std::string, std::string> libraries_of(const std::string& file) {
  constexpr std::string_view kArrow = " => ";
  std::map<std::string, std::string> libraries;
  for (const std::string& line : split(listing_of(file), "\n")) {  // NAME => PATH (0xADDRESS)
    const size_t arrow = line.find(kArrow);
    const size_t end = line.rfind(" (0x");
    if (arrow == std::string::npos || end == std::string::npos || end <= arrow + kArrow.size()) continue;
    const std::string name(trim(std::string_view(line).substr(0, arrow)));
    if (!name.starts_with('/'))
      libraries[name] = line.substr(arrow + kArrow.size(), end - arrow - kArrow.size());
  }
  return libraries;
}

}  // namespace headpond::services
