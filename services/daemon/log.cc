#include "services/daemon/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

namespace headpond::services {

void write_log(const std::string& message) {
  spdlog::logger logger("headpond", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger.set_pattern("%Y-%m-%d %T.%e [%P] %v");
  logger.log(spdlog::level::info, spdlog::string_view_t(message));
}

}  // namespace headpond::services
