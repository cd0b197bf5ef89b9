#include "module.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <sstream>

namespace {

// The exit code by which decoder/ says that there is no such kernel.
constexpr int NO_SUCH_KERNEL = 3;

// Runs a program with both of its outputs in a file, and gives its exit code.
int run(std::vector<std::string> command, const std::string &log) {
  std::vector<char *> arguments;
  for (std::string &word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, 0644);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child;
  int status,
      error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error) throw Unsupported("cannot run " + command[0] + ": " + strerror(error));
  if (waitpid(child, &status, 0) != child || !WIFEXITED(status))
    throw Unsupported(command[0] + " was killed");
  return WEXITSTATUS(status);
}

sass::Bytes read_hex(std::istream &in) {
  std::string digits;
  in >> digits;
  sass::Bytes bytes;
  for (size_t at = 0; at < digits.size(); at += 2)
    bytes.push_back(std::stoi(digits.substr(at, 2), nullptr, 16));
  return bytes;
}

}  // namespace

std::string read_file(const std::string &path) {
  std::ifstream in(path);
  if (!in) throw Unsupported("cannot read " + path);
  return {std::istreambuf_iterator<char>(in), {}};
}

Module::Module(const std::string &ptx, std::optional<u32> register_limit) {
  static int count;
  stem = "module" + std::to_string(count++);
  std::ofstream(stem + ".ptx") << ptx;
  std::vector<std::string> command = {"ptxas",       "-arch=sm_80", "-v",
                                      stem + ".ptx", "-o",          stem + ".cubin"};
  if (register_limit) command.push_back("-maxrregcount=" + std::to_string(*register_limit));
  is_compiled = run(command, stem + ".ptxas.log") == 0;
  log = read_file(stem + ".ptxas.log");
}

const sass::Kernel *Module::kernel(const std::string &name, Memory &memory) {
  if (!kernels.contains(name)) {
    std::string decoded = stem + ".decoded", messages = stem + ".decoder.log";
    int code = run({"python3", "-B", "-m", "decoder", stem + ".cubin", name, decoded}, messages);
    if (code == NO_SUCH_KERNEL) return nullptr;
    if (code) throw Unsupported("the decoder failed:\n" + read_file(messages));
    std::ifstream in(decoded);
    kernels[name] = read_kernel(in, memory);
    kernels[name].name = name;
  }
  return &kernels[name];
}

// decoder/__main__.py describes the format.
sass::Kernel Module::read_kernel(std::istream &in, Memory &memory) {
  sass::Kernel kernel{};
  bool has_variables = !variable_sections.empty();
  for (std::string text; std::getline(in, text);) {
    std::istringstream line(text);
    std::string key, section, target;
    line >> key;
    if (key == "instruction") {
      kernel.code.emplace_back(kernel.code.size() * sass::INSTRUCTION_BYTES, line);
    } else if (key == "resources") {
      line >> kernel.registers >> kernel.static_shared_bytes >> kernel.stack_bytes;
    } else if (key == "parameter") {
      auto &parameter = kernel.parameters.emplace_back();
      line >> parameter.offset >> parameter.bytes;
    } else if (key == "bank") {
      int bank;
      line >> bank;
      kernel.constant_banks[bank] = read_hex(line);
    } else if (key == "variables") {
      if (has_variables) continue;
      line >> section;
      sass::Bytes bytes = read_hex(line);
      u64 address = variable_sections[section] = memory.allocate(bytes.size(), Memory::VARIABLES);
      if (!address) throw Unsupported("there is no room for the variables of " + stem);
      std::ranges::copy(bytes, memory.at(address, bytes.size()));
    } else if (key == "pointer") {
      u64 offset, addend;
      line >> section >> offset >> target >> addend;
      u64 address = variable_sections.at(target) + addend;
      if (isdigit(section[0]))
        memcpy(&kernel.constant_banks.at(std::stoi(section)).at(offset), &address, sizeof address);
      else if (!has_variables)
        memcpy(memory.at(variable_sections.at(section) + offset, sizeof address), &address,
               sizeof address);
    } else {
      throw Unsupported("the decoder wrote a line that is not known: " + text);
    }
  }
  return kernel;
}
