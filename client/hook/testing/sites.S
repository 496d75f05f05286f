// System call sites of every shape that the planner knows, for patch_test.cc. Each asks for getppid.
#include <asm/unistd.h>

.macro begin name
  .globl \name
  .type \name, @function
\name:
  .cfi_startproc
.endm

// The offsets in Machine, in patch_test.cc.
#define FLAGS 120
#define RED_ZONE 128
#define VECTORS 256

.macro each_register action
  .set .Lindex, 0
  .irp name, rax, rbx, rbp, rdx, rsi, r8, r9, r10, r12, r13, r14, r15, rdi
  \action %\name
  .set .Lindex, .Lindex + 1
  .endr
.endm

.macro load register
  mov 8 * .Lindex(%rcx), \register
.endm

.macro store register
  mov \register, 8 * .Lindex(%rcx)
.endm

// void name(Machine*): loads the whole machine, makes the call, and stores the whole machine.
.macro round_trip name, move, vector
  begin \name
  .irp saved, rbx, rbp, r12, r13, r14, r15, rdi
  push %\saved
  .cfi_adjust_cfa_offset 8
  .endr
  mov %rdi, %rcx
  push FLAGS(%rcx)
  popf
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  \move VECTORS + 32 * \n(%rcx), %\vector\n
  mov RED_ZONE + 8 * \n(%rcx), %rax
  mov %rax, -128 + 8 * \n(%rsp)
  .endr
  each_register load
  mov $__NR_getppid, %eax
  syscall
  mov (%rsp), %rcx
  each_register store
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  \move %\vector\n, VECTORS + 32 * \n(%rcx)
  mov -128 + 8 * \n(%rsp), %rax
  mov %rax, RED_ZONE + 8 * \n(%rcx)
  .endr
  pushf
  pop FLAGS(%rcx)
  .irp saved, rdi, r15, r14, r13, r12, rbp, rbx
  pop %\saved
  .cfi_adjust_cfa_offset -8
  .endr
  ret
  .cfi_endproc
.endm

  .text
  round_trip round_trip_xmm, movups, xmm
  round_trip round_trip_ymm, vmovups, ymm

// Its first argument to the kernel is 0x1234, read relative to %rip by an instruction that moves.
  begin site_with_rip_operand
  mov $__NR_getppid, %eax
  mov .Lconstant(%rip), %rdi
  syscall
  ret
  .cfi_endproc

// Returns -7 if its argument is 0, through a short branch that moves.
  begin site_with_branch
  mov $__NR_getppid, %edx
  test %edi, %edi
  jz 1f
  mov %edx, %eax
  syscall
  ret
1:
  mov $-7, %rax
  ret
  .cfi_endproc

// Takes the call's number.
  begin site_with_padding
  mov %edi, %eax
  syscall
  ret
  .cfi_endproc
  .nops 8

  .fill 160, 1, 0xcc

// Takes the call's number, and passes 1 and 2 to the kernel, which are set by instructions that move.
  begin site_with_detour
  mov %edi, %ecx
  mov $1, %edi
  mov $2, %esi
  jmp 1f
1:
  mov %ecx, %eax
  syscall
  ret
  .cfi_endproc

// Takes a pointer to a flag, and returns -7 if it is 8, as glibc 2.41 would cancel the thread.
  begin site_with_cancellation
  testb $8, (%rdi)
  jne 1f
  mov %rdi, %r11
  mov $__NR_getppid, %eax
  mov $1, %esi
  mov $2, %edx
  syscall
  ret
1:
  mov $-7, %rax
  ret
  .cfi_endproc

// Sets the trap flag, so that a signal comes after every instruction until it returns.
  begin single_step
  pushf
  .cfi_adjust_cfa_offset 8
  orq $0x100, (%rsp)
  mov %rdi, %rax
  mov %rsi, %rdi
  popf
  .cfi_adjust_cfa_offset -8
  push %rbx
  .cfi_adjust_cfa_offset 8
  call *%rax
  pushf
  .cfi_adjust_cfa_offset 8
  andq $~0x100, (%rsp)
  popf
  .cfi_adjust_cfa_offset -8
  pop %rbx
  .cfi_adjust_cfa_offset -8
  ret
  .cfi_endproc

// It cannot be patched, since a jump goes to the `syscall` itself. It asks for gettid.
  begin site_without_room
  mov $__NR_gettid, %eax
  jmp 1f
1:
  syscall
  ret
  .cfi_endproc

  .section .rodata
.Lconstant:
  .quad 0x1234

  .section .note.GNU-stack, "", @progbits
