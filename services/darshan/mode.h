#pragma once

// Holds a place in the environment, where darshan-mode.so puts DARSHAN_ENABLE_NONMPI when a process needs it.
#define HEADPOND_DARSHAN_MODE_VARIABLE "HEADPOND_DARSHAN_MODE"
