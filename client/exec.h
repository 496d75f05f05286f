// How descriptors and the working directory cross exec.
//
// With FUSE each descriptor becomes a mount file, which any program can use. Without it each becomes a label,
// and a holder made for the crossing keeps the descriptions alive: its token is one more descriptor, whose
// offset names it. Record locks cross with that holder too.
#pragma once

namespace headpond::client {

// In a new program, inside a call: takes over what the old one left.
void inherit();

}  // namespace headpond::client
