#include "card.h"

#include <fstream>
#include <iostream>

// This one comes first, because the interconnect's headers open the namespace std.
#include "libcuda/gpgpu_context.h"

#include "core.h"
#include "gpgpu-sim/icnt_wrapper.h"
#include "intersim2/globals.hpp"
#include "intersim2/interconnect_interface.hpp"
#include "stream_manager.h"

// GPGPU-Sim's objects refer to these. Its CUDA runtime and BookSim would define them, but neither
// is used.
gpgpu_context *GPGPU_Context() {
  static auto *context = new gpgpu_context();
  return context;
}
void register_ptx_function(const char *, function_info *) {}
void ptxinfo_data::ptxinfo_addinfo() {}
InterconnectInterface *g_icnt_interface;
InterconnectInterface *InterconnectInterface::New(const char *const) { abort(); }
unsigned InterconnectInterface::GetFlitSize() const { abort(); }
int CUevent_st::m_next_event_uid;

namespace card {
namespace {

Running running;

struct Cluster : simt_core_cluster {
  Cluster(gpgpu_sim *gpu, unsigned id, const shader_core_config *config,
          const memory_config *memory, shader_core_stats *stats, memory_stats_t *memory_stats)
      : simt_core_cluster(gpu, id, config, memory, stats, memory_stats) {
    create_shader_core_ctx();
  }
  void create_shader_core_ctx() override {
    m_core = new shader_core_ctx *[m_config->n_simt_cores_per_cluster];
    for (unsigned i = 0; i < m_config->n_simt_cores_per_cluster; i++) {
      m_core[i] = new Core(running, m_gpu, this, m_config->cid_to_sid(i, m_cluster_id),
                           m_cluster_id, m_config, m_mem_config, m_stats);
      m_core_sim_order.push_back(i);
    }
  }
};

struct Gpu : gpgpu_sim {
  Gpu(const gpgpu_sim_config &config, gpgpu_context *context) : gpgpu_sim(config, context) {
    createSIMTCluster();
  }
  bool is_deadlocked() const { return gpu_deadlock; }
  void createSIMTCluster() override {
    m_cluster = new simt_core_cluster *[m_shader_config->n_simt_clusters];
    for (unsigned i = 0; i < m_shader_config->n_simt_clusters; i++)
      m_cluster[i] =
          new Cluster(this, i, m_shader_config, m_memory_config, m_shader_stats, m_memory_stats);
  }
};

// A kernel with no PTX, which tells the block scheduler what resources it takes.
struct Entry : function_info {
  explicit Entry(const sass::Launch &launch) : function_info(1, GPGPU_Context()) {
    set_name(launch.kernel.name.c_str());
    m_kernel_info = {};
    m_kernel_info.regs = allocated_registers(launch.kernel);
    m_kernel_info.smem = launch.shared_bytes;
  }
  const gpgpu_ptx_sim_info *get_kernel_info() const override { return &m_kernel_info; }
};

Gpu *start() {
  // GPGPU-Sim prints to standard output, which carries grace-rs's report.
  stdout = fopen("gpgpusim.log", "w");
  std::cout.rdbuf(nullptr);

  gpgpu_context *context = GPGPU_Context();
  context->func_sim->read_sim_environment_variables();
  context->ptx_parser->read_parser_environment_variables();
  option_parser_t options = option_parser_create();
  context->ptx_reg_options(options);
  context->func_sim->ptx_opcocde_latency_options(options);
  icnt_reg_options(options);
  auto *config = new gpgpu_sim_config(context);
  config->reg_options(options);
  const char *arguments[] = {"", "-config", "gpgpusim.config"};
  option_parser_cmdline(options, std::size(arguments), arguments);
  option_parser_print(options, stdout);

  auto *state = context->the_gpgpusim;
  state->g_the_gpu_config = config;
  config->init();
  auto *gpu = new Gpu(*config, context);
  state->g_the_gpu = gpu;
  state->g_stream_manager = new stream_manager(gpu, false);
  state->g_simulation_starttime = time(nullptr);
  return gpu;
}

Gpu &the_gpu() {
  static Gpu *gpu = start();
  return *gpu;
}

dim3 to_dim3(sass::Dimensions size) { return dim3(size[0], size[1], size[2]); }

[[noreturn]] void report_hang(u64 cycles) {
  size_t busiest =
      std::ranges::max_element(running.costs, {}, &Cost::issues) - running.costs.begin();
  throw Unsupported("the kernel has not ended after " + std::to_string(cycles) +
                    " cycles (--max-cycles); it has most often run " +
                    running.launch->kernel.code[busiest].describe());
}

}  // namespace

const Limits &limits() {
  const shader_core_config *core = the_gpu().getShaderCoreConfig();
  static Limits limits{core->num_shader(), core->n_thread_per_shader, core->max_cta_per_core,
                       core->gpgpu_shader_registers, core->gpgpu_shmem_size};
  return limits;
}

Measurement run(const sass::Launch &launch, u64 cycle_limit) {
  Gpu &gpu = the_gpu();
  running.launch = &launch;
  running.code.clear();
  for (const sass::Instruction &i : launch.kernel.code)
    running.code.emplace_back(gpu.getShaderCoreConfig(), i);
  running.costs.assign(running.code.size(), {});

  // GPGPU-Sim keeps pointers to both after the launch, so they are never freed.
  auto *kernel =
      new kernel_info_t(to_dim3(launch.grid), to_dim3(launch.block), new Entry(launch), 0);
  gpu.init();
  gpu.launch(kernel);
  u32 resident_blocks = gpu.getShaderCoreConfig()->max_cta(*kernel);
  while (gpu.active()) {
    if (gpu.gpu_sim_cycle >= cycle_limit) report_hang(cycle_limit);
    gpu.cycle();
    if (gpu.is_deadlocked())
      throw Unsupported("no warp can go on, as at a barrier that never fills");
  }

  Measurement measurement{gpu.gpu_sim_cycle, 0, resident_blocks, running.costs};
  for (Cost cost : running.costs) measurement.warp_instructions += cost.issues;
  gpu.print_stats(0);
  fflush(stdout);
  gpu.finished_kernel();
  gpu.update_stats();
  return measurement;
}

}  // namespace card
