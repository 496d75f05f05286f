// The plan for the libc of the machine that built this library. It may be empty.
  .section .rodata
  .globl headpond_hook_plan, headpond_hook_plan_end
  .hidden headpond_hook_plan, headpond_hook_plan_end
  .p2align 6
headpond_hook_plan:
  .incbin HEADPOND_PLAN_FILE
headpond_hook_plan_end:

  .section .note.GNU-stack, "", @progbits
