// Lists of what to stage, as unifyfs-stage and DataWarp read them: a source and a destination on each line.
#pragma once

#include "services/buffer/routes.h"

namespace headpond::services {

// With kEither each line goes the way that its paths show.
enum class Direction { kIn, kOut, kEither };

// `mount` is the buffer's mount path. A wrong line throws a Failure that gives its number. Only the manifest
// is opened. $DW_JOB_STRIPED is the shared tree if the buffer `is_shared`, and else its root.
Order read_manifest(const std::string& path, Direction direction, const std::string& mount,
                    const Placeholders& placeholders = {}, bool is_shared = false);
Order parse_manifest(std::string_view text, const std::string& path, Direction direction,
                     const std::string& mount, const Placeholders& placeholders = {}, bool is_shared = false);

// The values of --stage-in or of --stage-out: each is a route, or "@" and the path of a manifest.
std::vector<Route> read_routes(const std::vector<std::string>& texts, Direction direction,
                               const std::string& mount, const Placeholders& placeholders,
                               bool is_shared = false);

}  // namespace headpond::services
