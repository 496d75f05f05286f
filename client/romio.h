// ROMIO, the MPI-IO of MPICH and its kin, rewrites the gaps between a rank's pieces. That loses what another
// node has written there and not yet published. On NFS it locks whatever it reads or writes instead, and in
// the shared tree locks carry the bytes. So its statfs is told NFS there. Nobody else's is: Open MPI's own
// MPI-IO needs no such help, and would lock the whole file for each write.
#pragma once

#include "client/hook/hook.h"

namespace headpond::client {

bool is_from_romio(const hook::Call& statfs_call);

}  // namespace headpond::client
