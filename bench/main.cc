// posix-bench: times file calls in a directory. docs/performance.md gives the method.
#include <getopt.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <sstream>

#include "bench/api.h"
#include "bench/worker.h"

namespace headpond::bench {
namespace {

constexpr char kMainRows[] = "create,stat,open,rename,unlink,append-128,append-4k,append-1m,write-4k,read-4k";
constexpr char kOtherRows[] = "loop,outside-path,outside-fd,syscall,spawn";
constexpr char kUsage[] = R"(usage: posix-bench [OPTION...] [DIRECTORY]
Times file calls under DIRECTORY (default: $HEADPOND_DIR), and prints one JSON object for each row.
  --workload W    calls (the default), or one of:
                 %s
  --rows A,B      of the workload "calls". Default: %s
                  others: %s
  --files N       files in all (default: 100000)
  --data-mib N    data in all, in MiB (default: 1024)
  --operations N  for each row and process, in workloads other than "calls" (default: 100000)
  --depth N       levels of directories above the files of "scale" (default: none)
  --directories N directories that "fill" makes (default: 1)
  --processes N   processes that share the work (default: 1)
  --shared        all use one directory and one data file (default: one each)
  --in-order      visit files in the order of their creation (default: shuffled)
  --relative      use names relative to the working directory (default: absolute paths)
  --no-path-cache switch Headpond's cache of whole paths off
  --outside DIR   where the outside rows put their file (default: /dev/shm)
)";

void run_calls(const Worker& worker) {
  run_name_rows(worker);
  run_data_rows(worker);
  run_overhead_rows(worker);
}

struct Workload {
  const char* name;
  void (*run)(const Worker&);
  bool is_parallel;
  bool leaves_files;
};
constexpr Workload kWorkloads[] = {
    {"calls", run_calls, true, false},
    {"fxmark", run_fxmark, true, false},
    {"mail-server", run_mail_server, true, false},
    {"file-server", run_file_server, true, false},
    {"small-files", run_small_files, false, false},
    {"get-put", run_get_put, false, false},
    {"copy", run_copy, false, false},
    {"scale", run_scale, false, true},
    {"fill", run_fill, false, true},
    {"synced", run_synced, false, false},
    {"checkpoints", run_checkpoints, false, false},
};

const Workload& workload_of(const Options& options) {
  for (const Workload& workload : kWorkloads) {
    if (options.workload == workload.name) return workload;
  }
  fail("there is no workload '" + options.workload + "': see --help");
}

[[noreturn]] void print_usage() {
  std::string names;
  for (const Workload& workload : std::span(kWorkloads).subspan(1)) names.append(" ").append(workload.name);
  std::printf(kUsage, names.c_str(), kMainRows, kOtherRows);
  std::exit(0);
}

std::set<std::string> split(const std::string& list) {
  std::set<std::string> words;
  std::istringstream stream(list);
  for (std::string word; std::getline(stream, word, ',');) words.insert(word);
  return words;
}

// These two do without realpath and mkdtemp, whose inner calls escape a preload that wraps libc's functions.
std::string absolute(std::string path) {
  char working[PATH_MAX];
  if (!path.starts_with('/')) {
    if (getcwd(working, sizeof working) == nullptr) fail_call("find", "the working directory");
    path.insert(0, std::string(working) + "/");
  }
  return path.substr(0, path.find_last_not_of('/') + 1);
}

std::string make_own_directory(const std::string& parent) {
  for (int number = 100'000 + getpid() % 800'000;; ++number) {
    std::string path = parent + "/" + std::to_string(number);
    if (mkdir(path.c_str(), 0700) == 0) return path;
    if (errno != EEXIST) fail_call("mkdir", path.c_str());
  }
}

Options parse_options(int argc, char** argv) {
  const option known[] = {{"rows", required_argument, nullptr, 'r'},
                          {"files", required_argument, nullptr, 'f'},
                          {"data-mib", required_argument, nullptr, 'd'},
                          {"processes", required_argument, nullptr, 'p'},
                          {"outside", required_argument, nullptr, 'o'},
                          {"shared", no_argument, nullptr, 's'},
                          {"in-order", no_argument, nullptr, 'i'},
                          {"relative", no_argument, nullptr, 'l'},
                          {"workload", required_argument, nullptr, 'w'},
                          {"operations", required_argument, nullptr, 'n'},
                          {"depth", required_argument, nullptr, 'e'},
                          {"directories", required_argument, nullptr, 'D'},
                          {"no-path-cache", no_argument, nullptr, 'c'},
                          {"help", no_argument, nullptr, 'h'},
                          {}};
  Options options;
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
      case 'w': options.workload = optarg; break;
      case 'n': options.operations = parse_count("--operations", optarg, 1'000'000'000); break;
      case 'e': options.depth = static_cast<int>(parse_count("--depth", optarg, 100)); break;
      case 'D': options.directories = parse_count("--directories", optarg, 1'000'000'000); break;
      case 'c': options.path_cache = false; break;
      case 'h': print_usage();
      default: fail("see --help");
    }
  }
  if (!workload_of(options).is_parallel && options.processes > 1) {
    fail("the workload '" + options.workload + "' runs in one process: leave --processes out");
  }
  if (options.workload != "calls" && !options.rows.empty()) fail("--rows is for the workload 'calls' alone");
  if (options.workload == "calls" && options.rows.empty()) options.rows = split(kMainRows);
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
  options.directory = absolute(parent);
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
  if (!worker.options().path_cache && find_call<int(size_t)>("headpond_cache_paths")(0) != 0) {
    fail_call("switch off", "the path cache");
  }
  const std::string name = worker.directory();
  const char* directory = name.c_str();
  if (worker.is_owner() && mkdir(directory, 0755) != 0) fail_call("mkdir", directory);
  worker.wait_for_all();
  if (worker.options().relative && chdir(directory) != 0) fail_call("chdir", directory);
  const Workload& workload = workload_of(worker.options());
  workload.run(worker);
  worker.wait_for_all();
  if (workload.leaves_files) return;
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
  options.directory = make_own_directory(options.directory);
  Team& team = make_team(options.processes);
  if (options.processes == 1) {
    work(Worker(options, team, 0));
  } else {
    work_in_children(options, team);
  }
  if (workload_of(options).leaves_files) return 0;
  if (rmdir(options.directory.c_str()) != 0) fail_call("rmdir", options.directory.c_str());
}
