// Runs the kernel that is named. It races if RACY is set in the environment.
#include <cstdlib>
#include <cstring>

int run_reverse(int is_racy);
extern "C" int run_rotate(int is_racy);

int main(int, char **argv) {
  auto run = strcmp(argv[1], "reverse") ? run_rotate : run_reverse;
  return run(getenv("RACY") != nullptr) != 0;
}
