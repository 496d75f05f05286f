// The subcommands. Each returns its exit status, or throws a Failure.
// An empty name means the buffer that the caller runs in.
#pragma once

#include "services/command/control.h"
#include "services/command/settings.h"

namespace headpond::services {

enum class Format : bool { kText, kJson };
enum class Runtime : uint8_t { kHost, kApptainer, kPodman };

// In start.cc.
int run_in_new_buffer(const Settings& settings, const std::vector<std::string>& command);
int start_buffer(const std::string& name, const Settings& settings, Format format);

// In commands.cc.
int stop_buffer(const std::string& name, bool discard, Format format);
int exec_in_buffer(const std::string& name, const std::vector<std::string>& command);
int exec_and_stop(const std::string& name, const std::vector<std::string>& command);
int show_environment(const std::string& name, Runtime runtime, Format format);
int list_buffers(Format format);
int show_status(const std::string& name, Format format);
int check_pool(const std::string& path, bool repair, Format format);

// For all of them.
Home find_buffer(const std::string& name);
Record record_of_running(Control& control);  // Revives the buffer if it is dead.
int conclude(const Reply& reply);            // Tells the user its message.

// In doctor.cc.
int examine_machine(Format format);

}  // namespace headpond::services
