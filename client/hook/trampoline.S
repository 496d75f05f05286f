// The way from a stub to the dispatcher and back. It keeps what the `syscall` instruction keeps: all but
// %rax, %rcx and %r11. It keeps %r11 too, for Site::recheck.
// docs/hook.md says why most sites need only xmm0-15 of the vector state saved.
#include "client/hook/stub_layout.h"

// The frame, from %rbp down: the call's registers, the flags, and the Call, which the dispatcher may change.
// top_of_stack in hook.h knows where that is.
#define SAVED_RAX (-8)
#define SAVED_FLAGS (-64)
#define CALL (-128)
#define CALL_RESULT (CALL + 56)
#define SAVED_R11 (-136)
#define FRAME_BYTES 136

// SSE, AVX and the three parts of AVX-512, and where the last ends in an XSAVE area. The protection-key
// register is left out, because a dispatcher may mean to change it.
#define VECTOR_COMPONENTS 0xe6
#define XSAVE_HEADER 512
#define XSAVE_BYTES 2688

.macro for_each_argument action
  \action %rdi, 0
  \action %rsi, 1
  \action %rdx, 2
  \action %r10, 3
  \action %r8, 4
  \action %r9, 5
.endm

// Unwinders are told of these registers too: vfork keeps its return address in %rdi.
.macro save_argument register, index
  mov \register, -16 - 8 * \index(%rbp)
  .cfi_offset \register, -32 - 8 * \index
  mov \register, CALL + 8 + 8 * \index(%rbp)
.endm

.macro restore_argument register, index
  mov -16 - 8 * \index(%rbp), \register
  .cfi_restore \register
.endm

.macro save_xmm
  sub $FRAME_BYTES + 256, %rsp
  and $-16, %rsp
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  movaps %xmm\n, 16 * \n(%rsp)
  .endr
.endm

.macro restore_xmm
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  movaps 16 * \n(%rsp), %xmm\n
  .endr
.endm

.macro save_wide
  sub $FRAME_BYTES + XSAVE_BYTES, %rsp
  and $-64, %rsp
  xor %edx, %edx
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7
  mov %rdx, XSAVE_HEADER + 8 * \n(%rsp)
  .endr
  mov $VECTOR_COMPONENTS, %eax
  xsave (%rsp)
.endm

.macro restore_wide
  xor %edx, %edx
  mov $VECTOR_COMPONENTS, %eax
  xrstor (%rsp)
.endm

.macro trampoline name, save_vectors, restore_vectors
  .text
  .globl \name
  .hidden \name
  .type \name, @function
  .p2align 6
\name:
  .cfi_startproc
  push %rbp
  .cfi_def_cfa_offset 16
  .cfi_offset %rbp, -16
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  // Until %rsp moves, these stores are in our own red zone.
  mov %rax, SAVED_RAX(%rbp)
  cltq  // The kernel reads only the lower half.
  mov %rax, CALL(%rbp)
  movq $0, CALL_RESULT(%rbp)
  for_each_argument save_argument
  // The arithmetic flags, at a fraction of the cost of pushf and popf.
  lahf
  seto %al
  mov %eax, SAVED_FLAGS(%rbp)
  \save_vectors
  mov %r11, SAVED_R11(%rbp)

  lea CALL(%rbp), %rdi
  call *headpond_hook_dispatcher(%rip)
  movzbl %al, %ecx

  \restore_vectors
  mov SAVED_RAX(%rbp), %r11
  test %ecx, %ecx
  cmovnz CALL_RESULT(%rbp), %r11
  for_each_argument restore_argument
  mov SAVED_FLAGS(%rbp), %eax
  add $0x7f, %al  // Overflows if %al is 1.
  sahf
  mov %r11, %rax
  mov SAVED_R11(%rbp), %r11
  leave
  .cfi_def_cfa %rsp, 8
  .cfi_restore %rbp
  ret $HEADPOND_RED_ZONE
  .cfi_endproc
  .size \name, . - \name
.endm

  trampoline headpond_hook_trampoline, save_xmm, restore_xmm
  trampoline headpond_hook_wide_trampoline, save_wide, restore_wide

// Stubs are written at run time, but lie in this library so that its unwind tables can cover them: a
// thread may be cancelled at any of their instructions.
  .section .bss.headpond_hook_stubs, "aw", @nobits
  .globl headpond_hook_stubs
  .hidden headpond_hook_stubs
  .p2align 12
headpond_hook_stubs:
  .cfi_startproc
  .cfi_def_cfa_offset 0
  // DW_CFA_expression: the return address is stored at (%rip & -STUB_BYTES) + STUB_CALLER.
  .cfi_escape 0x10, 16, 7, 0x80, 0, 0x09, 256 - HEADPOND_STUB_BYTES, 0x1a, 0x23, HEADPOND_STUB_CALLER
  .rept HEADPOND_STUB_COUNT
  .skip HEADPOND_STUB_CALL
  .cfi_def_cfa_offset HEADPOND_RED_ZONE
  .skip HEADPOND_STUB_RETURN - HEADPOND_STUB_CALL
  .cfi_def_cfa_offset 0
  .skip HEADPOND_STUB_BYTES - HEADPOND_STUB_RETURN
  .endr
  .cfi_endproc
  .size headpond_hook_stubs, . - headpond_hook_stubs

  .section .note.GNU-stack, "", @progbits
