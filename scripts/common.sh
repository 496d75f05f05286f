# shellcheck shell=bash
# Sourced by the scripts here: goes to the repository's root, and names the build tree and Python.
set -euo pipefail

root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
HEADPOND_BUILD=$(realpath -m "${HEADPOND_BUILD:-$root/build}")
export HEADPOND_BUILD
# apt installs pytest and venv for the system's Python, which need not be the first on PATH.
export PYTHON=${PYTHON:-/usr/bin/python3}
# Or ccache would pass over every file that uses a precompiled header.
export CCACHE_SLOPPINESS=${CCACHE_SLOPPINESS:-pch_defines,time_macros}
cd "$root"
