// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What differs between the kernels that the controller builds for.
#pragma once

#include <linux/memremap.h>
#include <linux/mm.h>
#include <linux/version.h>

#if !defined(CONFIG_X86_64) || !defined(CONFIG_ZONE_DEVICE) || !defined(CONFIG_TRANSPARENT_HUGEPAGE)
#error "The controller needs an x86-64 kernel with CONFIG_ZONE_DEVICE and CONFIG_TRANSPARENT_HUGEPAGE"
#endif

// Revocation rests on how these kernels treat huge mappings of device memory, which 6.15 began to rework.
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 1, 0) || LINUX_VERSION_CODE >= KERNEL_VERSION(6, 15, 0)
#error "The controller needs a kernel from 6.1 to 6.14"
#endif

#include <linux/pfn_t.h>

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 3, 0)
#define DEVNODE_CONST
static inline void vm_flags_set(struct vm_area_struct* area, vm_flags_t flags) { area->vm_flags |= flags; }
#else
#define DEVNODE_CONST const
#endif

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 6, 0)
typedef enum page_entry_size fault_size_t;
#define HUGE_FAULT_SIZE PE_SIZE_PMD
#else
typedef unsigned int fault_size_t;
#define HUGE_FAULT_SIZE PMD_ORDER
#endif

// From 6.12 a huge entry can be marked special, as small ones are, and then nothing can pin through it.
// Before, an unmarked one would be taken for ordinary memory and pinned for any time. Marked as a device's,
// it refuses long-term pins but not brief ones, which chunk_is_pinned() looks for.
#ifdef CONFIG_ARCH_SUPPORTS_PMD_PFNMAP
#define HUGE_PFN_FLAGS 0
#else
#define HUGE_PFN_FLAGS (PFN_DEV | PFN_MAP)
#endif
