// The layout of a stub, shared by the code that writes stubs and the assembly that describes them.
//
//    0  unused, then the moved instructions, which end at STUB_TAIL
//   32  lea -128(%rsp), %rsp     steps over the red zone
//   37  call trampoline          which steps back, and leaves the Verdict in %rcx
//   42  jrcxz 49
//   44  jmp past the `syscall`
//   49  jmp to the `syscall`
//   56  the address in libc that an unwinder takes for the stub's caller
#pragma once

#define HEADPOND_STUB_BYTES 64
#define HEADPOND_STUB_TAIL 32
#define HEADPOND_STUB_CALL 37
#define HEADPOND_STUB_RETURN 42
#define HEADPOND_STUB_CALLER 56
#define HEADPOND_STUB_COUNT 1024
#define HEADPOND_RED_ZONE 128
