# The parts that a build may leave out. HEADPOND_<PART> is ON, OFF or AUTO, and HEADPOND_WITH_<PART> is the outcome.

# headpond_feature(PART DEFAULT DESCRIPTION): declares the option, and sets `wanted` unless it is off.
function(headpond_feature part default description)
  set(option HEADPOND_${part})
  # In a build tree from before AUTO existed, ON stood for it.
  get_property(help CACHE ${option} PROPERTY HELPSTRING)
  if(help MATCHES "is found$" AND ${option})
    unset(${option} CACHE)
  endif()
  set(${option} ${default} CACHE STRING "${description}: ON, OFF or AUTO")
  set_property(CACHE ${option} PROPERTY STRINGS ON OFF AUTO)
  string(TOUPPER "${${option}}" choice)
  if(choice MATCHES "^(AUTO|ON|YES|TRUE|1)$")
    set(wanted ON PARENT_SCOPE)
  elseif(choice MATCHES "^(OFF|NO|FALSE|0)$")
    set(wanted OFF PARENT_SCOPE)
  else()
    message(FATAL_ERROR "${option} must be ON, OFF or AUTO, not '${${option}}'.")
  endif()
endfunction()

# headpond_settle(PART NEEDS VARIABLE...): the part is built if it is wanted and all the variables are true.
function(headpond_settle part needs)
  set(built ${wanted})
  foreach(found ${ARGN})
    if(NOT ${found})
      set(built OFF)
    endif()
  endforeach()
  string(TOUPPER "${HEADPOND_${part}}" choice)
  if(wanted AND NOT built AND choice STREQUAL "AUTO")
    message(STATUS "HEADPOND_${part} is left out: it needs ${needs}")
  elseif(wanted AND NOT built)
    message(FATAL_ERROR "HEADPOND_${part} needs ${needs}.\n"
      "Install what is missing, add its prefix to CMAKE_PREFIX_PATH, or give -DHEADPOND_${part}=OFF.")
  endif()
  set(HEADPOND_WITH_${part} ${built} PARENT_SCOPE)
endfunction()

pkg_check_modules(CRYPTO IMPORTED_TARGET libcrypto>=1.1.1)

headpond_feature(FUSE ON "Serve programs that the preload cannot reach")
if(wanted)
  pkg_check_modules(FUSE3 IMPORTED_TARGET fuse3>=3.5)
endif()
headpond_settle(FUSE "libfuse 3.5 or later" FUSE3_FOUND)

headpond_feature(GRPC AUTO "The gRPC transport")
if(wanted)
  # pkg-config is not asked, for it takes long to walk Abseil's many files.
  find_path(GRPC_INCLUDE_DIR grpc/grpc.h)
  find_library(GRPC_LIBRARY grpc)
  find_library(GPR_LIBRARY gpr)
endif()
headpond_settle(GRPC "gRPC 1.45 or later, and OpenSSL" CRYPTO_FOUND GRPC_INCLUDE_DIR GRPC_LIBRARY GPR_LIBRARY)

headpond_feature(MARGO AUTO "The Margo transport")
if(wanted)
  pkg_check_modules(MARGO IMPORTED_TARGET margo>=0.17 mercury>=2.3)
endif()
headpond_settle(MARGO "Margo 0.17 and Mercury 2.3 or later, and OpenSSL" CRYPTO_FOUND MARGO_FOUND)

headpond_feature(SLURM AUTO "The Slurm plugin")
if(wanted)
  find_path(SLURM_INCLUDE_DIR slurm/spank.h)
endif()
headpond_settle(SLURM "slurm/spank.h" SLURM_INCLUDE_DIR)

headpond_feature(ZOOKEEPER AUTO "Detect lost nodes through ZooKeeper")
if(wanted)
  find_path(ZOOKEEPER_INCLUDE_DIR zookeeper/zookeeper.h)
endif()
headpond_settle(ZOOKEEPER "ZooKeeper's C client, 3.5 or later" ZOOKEEPER_INCLUDE_DIR)
