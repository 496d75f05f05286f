// Runs seeded call sequences in two directories, and reports the first difference of each.
#include <getopt.h>
#include <sys/fsuid.h>
#include <sys/xattr.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/differential/crew.h"

namespace headpond::differential {
namespace {

constexpr char kUsage[] = R"(usage: differential [OPTION...] REFERENCE [SUBJECT]
Compares the directory SUBJECT (default: $HEADPOND_DIR) with REFERENCE, which should be on tmpfs.
Exits with 1 if they behave differently.
  --seed N      the first seed (default: 1)
  --seeds N     how many seeds to try (default: 20)
  --steps N     steps for each seed (default: 1000)
  --processes N how many take turns, not counting short-lived children (default: 1)
  --routes R    which have the preload: 'preload' (all, the default), 'mount' (none) or 'mixed'
  --context N   lines to show before a difference (default: 15)
  --skip STEP   never take this kind of step; may be repeated
  --verbose     print the reference's transcripts
steps:)";
constexpr int kMostFailures = 5;
constexpr std::array kRouteNames{"preload", "mount", "mixed"};

struct Options {
  uint64_t seed = 1, seeds = 20, steps = 1000, context = 15, processes = 1;
  Routes routes = Routes::kPreload;
  bool verbose = false;
  std::vector<Step> kinds = all_steps();  // Those that are skipped have no weight.
  std::string parents[2];
};

[[noreturn]] void fail(const std::string& message) {
  std::fprintf(stderr, "differential: %s\n", message.c_str());
  std::exit(2);
}

uint64_t parse_number(const char* text) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text, text + std::strlen(text), number);
  if (error != std::errc() || *end != '\0') fail("'" + std::string(text) + "' is not a number");
  return number;
}

Routes parse_routes(const std::string& text) {
  const auto* name = std::ranges::find(kRouteNames, text);
  if (name == kRouteNames.end()) fail("--routes takes preload, mount or mixed, not '" + text + "'");
  return static_cast<Routes>(name - kRouteNames.begin());
}

void skip(Options& options, const std::string& name) {
  const auto kind = std::ranges::find(options.kinds, name, &Step::name);
  if (kind == options.kinds.end()) fail("no step is called " + name);
  kind->weight = 0;
}

Options parse_options(int argc, char** argv) {
  Options options;
  const option known[] = {{"seed", 1, nullptr, 's'},      {"seeds", 1, nullptr, 'n'},
                          {"steps", 1, nullptr, 't'},     {"context", 1, nullptr, 'c'},
                          {"processes", 1, nullptr, 'p'}, {"routes", 1, nullptr, 'r'},
                          {"skip", 1, nullptr, 'k'},      {"verbose", 0, nullptr, 'v'},
                          {"help", 0, nullptr, 'h'},      {}};
  for (int key = 0; (key = getopt_long(argc, argv, "h", known, nullptr)) != -1;) {
    switch (key) {
      case 's': options.seed = parse_number(optarg); break;
      case 'n': options.seeds = parse_number(optarg); break;
      case 't': options.steps = parse_number(optarg); break;
      case 'c': options.context = parse_number(optarg); break;
      case 'v': options.verbose = true; break;
      case 'p': options.processes = parse_number(optarg); break;
      case 'r': options.routes = parse_routes(optarg); break;
      case 'k': skip(options, optarg); break;
      case 'h':
        std::fputs(kUsage, stdout);
        for (const Step& kind : options.kinds) std::printf(" %s", std::string(kind.name).c_str());
        std::puts("");
        std::exit(0);
      default: fail("see --help");
    }
  }
  if (std::ranges::max(options.kinds, {}, &Step::weight).weight == 0) fail("every step is skipped");
  if (options.processes == 0 || options.processes >= kMostWorkers)
    fail("--processes takes 1 to " + std::to_string(kMostWorkers - 1));
  if (argc - optind != 1 && argc - optind != 2) fail("name one or two directories: see --help");
  for (int side = 0; side < 2; ++side) {
    const char* given = optind + side < argc ? argv[optind + side] : std::getenv("HEADPOND_DIR");
    if (given == nullptr) fail("name the second directory, or run this in a buffer");
    char path[PATH_MAX];
    if (realpath(given, path) == nullptr) fail(std::string(given) + ": " + std::strerror(errno));
    options.parents[side] = path;
  }
  return options;
}

// Makes a directory for each side. Their paths are equally long, as the sizes of links to them must be.
void make_workplaces(Options& options) {
  const size_t longest = std::max(options.parents[0].size(), options.parents[1].size());
  for (std::string& parent : options.parents) {
    parent += "/" + std::string(longest - parent.size(), '_') + "XXXXXX";
    if (mkdtemp(parent.data()) == nullptr) fail("cannot make " + parent + ": " + std::strerror(errno));
    chmod(parent.c_str(), 0755);
  }
}

bool others_can_reach(const std::string& directory) {
  setfsuid(kOtherUser);
  struct stat status {};
  const long result = hook::raw_syscall(SYS_stat, directory.c_str(), &status);
  setfsuid(0);
  return result != -EACCES;
}

Features features_of(const Options& options) {
  const std::string path = options.parents[0] + "/probe";
  const int fd = open(path.c_str(), O_RDWR | O_CREAT, 0600);
  const Features features{
      .direct_io = fcntl(fd, F_SETFL, O_DIRECT) == 0,
      .user_xattrs = fsetxattr(fd, "user.a", "", 0, 0) == 0,
      .fchmodat2 = syscall(SYS_fchmodat2, AT_FDCWD, path.c_str(), 0600, 0) == 0,
      .mounted = hook::raw_syscall(SYS_access, options.parents[1].c_str(), F_OK) == 0,
      .other_users = geteuid() == 0 && std::ranges::all_of(options.parents, others_can_reach)};
  close(fd);
  unlink(path.c_str());
  return features;
}

Board& set_up_board(const Options& options) {
  Board* board = make_board();
  if (board == nullptr) fail(std::string("cannot make the shared memory: ") + std::strerror(errno));
  board->features = features_of(options);
  board->routes = options.routes;
  board->most_residents = options.processes;
  board->patience_seconds = 60 + options.steps / 20;
  return *board;
}

struct Outcome {
  std::vector<std::string> lines;
  bool finished;
};

Outcome run_once(const Options& options, int side, uint64_t seed, Board& board) {
  const std::string& parent = options.parents[side];
  const char* buffer = std::getenv("HEADPOND_DIR");
  std::snprintf(board.root, sizeof board.root, "%s/%zu", parent.c_str(), seed);
  board.in_buffer = buffer != nullptr && parent.starts_with(std::string(buffer) + "/");
  const char* preload = side == 0 ? nullptr : std::getenv("LD_PRELOAD");  // The reference is Linux alone.
  std::snprintf(board.preload, sizeof board.preload, "%s", preload != nullptr ? preload : "");
  board.root_inode = 0;
  board.has_lent_appender = false;
  board.length = 0;
  board.random_state = seed;
  for (size_t index = 0; const Step& kind : options.kinds) {
    // Each seed favours some kinds and leaves others out, which reaches states that an even mix never does.
    const bool essential = kind.name == "open" || (kind.name == "child" && options.processes > 1);
    board.weights.at(index++) =
        kind.weight * (essential ? 2 : std::array{0, 1, 2, 2, 2, 5}[random_below(board, 6)]);
  }
  const std::string ending = conduct(board, options.steps);
  Outcome outcome{.finished = ending.empty()};
  for (const char byte : std::string_view(board.transcript, board.length)) {
    byte == '\n' ? outcome.lines.push_back("") : outcome.lines.back().push_back(byte);
  }
  if (outcome.lines.empty()) fail("no process could be started: " + ending);
  outcome.lines.push_back(outcome.finished ? "end" : ending);
  return outcome;
}

bool agree(const Options& options, uint64_t seed, const Outcome& reference, const Outcome& subject) {
  if (!reference.finished) {
    fail("seed " + std::to_string(seed) + " failed on the reference: " + reference.lines.end()[-2] + "; " +
         reference.lines.back());
  }
  const auto [expected, found] = std::ranges::mismatch(reference.lines, subject.lines);
  if (expected == reference.lines.end()) return true;
  const size_t line = expected - reference.lines.begin();
  std::printf(
      "seed %zu differs at line %zu (repeat with --seed %zu --seeds 1 --steps %zu --processes %zu --routes "
      "%s):\n",
      seed, line + 1, seed, options.steps, options.processes, kRouteNames[static_cast<int>(options.routes)]);
  for (size_t i = line - std::min(line, options.context); i < line; ++i) {
    std::printf("             %s\n", reference.lines[i].c_str());
  }
  std::printf("  reference: %s\n    subject: %s\n", expected->c_str(), found->c_str());
  if (!subject.finished) {
    std::printf("  the subject ended at: %s; %s\n", subject.lines.end()[-2].c_str(),
                subject.lines.back().c_str());
  }
  return false;
}

}  // namespace
}  // namespace headpond::differential

int main(int argc, char** argv) {
  using namespace headpond::differential;
  if (argc == 3 && std::strcmp(argv[1], kWorkerOption) == 0) work_after_exec(parse_number(argv[2]));
  Options options = parse_options(argc, argv);
  make_workplaces(options);
  Board& board = set_up_board(options);
  if (options.routes != Routes::kPreload && !board.features.mounted)
    fail("these routes need a buffer with FUSE");

  int failures = 0;
  uint64_t tried = 0;
  for (; tried < options.seeds && failures < kMostFailures; ++tried) {
    const uint64_t seed = options.seed + tried;
    const Outcome reference = run_once(options, 0, seed, board);
    if (options.verbose) {
      for (const std::string& line : reference.lines) std::puts(line.c_str());
    }
    if (!agree(options, seed, reference, run_once(options, 1, seed, board))) ++failures;
    std::fflush(stdout);
  }
  for (const std::string& parent : options.parents) rmdir(parent.c_str());
  std::printf("%zu of %zu seeds agree\n", tried - failures, tried);
  return failures == 0 ? 0 : 1;
}
