#pragma once

#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition) expect((condition) != 0, #condition, __LINE__)

static inline void expect(int holds, const char* text, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s does not hold\n", line, text);
  abort();
}
