// What a back end's module exports.
#include "services/net/endpoint.h"

namespace headpond::services {

// The loader checks that the module is of its own release, so C++ types and exceptions may pass.
extern "C" [[gnu::visibility("default")]] const char* headpond_module_version() { return HEADPOND_VERSION; }

extern "C" [[gnu::visibility("default")]] Transport* headpond_open_transport(
    const TransportOptions& options) {
  std::string tried;
  for (const uint16_t port : options.ports) {
    if (std::unique_ptr<Link> link = open_link(options, port)) return new Endpoint(options, std::move(link));
    if (port != 0) tried += (tried.empty() ? ", port " : " or ") + std::to_string(port);
  }
  throw Failure("cannot listen with " + options.transport + " at " + options.host + tried +
                "\nGive --listen an address of this node and free ports, or try another --transport.");
}

}  // namespace headpond::services
