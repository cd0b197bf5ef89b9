// A program with no CUDA of its own. Each argument is a step: `open=FILE`, `safe`, `racy` or `close`.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
  void *library = NULL;
  for (int i = 1; i < argc; i++) {
    if (!strncmp(argv[i], "open=", 5)) {
      library = dlopen(argv[i] + 5, RTLD_NOW);
      if (!library) return puts(dlerror()), 8;
    } else if (!strcmp(argv[i], "close")) {
      dlclose(library);
    } else {
      int (*run)(int) = (int (*)(int))dlsym(library, "run_rotate");
      printf("%s %d\n", argv[i], run(!strcmp(argv[i], "racy")));
    }
  }
  return 0;
}
