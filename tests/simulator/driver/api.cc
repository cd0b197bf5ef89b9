// libcuda.so.1, with the calls that `grace-rs run --backend gpu` makes. A launch runs to its end
// before cuLaunchKernel returns.
//
// Each launch adds a line to launches.jsonl in the current folder. These variables are read:
//
//   GRACE_SIM_CYCLES           a launch that takes this many cycles is taken to hang
//   GRACE_SIM_BLOCKS           a grid that is longer than this is cut down to it
//   GRACE_SIM_ORIGINAL         a PTX file, whose kernel runs in place of the one that is launched
//   GRACE_SIM_ORIGINAL_SHARED  that kernel's dynamic shared memory
#include <cuda.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "card.h"
#include "module.h"

struct CUmod_st : Module {
  using Module::Module;
};

struct CUfunc_st {
  const Module *module;
  const sass::Kernel *kernel;
  u32 dynamic_shared_limit;
};

namespace {

constexpr u32 THREADS_PER_BLOCK = 1024, SHARED_WITHOUT_OPT_IN = 48 << 10;

Memory memory;

// There is one context and one stream. Their handles only have to differ from null.
template <class Handle>
Handle any_handle() {
  return reinterpret_cast<Handle>(&memory);
}

template <class Place, class Value>
CUresult give(Place *place, Value value) {
  *place = value;
  return CUDA_SUCCESS;
}

u64 setting(const char *name, u64 otherwise) {
  return getenv(name) ? std::stoull(getenv(name)) : otherwise;
}

// Turns a fault into the card's error. What cannot be simulated ends the process, so that the
// caller cannot take it for an answer of the card and work around it.
CUresult guarded(auto call) {
  try {
    return call();
  } catch (const Fault &fault) {
    fprintf(stderr, "simulator: fault: %s\n", fault.what());
    return fault.kind == Fault::ILLEGAL_ADDRESS      ? CUDA_ERROR_ILLEGAL_ADDRESS
           : fault.kind == Fault::MISALIGNED_ADDRESS ? CUDA_ERROR_MISALIGNED_ADDRESS
                                                     : CUDA_ERROR_LAUNCH_FAILED;
  } catch (const std::exception &error) {
    fflush(stdout);
    fprintf(stderr, "simulator: error: %s\n", error.what());
    _exit(70);
  }
}

[[noreturn]] void refuse(const char *what, int which) {
  throw Unsupported(std::string(what) + " " + std::to_string(which) + " is not simulated");
}

u32 device_attribute(CUdevice_attribute which) {
  const card::Limits &limits = card::limits();
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return 8;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return 0;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return limits.multiprocessors;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return THREADS_PER_BLOCK;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return limits.threads;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return limits.blocks;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return limits.registers;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return SHARED_WITHOUT_OPT_IN;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return limits.shared_bytes;
    case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK: return 0;
    default: refuse("the device attribute", which);
  }
}

// How many warps of a kernel the registers of one multiprocessor hold.
u32 warps_by_registers(const sass::Kernel &kernel) {
  return card::limits().registers / (32 * card::allocated_registers(kernel));
}

u32 thread_limit(const sass::Kernel &kernel) {
  return std::min(THREADS_PER_BLOCK, 32 * warps_by_registers(kernel));
}

u32 function_attribute(CUfunction_attribute which, const CUfunc_st &function) {
  switch (which) {
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return function.kernel->registers;
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return thread_limit(*function.kernel);
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return function.kernel->static_shared_bytes;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: return function.kernel->stack_bytes;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: return function.dynamic_shared_limit;
    default: refuse("the function attribute", which);
  }
}

// Probes add parameters only at the end, so the original can take the same arguments.
CUfunc_st original_of(const CUfunc_st &function, const char *path) {
  static Module module(read_file(path), std::nullopt);
  const sass::Kernel *kernel =
      module.is_compiled ? module.kernel(function.kernel->name, memory) : nullptr;
  if (!kernel)
    throw Unsupported(std::string(path) + " does not give the kernel " + function.kernel->name +
                      "\n" + module.log);
  return {&module, kernel, ~0u};
}

void record(const Module &module, const sass::Launch &launch, bool is_cut,
            const card::Measurement &measured) {
  std::ofstream out("launches.jsonl", std::ios::app);
  out << std::boolalpha << "{\"cubin\": \"" << module.stem << ".cubin\", \"kernel\": \""
      << launch.kernel.name << "\", \"is_cut\": " << is_cut << ", \"cycles\": " << measured.cycles
      << ", \"warp_instructions\": " << measured.warp_instructions
      << ", \"registers\": " << launch.kernel.registers
      << ", \"shared_bytes\": " << launch.shared_bytes
      << ", \"resident_blocks\": " << measured.resident_blocks << ", \"costs\": [";
  const char *separator = "";
  for (card::Cost cost : measured.costs) {
    out << separator << '[' << cost.issues << ", " << cost.cycles << ']';
    separator = ", ";
  }
  out << "]}\n";
}

CUresult launch(CUfunc_st function, sass::Dimensions grid, sass::Dimensions block, u32 shared,
                void **arguments) {
  if (const char *path = getenv("GRACE_SIM_ORIGINAL")) {
    function = original_of(function, path);
    shared = setting("GRACE_SIM_ORIGINAL_SHARED", 0);
  }
  u64 threads = u64(block[0]) * block[1] * block[2];
  if (!threads || threads > THREADS_PER_BLOCK || !std::ranges::min(grid) ||
      shared > function.dynamic_shared_limit)
    return CUDA_ERROR_INVALID_VALUE;
  if (threads > thread_limit(*function.kernel)) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  u32 length = setting("GRACE_SIM_BLOCKS", grid[0]);
  bool is_cut = grid[0] > length;
  if (is_cut) grid[0] = length;

  sass::Launch started(*function.kernel, memory, grid, block, shared,
                       card::limits().multiprocessors, arguments);
  record(*function.module, started, is_cut, card::run(started, setting("GRACE_SIM_CYCLES", ~0ull)));
  return CUDA_SUCCESS;
}

CUresult load(CUmodule *result, const char *ptx, u32 count, const CUjit_option *options,
              void **values) {
  std::optional<u32> register_limit;
  char *log = nullptr;
  size_t log_bytes = 0;
  for (u32 n = 0; n < count; n++) {
    switch (options[n]) {
      case CU_JIT_MAX_REGISTERS: register_limit = reinterpret_cast<uintptr_t>(values[n]); break;
      case CU_JIT_ERROR_LOG_BUFFER: log = static_cast<char *>(values[n]); break;
      case CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES:
        log_bytes = reinterpret_cast<uintptr_t>(values[n]);
        break;
      default: refuse("the compiler option", options[n]);
    }
  }
  auto *module = new CUmod_st(ptx, register_limit);
  if (module->is_compiled) return give(result, module);
  if (log) snprintf(log, log_bytes, "%s", module->log.c_str());
  delete module;
  return CUDA_ERROR_INVALID_PTX;
}

const char *error_name(CUresult code) {
  switch (code) {
    case CUDA_ERROR_INVALID_VALUE: return "CUDA_ERROR_INVALID_VALUE";
    case CUDA_ERROR_OUT_OF_MEMORY: return "CUDA_ERROR_OUT_OF_MEMORY";
    case CUDA_ERROR_INVALID_PTX: return "CUDA_ERROR_INVALID_PTX";
    case CUDA_ERROR_NOT_FOUND: return "CUDA_ERROR_NOT_FOUND";
    case CUDA_ERROR_ILLEGAL_ADDRESS: return "CUDA_ERROR_ILLEGAL_ADDRESS";
    case CUDA_ERROR_MISALIGNED_ADDRESS: return "CUDA_ERROR_MISALIGNED_ADDRESS";
    case CUDA_ERROR_LAUNCH_FAILED: return "CUDA_ERROR_LAUNCH_FAILED";
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES: return "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES";
    default: return "CUDA_ERROR_UNKNOWN";
  }
}

}  // namespace

// cuda.h gives these C linkage, and adds `_v2` to the names that have it.

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return give(version, CUDA_VERSION); }
CUresult cuGetErrorName(CUresult code, const char **text) { return give(text, error_name(code)); }
CUresult cuGetErrorString(CUresult, const char **text) {
  return give(text, "the simulated card gave an error");
}

CUresult cuDeviceGetCount(int *count) { return give(count, 1); }
CUresult cuDeviceGet(CUdevice *device, int) { return give(device, 0); }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice) { return give(bytes, Memory::BYTES); }
CUresult cuDeviceGetName(char *name, int size, CUdevice) {
  snprintf(name, size, "GPGPU-Sim");
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice) {
  return guarded([&] { return give(value, device_attribute(which)); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) {
  return give(context, any_handle<CUcontext>());
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext) { return CUDA_SUCCESS; }
CUresult cuCtxSynchronize() { return CUDA_SUCCESS; }
CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned, int) {
  return give(stream, any_handle<CUstream>());
}
CUresult cuStreamQuery(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  *address = memory.allocate(size);
  return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}
CUresult cuMemHostAlloc(void **host, size_t size, unsigned) {
  u64 address = memory.allocate(size);
  return address ? give(host, memory.at(address, size)) : CUDA_ERROR_OUT_OF_MEMORY;
}
CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *host, unsigned) {
  return give(address, memory.address_of(host));
}
CUresult cuMemFree(CUdeviceptr address) {
  return memory.release(address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuMemFreeHost(void *host) { return cuMemFree(memory.address_of(host)); }

// Copies do not warm the L2 cache, since the benchmark's true buffers are far larger than it.
CUresult cuMemcpyHtoD(CUdeviceptr address, const void *host, size_t size) {
  return guarded([&] { return memcpy(memory.at(address, size), host, size), CUDA_SUCCESS; });
}
CUresult cuMemcpyDtoH(void *host, CUdeviceptr address, size_t size) {
  return guarded([&] { return memcpy(host, memory.at(address, size), size), CUDA_SUCCESS; });
}
CUresult cuMemsetD8(CUdeviceptr address, unsigned char value, size_t size) {
  return guarded([&] { return memset(memory.at(address, size), value, size), CUDA_SUCCESS; });
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *ptx, unsigned count,
                            CUjit_option *options, void **values) {
  return guarded(
      [&] { return load(module, static_cast<const char *>(ptx), count, options, values); });
}
CUresult cuModuleUnload(CUmodule module) {
  delete module;
  return CUDA_SUCCESS;
}
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  return guarded([&] {
    const sass::Kernel *kernel = module->kernel(name, memory);
    if (!kernel) return CUDA_ERROR_NOT_FOUND;
    return give(function,
                new CUfunc_st{module, kernel, SHARED_WITHOUT_OPT_IN - kernel->static_shared_bytes});
  });
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction function) {
  return guarded([&] { return give(value, function_attribute(which, *function)); });
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  return guarded([&] {
    if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
      refuse("setting the function attribute", which);
    if (value < 0 || value + function->kernel->static_shared_bytes > card::limits().shared_bytes)
      return CUDA_ERROR_INVALID_VALUE;
    return give(&function->dynamic_shared_limit, value);
  });
}
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t dynamic_shared) {
  if (threads <= 0) return CUDA_ERROR_INVALID_VALUE;
  const card::Limits &limits = card::limits();
  u32 warps = std::min(limits.threads / 32, warps_by_registers(*function->kernel));
  u32 shared = std::max<u32>(1, function->kernel->static_shared_bytes + dynamic_shared);
  return give(blocks, std::min({limits.blocks, warps / ((threads + 31) / 32),
                                limits.shared_bytes / shared}));
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream, void **arguments, void **) {
  return guarded([&] {
    return launch(*function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared,
                  arguments);
  });
}
