// Takes the place of embedded_plan.S.
  .section .rodata
  .globl headpond_hook_plan, headpond_hook_plan_end
  .hidden headpond_hook_plan, headpond_hook_plan_end
headpond_hook_plan:
headpond_hook_plan_end:

  .section .note.GNU-stack, "", @progbits
