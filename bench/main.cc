// posix-bench: times file calls in a directory. docs/performance.md gives the method.
#include <getopt.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "bench/worker.h"

namespace headpond::bench {
namespace {

constexpr char kMainRows[] = "create,stat,open,rename,unlink,append-128,append-4k,append-1m,write-4k,read-4k";
constexpr char kOtherRows[] = "loop,outside-path,outside-fd,spawn";
constexpr char kUsage[] = R"(usage: posix-bench [OPTION...] [DIRECTORY]
Times file calls under DIRECTORY (default: $HEADPOND_DIR), and prints one JSON object for each row.
  --rows A,B      default: %s
                  others: %s
  --files N       files in all (default: 100000)
  --data-mib N    data in all, in MiB (default: 1024)
  --processes N   processes that share the work (default: 1)
  --shared        all use one directory and one data file (default: one each)
  --in-order      visit files in the order of their creation (default: shuffled)
  --relative      use names relative to the working directory (default: absolute paths)
  --outside DIR   where the outside rows put their file (default: /dev/shm)
)";

std::set<std::string> split(const std::string& list) {
  std::set<std::string> words;
  std::istringstream stream(list);
  for (std::string word; std::getline(stream, word, ',');) words.insert(word);
  return words;
}

uint64_t parse_count(const char* option, const std::string& text, uint64_t most) {
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || *end != '\0' || count < 1 || count > most) {
    fail(std::string(option) + " needs a number from 1 to " + std::to_string(most) + ", not '" + text + "'");
  }
  return count;
}

std::string absolute(const char* path) {
  char resolved[PATH_MAX];
  if (realpath(path, resolved) == nullptr) fail_call("find", path);
  return resolved;
}

Options parse_options(int argc, char** argv) {
  const option known[] = {
      {"rows", required_argument, nullptr, 'r'},     {"files", required_argument, nullptr, 'f'},
      {"data-mib", required_argument, nullptr, 'd'}, {"processes", required_argument, nullptr, 'p'},
      {"outside", required_argument, nullptr, 'o'},  {"shared", no_argument, nullptr, 's'},
      {"in-order", no_argument, nullptr, 'i'},       {"relative", no_argument, nullptr, 'l'},
      {"help", no_argument, nullptr, 'h'},           {}};
  Options options;
  options.rows = split(kMainRows);
  for (int key = 0; (key = getopt_long(argc, argv, "h", known, nullptr)) != -1;) {
    switch (key) {
      case 'r': options.rows = split(optarg); break;
      case 'f': options.files = parse_count("--files", optarg, 1'000'000'000); break;
      case 'd': options.data_bytes = parse_count("--data-mib", optarg, 1 << 20) << 20; break;
      case 'p':
        options.processes = static_cast<int>(parse_count("--processes", optarg, kMaxProcesses));
        break;
      case 'o': options.outside = absolute(optarg); break;
      case 's': options.shared = true; break;
      case 'i': options.in_order = true; break;
      case 'l': options.relative = true; break;
      case 'h': std::printf(kUsage, kMainRows, kOtherRows); std::exit(0);
      default: fail("see --help");
    }
  }
  for (const std::string& row : options.rows) {
    if (!split(kMainRows).contains(row) && !split(kOtherRows).contains(row)) {
      fail("there is no row '" + row + "': see --help");
    }
  }
  if (std::min(options.files, options.data_bytes >> 20) < static_cast<uint64_t>(options.processes)) {
    fail("each process needs at least one file and one MiB: raise --files or --data-mib");
  }
  const char* parent = optind < argc ? argv[optind] : std::getenv("HEADPOND_DIR");
  if (parent == nullptr || optind + 1 < argc) fail("name one directory to work in: see --help");
  options.directory = absolute(parent) + "/XXXXXX";
  return options;
}

Team& make_team(int processes) {
  void* memory = mmap(nullptr, sizeof(Team), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail_call("map", "shared memory");
  Team& team = *static_cast<Team*>(memory);
  pthread_barrierattr_t attributes;
  pthread_barrierattr_init(&attributes);
  pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&team.barrier, &attributes, processes);
  return team;
}

// A loop can be over before the scheduler would have spread the workers out.
void pin_to_own_cpu(int rank) {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) != 0) return;
  int to_skip = rank % CPU_COUNT(&cpus);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &cpus) && to_skip-- != 0) CPU_CLR(cpu, &cpus);
  }
  sched_setaffinity(0, sizeof cpus, &cpus);
}

void work(const Worker& worker) {
  if (worker.options().processes > 1) pin_to_own_cpu(worker.rank());
  const std::string name = worker.directory();
  const char* directory = name.c_str();
  if (worker.is_owner() && mkdir(directory, 0755) != 0) fail_call("mkdir", directory);
  worker.wait_for_all();
  if (worker.options().relative && chdir(directory) != 0) fail_call("chdir", directory);
  run_name_rows(worker);
  run_data_rows(worker);
  run_overhead_rows(worker);
  worker.wait_for_all();
  if (worker.is_owner() && rmdir(directory) != 0) fail_call("rmdir", directory);
}

void work_in_children(const Options& options, Team& team) {
  const pid_t parent = getpid();
  for (int rank = 0; rank < options.processes; ++rank) {
    const pid_t child = fork();
    if (child < 0) fail_call("fork", "a worker");
    if (child > 0) continue;
    // If one worker fails the others would wait for it for ever.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() == parent) work(Worker(options, team, rank));
    _exit(0);
  }
  for (int status = 0; wait(&status) > 0;) {
    if (WIFSIGNALED(status)) fail("a worker died of signal " + std::to_string(WTERMSIG(status)));
    if (status != 0) _exit(1);
  }
}

}  // namespace
}  // namespace headpond::bench

int main(int argc, char** argv) {
  using namespace headpond::bench;
  Options options = parse_options(argc, argv);
  if (mkdtemp(options.directory.data()) == nullptr) fail_call("mkdir", options.directory.c_str());
  Team& team = make_team(options.processes);
  if (options.processes == 1) {
    work(Worker(options, team, 0));
  } else {
    work_in_children(options, team);
  }
  if (rmdir(options.directory.c_str()) != 0) fail_call("rmdir", options.directory.c_str());
}
