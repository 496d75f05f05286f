// plan-hook: writes the patch plan of a library to standard output. The build and install() run it.
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string_view>

#include "client/hook/planner/planner.h"

namespace headpond::hook {
namespace {

void list_sites(std::span<const Site> sites) {
  for (const Site& site : sites) {
    std::printf("%#x number=%s", site.end,
                site.number == kAnyNumber ? "any" : std::to_string(site.number).c_str());
    std::printf(site.patchable() ? " moved=%d" : " unpatchable", site.moved_bytes);
    if (site.relay != 0) std::printf(" relay=%#x", site.relay);
    if (site.has(Site::kDetour)) std::printf(" detour");
    if (site.recheck_bytes != 0) std::printf(" recheck");
    std::puts(site.has(Site::kWideVectors) ? " wide-vectors" : "");
  }
}

void run(const char* path, bool list) {
  const Image image = load_image(path);
  const std::vector<Site> sites = plan_image(image);
  if (sites.empty()) throw std::runtime_error("it makes no system call");
  if (list) {
    list_sites(sites);
  } else {
    const PlanHeader header = make_plan_header(image.identity, sites);
    std::fwrite(&header, sizeof header, 1, stdout);
    std::fwrite(sites.data(), sizeof(Site), sites.size(), stdout);
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) throw std::runtime_error(std::strerror(errno));
}

}  // namespace
}  // namespace headpond::hook

int main(int argc, char** argv) {
  const bool list = argc > 1 && std::string_view(argv[1]) == "--list";
  if (argc != (list ? 3 : 2)) {
    std::fputs("usage: plan-hook [--list] LIBRARY\n", stderr);
    return 2;
  }
  try {
    headpond::hook::run(argv[argc - 1], list);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cannot plan the patches for %s: %s\n", argv[argc - 1], error.what());
    return 1;
  }
  return 0;
}
