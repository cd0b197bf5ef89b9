"""The simulated card's configuration."""

from .build import TESTED_CONFIG, GpgpuSim

# A wave is this many blocks for each multiprocessor, which blocks of 256 threads fill.
BLOCKS_PER_WAVE = 8


def config(gpgpu_sim: GpgpuSim, multiprocessors: int) -> str:
    """GPGPU-Sim's tested V100, with fewer multiprocessors."""
    options: dict[str, int | str] = {
        "gpgpu_n_clusters": multiprocessors,
        # The V100 has 32 channels for 80 multiprocessors. Each keeps its share of L2 and bandwidth.
        "gpgpu_n_mem": max(2, multiprocessors * 32 // 80),
        "gpgpu_kernel_launch_latency": 0,
        # Or else every fence would empty L1. The machine code does that itself where it must.
        "gpgpu_flush_l1_cache": 0,
        "gpgpu_runtime_stat": 1000000,
        "enable_ptx_file_line_stats": 0,
        # Accel-Sim's units for machine code. Branches take the first, and uniform code the last.
        "specialized_unit_1": "1,4,4,4,4,BRA",
        "specialized_unit_2": "1,4,200,4,4,TEX",
        "specialized_unit_3": "1,4,8,4,4,TENSOR",
        "specialized_unit_4": "1,4,4,4,4,UDP",
    }
    changes = "".join(f"-{name} {value}\n" for name, value in options.items())
    return f"{(gpgpu_sim.sources / TESTED_CONFIG).read_text()}\n{changes}"
