// Words for why the hook was not installed.
#pragma once

namespace headpond::hook {

// Formats into one static buffer, which the next call overwrites.
[[gnu::format(printf, 1, 2)]] const char* reason(const char* format, ...);

// Describes a raw system call's negative result. Unlike strerror, it never loads a translation.
const char* error_text(long result);

}  // namespace headpond::hook
