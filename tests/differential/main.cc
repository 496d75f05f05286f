// Runs seeded call sequences in two directories, and reports the first difference of each.
#include <getopt.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/differential/run.h"

namespace headpond::differential {
namespace {

constexpr char kUsage[] = R"(usage: differential [OPTION...] REFERENCE [SUBJECT]
Compares the directory SUBJECT (default: $HEADPOND_DIR) with REFERENCE, which should be on tmpfs.
Exits with 1 if they behave differently.
  --seed N      the first seed (default: 1)
  --seeds N     how many seeds to try (default: 20)
  --steps N     steps for each seed (default: 1000)
  --context N   lines to show before a difference (default: 15)
  --skip STEP   never take this kind of step; may be repeated
  --verbose     print the reference's transcripts
steps:)";
constexpr int kMostFailures = 5;

struct Options {
  uint64_t seed = 1, seeds = 20, steps = 1000, context = 15;
  bool verbose = false;
  std::vector<Step> kinds;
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

Options parse_options(int argc, char** argv) {
  Options options;
  for (const auto& kinds :
       {descriptor_steps(), data_steps(), name_steps(), attribute_steps(), mapping_steps()}) {
    options.kinds.insert(options.kinds.end(), kinds.begin(), kinds.end());
  }
  const option known[] = {{"seed", 1, nullptr, 's'},  {"seeds", 1, nullptr, 'n'},
                          {"steps", 1, nullptr, 't'}, {"context", 1, nullptr, 'c'},
                          {"skip", 1, nullptr, 'k'},  {"verbose", 0, nullptr, 'v'},
                          {"help", 0, nullptr, 'h'},  {}};
  const auto is_named = [](const Step& kind) { return std::strcmp(kind.name, optarg) == 0; };
  for (int key = 0; (key = getopt_long(argc, argv, "h", known, nullptr)) != -1;) {
    switch (key) {
      case 's': options.seed = parse_number(optarg); break;
      case 'n': options.seeds = parse_number(optarg); break;
      case 't': options.steps = parse_number(optarg); break;
      case 'c': options.context = parse_number(optarg); break;
      case 'v': options.verbose = true; break;
      case 'k':
        if (std::erase_if(options.kinds, is_named) == 0) fail("no step is called " + std::string(optarg));
        break;
      case 'h':
        std::fputs(kUsage, stdout);
        for (const Step& kind : options.kinds) std::printf(" %s", kind.name);
        std::puts("");
        std::exit(0);
      default: fail("see --help");
    }
  }
  if (options.kinds.empty()) fail("every step is skipped");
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
  }
}

Features features_of(const std::string& directory) {
  const std::string path = directory + "/probe";
  const int fd = open(path.c_str(), O_RDWR | O_CREAT, 0600);
  const Features features{.direct_io = fcntl(fd, F_SETFL, O_DIRECT) == 0,
                          .user_xattrs = fsetxattr(fd, "user.a", "", 0, 0) == 0};
  close(fd);
  unlink(path.c_str());
  return features;
}

void take_steps(Run& run, const Options& options) {
  std::vector<const Step*> lots;
  for (const Step& kind : options.kinds) {
    // Each seed favours some kinds and leaves others out, which reaches states that an even mix never does.
    const unsigned boost = std::strcmp(kind.name, "open") == 0 ? 2 : run.one_of({0, 1, 2, 2, 2, 5});
    lots.insert(lots.end(), size_t{kind.weight} * boost, &kind);
  }
  for (uint64_t step = 0; step < options.steps && !lots.empty(); ++step) {
    lots[run.below(lots.size())]->take(run);
  }
}

struct Outcome {
  std::vector<std::string> lines;
  bool finished;
};

// Each run has a process of its own, and so its own working directory, mask and descriptors.
Outcome run_once(const Options& options, int side, uint64_t seed, Features features, Transcript& transcript) {
  transcript.length = 0;
  const pid_t child = fork();
  if (child < 0) fail(std::string("cannot fork: ") + std::strerror(errno));
  if (child == 0) {
    alarm(30 + options.steps / 100);
    Run run(options.parents[side] + "/" + std::to_string(seed), seed, features, transcript);
    take_steps(run, options);
    describe_and_remove_tree(run);
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  Outcome outcome{.finished = status == 0};
  for (const char byte : std::string_view(transcript.text, transcript.length)) {
    byte == '\n' ? outcome.lines.push_back("") : outcome.lines.back().push_back(byte);
  }
  outcome.lines.push_back(WIFSIGNALED(status) ? std::string("killed: ") + strsignal(WTERMSIG(status))
                                              : "exit " + std::to_string(WEXITSTATUS(status)));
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
  std::printf("seed %zu differs at line %zu (repeat with --seed %zu --seeds 1 --steps %zu):\n", seed,
              line + 1, seed, options.steps);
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
  Options options = parse_options(argc, argv);
  make_workplaces(options);
  const Features features = features_of(options.parents[0]);
  void* memory = mmap(nullptr, sizeof(Transcript), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) fail("out of memory");
  Transcript& transcript = *static_cast<Transcript*>(memory);

  int failures = 0;
  uint64_t tried = 0;
  for (; tried < options.seeds && failures < kMostFailures; ++tried) {
    const uint64_t seed = options.seed + tried;
    const Outcome reference = run_once(options, 0, seed, features, transcript);
    if (options.verbose) {
      for (const std::string& line : reference.lines) std::puts(line.c_str());
    }
    if (!agree(options, seed, reference, run_once(options, 1, seed, features, transcript))) ++failures;
    std::fflush(stdout);
  }
  for (const std::string& parent : options.parents) rmdir(parent.c_str());
  std::printf("%zu of %zu seeds agree\n", tried - failures, tried);
  return failures == 0 ? 0 : 1;
}
