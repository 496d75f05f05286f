# A served call is a few hundred instructions spread over many small files, so the preload and the volume are
# optimized as one. The archive keeps ordinary code too, for the programs that link it.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND NOT HEADPOND_SANITIZE AND NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
  # Joining small stores and loads into vector ones stalls the processor, and so does `rep stos` on a small struct.
  target_compile_options(headpond_fs PRIVATE -flto -ffat-lto-objects -fno-tree-slp-vectorize)
  target_compile_options(headpond_preload PRIVATE -flto -fno-tree-slp-vectorize)
  target_link_options(headpond_fs INTERFACE $<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:-fno-lto>)
  target_link_options(headpond_preload PRIVATE -flto=auto --param=inline-unit-growth=100
                                               --param=max-inline-insns-auto=60)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    target_link_options(headpond_preload PRIVATE -mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign
                                                 -mmemcpy-strategy=vector_loop:256:noalign,libcall:-1:noalign)
  endif()
endif()
