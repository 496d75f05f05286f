// Finding that a regular file need not be copied.
#pragma once

#include "services/staging/item.h"

namespace headpond::services {

// Whether the destination has the file's bytes and time. It is read only where its attributes leave a doubt.
// `found` gets those attributes.
bool is_unchanged(const TransferContext& context, const Place& source, const Store::Version& version,
                  const Place& destination, const std::string& destination_path, struct stat& found);

enum class Skip { kNo, kYes, kFailed };

// If the file is unchanged, brings the rest of the copy's attributes up to date and counts it as delivered.
Skip skip_if_unchanged(const Item& item, const Store::Version& version);

}  // namespace headpond::services
