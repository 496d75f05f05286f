// A walk over the extents of every living file, beside calls that change them.
#pragma once

#include "fs/extents.h"

namespace headpond::fs {

// Takes no lock. It meets every leaf that stays as it is meanwhile, and the parts of one that is split.
// False if it had to pass over a file, because a stopped process is changing it.
bool for_each_leaf(Session& session, Callback<void(const Handle&, const Span&)> visit);

// As lock(), but false after some milliseconds.
bool lock_soon(Session& session, Lock& lock);

}  // namespace headpond::fs
