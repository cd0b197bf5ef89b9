// Each argument is the distance of one launch. The program waits only at its end.
#include <cstdlib>

#include "kernels.h"

__attribute__((noinline)) void first_way(int distance) {
  rotate_by(distance);  // at: first_way
  asm volatile("");
}

__attribute__((noinline)) void second_way(int distance) {
  rotate_by(distance);  // at: second_way
  asm volatile("");
}

int main(int count, char **arguments) {
  for (int i = 1; i < count; i++) {
    (i % 2 ? first_way : second_way)(atoi(arguments[i]));  // at: main
  }
  return count > 1 ? cudaDeviceSynchronize() : 0;
}
