// Turns PTX into kernels for the interpreter, by running ptxas and decoder/. Their files stay in
// the current folder, as module0.ptx, module0.cubin and so on.
#pragma once

#include <optional>

#include "../sass/launch.h"

class Module {
 public:
  // Runs ptxas, whose messages are then in `log`.
  Module(const std::string &ptx, std::optional<u32> register_limit);

  // Gives null if the module has no such kernel.
  const sass::Kernel *kernel(const std::string &name, Memory &memory);

  std::string stem, log;
  bool is_compiled;

 private:
  std::map<std::string, sass::Kernel> kernels;
  std::map<std::string, u64> variable_sections;  // their addresses, by name

  sass::Kernel read_kernel(std::istream &in, Memory &memory);
};

std::string read_file(const std::string &path);
