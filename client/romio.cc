#include "client/romio.h"

#include <link.h>

#include "client/text.h"

namespace headpond::client {

// An object's dynamic section comes after its code.
bool is_from_romio(const hook::Call& statfs_call) {
  const uintptr_t caller = hook::top_of_stack(statfs_call);
  for (const link_map* object = _r_debug.r_map; object != nullptr; object = object->l_next) {
    const std::string_view name = last_component(object->l_name);
    if (!name.starts_with("libmpi") && name.find("romio") == name.npos) continue;
    if (caller >= object->l_addr && caller < reinterpret_cast<uintptr_t>(object->l_ld)) return true;
  }
  return false;
}

}  // namespace headpond::client
