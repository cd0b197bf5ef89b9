// A multiprocessor of GPGPU-Sim's timing model whose instructions are run by sass/. It stands where
// Accel-Sim's reader of traces does, since making a trace needs a GPU.
#pragma once

#include "../sass/interpreter.h"
#include "card.h"
#include "gpgpu-sim/gpu-sim.h"
#include "gpgpu-sim/shader.h"

namespace card {

// An instruction as the timing model sees it: a unit, a latency and registers.
struct TimedInstruction : warp_inst_t {
  TimedInstruction(const core_config *config, const sass::Instruction &i) : warp_inst_t(config) {
    pc = i.pc;
    isize = sass::INSTRUCTION_BYTES;
    m_decoded = true;
    pred = ar1 = ar2 = 0;
    memory_op = no_memory_op;
    data_size = 0;
    should_do_atomic = false;
    outcount = list_registers(i.written, out, arch_reg.dst);
    incount = list_registers(i.read, in, arch_reg.src);
    num_regs = num_operands = incount + outcount;

    switch (i.unit) {
      using enum sass::Unit;
      case INTEGER: runs_on(INTP_OP, 2, 2); break;
      case FLOAT: runs_on(SP_OP, 2, 2); break;
      case DOUBLE: runs_on(DP_OP, 8, 4); break;
      case SPECIAL_FUNCTION: runs_on(SFU_OP, 20, 8); break;
      case BRANCH: runs_on(SPECIALIZED_UNIT_1_OP, 4, 4); break;
      case UNIFORM: runs_on(SPECIALIZED_UNIT_4_OP, 4, 1); break;
      case EXIT: op = EXIT_OPS; break;
      case FENCE: op = MEMORY_BARRIER_OP; break;
      case BARRIER: op = BARRIER_OP; break;
      case MEMORY:
        op = i.opcode == sass::Opcode::ST ? STORE_OP : LOAD_OP;
        memory_op = op == STORE_OP ? memory_store : memory_load;
        data_size = i.bytes;
        set_space(*this, i, i.space);
        break;
    }
  }

  // Global atomics, and loads that must see other multiprocessors' stores, go past L1.
  static void set_space(warp_inst_t &timed, const sass::Instruction &i, sass::Space space) {
    timed.space.set_type(space == sass::Space::SHARED  ? shared_space
                         : space == sass::Space::LOCAL ? local_space
                                                       : global_space);
    bool is_global = timed.space.is_global(),
         is_atomic = is_global && i.opcode == sass::Opcode::ATOM;
    bool is_coherent = is_global && i.opcode == sass::Opcode::LD && (i.has("GPU") || i.has("SYS"));
    timed.*&TimedInstruction::m_isatomic = is_atomic;
    timed.cache_op = is_atomic || is_coherent ? CACHE_GLOBAL : CACHE_ALL;
  }
  static void set_passes(warp_inst_t &timed, u32 passes) {
    timed.*&TimedInstruction::cycles = passes;
  }

 private:
  void runs_on(op_type unit, u32 result_cycles, u32 interval) {
    op = unit;
    latency = result_cycles;
    initiation_interval = interval;
  }

  // The scoreboard takes all registers, and the operand collector only the ordinary ones.
  template <size_t N>
  static u32 list_registers(const std::vector<u32> &registers, unsigned (&all)[N], int *ordinary) {
    if (registers.size() > N)
      throw Unsupported("an instruction has more registers than the timing model takes");
    std::fill_n(all, N, 0);
    std::ranges::copy(registers, all);
    std::ranges::copy_if(registers, ordinary, [](u32 number) { return number <= sass::RZ; });
    return registers.size();
  }
};

// The launch that the multiprocessors are running.
struct Running {
  const sass::Launch *launch;
  std::vector<TimedInstruction> code;
  std::vector<Cost> costs;
};

struct TimedWarp : shd_warp_t {
  using shd_warp_t::shd_warp_t;
  kernel_info_t *get_kernel_info() const override { return kernel; }

  kernel_info_t *kernel = nullptr;
  sass::Warp state{};
  active_mask_t running_lanes;
  bool is_held = false;  // at a counted barrier
};

// A barrier for a given number of threads. GPGPU-Sim's own cannot take a warp that arrives twice,
// or a block that ends with arrivals left over.
struct CountedBarrier {
  u32 threads = 0;
  std::vector<TimedWarp *> held;
};

class Core : public shader_core_ctx {
 public:
  Core(Running &running, gpgpu_sim *gpu, simt_core_cluster *cluster, unsigned id,
       unsigned cluster_id, const shader_core_config *config, const memory_config *memory,
       shader_core_stats *stats)
      : shader_core_ctx(gpu, cluster, id, cluster_id, config, memory, stats), running(running) {
    create_front_pipeline();
    create_shd_warp();
    create_schedulers();
    create_exec_pipeline();
  }

  void create_shd_warp() override {
    while (m_warp.size() < m_config->max_warps_per_shader)
      m_warp.push_back(new TimedWarp(this, sass::LANES));
  }

  unsigned sim_init_thread(kernel_info_t &kernel, ptx_thread_info **, int, unsigned, unsigned,
                           unsigned, core_t *, unsigned, unsigned, gpgpu_t *) override {
    if (kernel.no_more_ctas_to_run()) return 0;
    kernel.increment_thread_id();
    if (!kernel.more_threads_in_cta()) kernel.increment_cta_id();
    return 1;
  }

  // Starts block `number` of the grid on the hardware threads from `start` to `end`.
  void init_warps(unsigned slot, unsigned start, unsigned end, unsigned number, int size,
                  kernel_info_t &kernel) override {
    shader_core_ctx::init_warps(slot, start, end, number, size, kernel);
    const sass::Launch &launch = *running.launch;
    sass::Block &block = blocks[slot];
    block.index = {number % launch.grid[0], number / launch.grid[0] % launch.grid[1],
                   number / launch.grid[0] / launch.grid[1]};
    // A block finds what the one before it left.
    block.shared.resize(launch.shared_bytes, Memory::RUBBISH);
    block.tallies = {};
    counted_barriers[slot] = {};
    for (u32 thread = start; thread < end; thread += sass::LANES) {
      TimedWarp &w = warp(thread / sass::LANES);
      w.kernel = &kernel;
      w.state.start(launch, block, thread - start, end - thread);
      w.state.multiprocessor = m_sid;
      w.state.slot = w.get_warp_id();
      w.state.cycle = now();
      w.set_next_pc(0);
    }
  }

  const warp_inst_t *get_next_inst(unsigned, address_type pc) override {
    size_t index = pc / sass::INSTRUCTION_BYTES;
    return index < running.code.size() ? &running.code[index] : nullptr;
  }

  // The interpreter's splits take the place of GPGPU-Sim's reconvergence stack.
  void get_pdom_stack_top_info(unsigned id, const warp_inst_t *, unsigned *pc,
                               unsigned *reconvergence_pc) override {
    *pc = *reconvergence_pc = warp(id).state.splits.back().pc;
  }
  const active_mask_t &get_active_mask(unsigned id, const warp_inst_t *) override {
    return warp(id).running_lanes = warp(id).state.splits.back().lanes;
  }
  void updateSIMTStack(unsigned, warp_inst_t *) override {}
  void checkExecutionStatusAndUpdate(warp_inst_t &, unsigned, unsigned) override {}

  void issue_warp(register_set &pipe, const warp_inst_t *next, const active_mask_t &lanes,
                  unsigned id, unsigned scheduler) override {
    if (next->op != BARRIER_OP)
      return shader_core_ctx::issue_warp(pipe, next, lanes, id, scheduler);
    warp_inst_t barrier = *next;
    std::optional<sass::Arrival> arrival = sass::next_arrival(warp(id).state);
    if (arrival && !arrival->threads) {
      barrier.bar_id = arrival->barrier;
      barrier.bar_type = SYNC;
    } else {
      barrier.op = INTP_OP;
      if (arrival) count_arrival(warp(id), *arrival);
    }
    shader_core_ctx::issue_warp(pipe, &barrier, lanes, id, scheduler);
  }

  bool warp_waiting_at_barrier(unsigned id) const override {
    return warp(id).is_held || shader_core_ctx::warp_waiting_at_barrier(id);
  }

  void func_exec_inst(warp_inst_t &issued) override {
    TimedWarp &w = warp(issued.warp_id());
    Cost &cost = running.costs[issued.pc / sass::INSTRUCTION_BYTES];
    cost.issues++;
    cost.cycles += now() - w.state.cycle;
    w.state.cycle = now();

    u32 together = w.state.splits.back().lanes;
    sass::Effects effects = sass::step(w.state);
    for (u32 lane : sass::Bits{together & ~effects.active}) issued.set_not_active(lane);
    for (u32 lane : sass::Bits{effects.exited}) w.set_completed(lane);
    if (!w.state.alive) {
      w.ibuffer_flush();
      m_barriers.warp_exit(w.get_warp_id());
    }
    if (effects.empties_l1) cache_invalidate();
    if (effects.space != sass::Space::NONE) time_access(issued, w, effects);
  }

 private:
  Running &running;
  sass::Block blocks[MAX_CTA_PER_SHADER];
  std::array<CountedBarrier, sass::BARRIERS> counted_barriers[MAX_CTA_PER_SHADER];

  TimedWarp &warp(unsigned id) const { return *static_cast<TimedWarp *>(m_warp[id]); }
  u64 now() const { return m_gpu->gpu_tot_sim_cycle + m_gpu->gpu_sim_cycle; }

  void count_arrival(TimedWarp &w, sass::Arrival arrival) {
    CountedBarrier &barrier = counted_barriers[w.get_cta_id()][arrival.barrier];
    if (arrival.waits) {
      w.is_held = true;
      barrier.held.push_back(&w);
    }
    barrier.threads += sass::LANES;
    if (barrier.threads < arrival.threads) return;
    for (TimedWarp *held : barrier.held) held->is_held = false;
    barrier = {};
  }

  void time_access(warp_inst_t &issued, TimedWarp &w, const sass::Effects &effects) {
    const sass::Instruction &i = running.launch->instruction_at(issued.pc);
    TimedInstruction::set_space(issued, i, effects.space);
    std::array<u32, 32> lanes_by_bank{};
    for (u32 lane : sass::Bits{effects.active}) {
      u64 address = effects.addresses[lane];
      new_addr_type parts[MAX_ACCESSES_PER_INSN_PER_THREAD] = {address};
      u32 count = 1, thread = w.get_warp_id() * sass::LANES + lane;
      if (issued.space.is_local())
        count = translate_local_memaddr(address, thread, m_config->num_shader(), i.bytes, parts);
      issued.set_addr(lane, parts, count);
      if (issued.isatomic()) w.inc_n_atomic();
      lanes_by_bank[address / 4 % 32]++;
    }
    issued.generate_mem_accesses();
    // GPGPU-Sim would take shared atomics on one word for a broadcast. Only POPC.INC works like
    // that.
    if (i.opcode == sass::Opcode::ATOM && effects.space == sass::Space::SHARED && !i.has("POPC"))
      TimedInstruction::set_passes(issued, std::ranges::max(lanes_by_bank));
  }
};

}  // namespace card
