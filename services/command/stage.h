// `headpond stage`. Each function returns its exit status, or throws a Failure.
#pragma once

#include "services/command/commands.h"
#include "services/command/manifest.h"

namespace headpond::services {

// As the user typed them. An empty `buffer` means the one that the caller runs in.
struct StageArguments {
  std::string buffer;
  std::vector<std::string> paths;
  std::optional<std::string> manifest;
  std::optional<std::string> bandwidth;
  TransferOptions options;
  bool async = false;
  bool check = false;
  bool broadcast = false;
  bool scatter = false;
  bool all_nodes = false;
  std::vector<uint64_t> transfers;
};

int stage(Direction direction, const StageArguments& arguments, Format format);
int copy_between_nodes(const StageArguments& arguments, Format format);
int show_transfers(const StageArguments& arguments, Format format);
int wait_for_transfers(const StageArguments& arguments, Format format);
int cancel_transfers(const StageArguments& arguments, Format format);

}  // namespace headpond::services
