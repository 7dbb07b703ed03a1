"""A stand-in for an H100, for which NVIDIA's plug-in compiles and on which nothing runs."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PLUGIN = "jax_plugins/xla_cuda13/xla_cuda_plugin.so"
INSTALLED = Path(__file__).resolve().parents[1] / ".cache/cuda"

# The words of the error that a launch ends in.
CANNOT_RUN = "PJRT_LoadedExecutable_Execute"

# Stands in for libcuda, with $GPUS GPUs of compute capability 9.0, each $TAKEN percent full.
DRIVER = """
#include <stdlib.h>
#include <string.h>
int cuInit(unsigned flags) { return atoi(getenv("GPUS")) > 0 ? 0 : 100; }
int cuDeviceGetCount(int* count) { *count = atoi(getenv("GPUS")); return 0; }
int cuDriverGetVersion(int* version) { *version = atoi(getenv("DRIVER")); return 0; }
int cuDeviceGet(int* gpu, int place) { *gpu = place; return 0; }
int cuDeviceGetAttribute(int* value, int which, int gpu) { *value = which == 75 ? 9 : 0; return 0; }
int cuDeviceGetUuid(char* uuid, int gpu) { memset(uuid, gpu, 16); return 0; }
int cuDevicePrimaryCtxRetain(void** context, int gpu) { return 0; }
int cuDevicePrimaryCtxRelease_v2(int gpu) { return 0; }
int cuCtxPushCurrent_v2(void* context) { return 0; }
int cuCtxPopCurrent_v2(void** context) { return 0; }
int cuMemGetInfo_v2(size_t* free, size_t* total) {
  *total = 80000000000;
  *free = *total / 100 * (100 - (getenv("TAKEN") ? atoi(getenv("TAKEN")) : 0));
  return 0;
}
"""

_DESCRIPTION = """platform_name: "CUDA" gpu_device_info {
  cuda_compute_capability { major: 9 } driver_version: "13.0.0" runtime_version: "13.0.0"
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98 threads_per_warp: 32
  threads_per_block_limit: 1024 threads_per_core_limit: 2048 registers_per_core_limit: 65536
  registers_per_block_limit: 65536 block_dim_limit_x: 2147483647 block_dim_limit_y: 65535
  block_dim_limit_z: 65535 shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 l2_cache_size: 52428800 device_memory_size: 84942979072
  memory_bandwidth: 3352320000000 }"""

# XLA's CPU plug-in under CUDA's name, with the real CUDA plug-in's compiler.
_COMPILE_ONLY = """
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define HEAD(type) .struct_size = type##_STRUCT_SIZE
#define TEXT(key, value) {HEAD(PJRT_NamedValue), .name = key, .name_size = strlen(key), \\
    .type = PJRT_NamedValue_kString, .string_value = value, .value_size = strlen(value)}
static const PJRT_Api *cpu, *cuda;
static const PJRT_Api* load(const char* variable) {
  return ((const PJRT_Api* (*)(void))dlsym(dlopen(getenv(variable), RTLD_LAZY), "GetPjrtApi"))();
}
static void check(PJRT_Error* error) {
  if (!error) return;
  PJRT_Error_Message_Args said = {HEAD(PJRT_Error_Message_Args), .error = error};
  cuda->PJRT_Error_Message(&said);
  fwrite(said.message, 1, said.message_size, stderr);
  _Exit(1);
}
static PJRT_Error* name(PJRT_Client_PlatformName_Args* args) {
  args->platform_name = "cuda";
  args->platform_name_size = 4;
  return NULL;
}
static PJRT_Error* compile(PJRT_Client_Compile_Args* given) {
  cuda = load("CUDA_PLUGIN");
  check(cuda->PJRT_Plugin_Initialize(
      &(PJRT_Plugin_Initialize_Args){HEAD(PJRT_Plugin_Initialize_Args)}));
  PJRT_NamedValue options[] = {TEXT("topology", "1x1x1"), TEXT("target_config", getenv("GPU"))};
  PJRT_TopologyDescription_Create_Args gpu = {HEAD(PJRT_TopologyDescription_Create_Args),
      .topology_name = "", .create_options = options, .num_options = 2};
  check(cuda->PJRT_TopologyDescription_Create(&gpu));
  check(cuda->PJRT_Compile(&(PJRT_Compile_Args){HEAD(PJRT_Compile_Args), .topology = gpu.topology,
      .program = given->program, .compile_options = given->compile_options,
      .compile_options_size = given->compile_options_size}));
  return NULL;
}
/* Only a plug-in can make an error, which it does for arguments without a size. */
static PJRT_Error* refuse(PJRT_LoadedExecutable_Execute_Args* args) {
  return cpu->PJRT_LoadedExecutable_Execute(&(PJRT_LoadedExecutable_Execute_Args){0});
}
const PJRT_Api* GetPjrtApi(void) {
  static PJRT_Api api;
  cpu = load("CPU_PLUGIN");
  memcpy(&api, cpu, cpu->struct_size < sizeof api ? cpu->struct_size : sizeof api);
  api.PJRT_Client_PlatformName = name;
  api.PJRT_Client_Compile = compile;
  api.PJRT_LoadedExecutable_Execute = refuse;
  return &api;
}
"""


def library(path: Path, source: str, *options: str | Path) -> Path:
    """Compiles C."""
    path.parent.mkdir(parents=True, exist_ok=True)
    compiler = os.environ.get("CC", "cc")
    command = [compiler, "-shared", "-fPIC", "-xc", "-", "-o", str(path), *map(str, options)]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def nvidia_packages() -> Path | None:
    return next(INSTALLED.glob("lib/*/site-packages"), None)


def install(folder: Path, nvidia: Path, cpu_plugin: Path, pjrt_header: Path) -> dict[str, str]:
    """Returns the environment in which `--device cuda` compiles, and dumps into folder/dump."""
    packages = folder / "venv/lib/python3.12/site-packages"
    library(packages / PLUGIN, _COMPILE_ONLY, "-include", pjrt_header)
    library(folder / "driver/libcuda.so.1", DRIVER, "-Wl,-soname,libcuda.so.1")
    (packages / "nvidia").symlink_to(nvidia / "nvidia")
    return {
        "VIRTUAL_ENV": str(folder / "venv"),
        "LD_LIBRARY_PATH": str(folder / "driver"),
        "GPUS": "1",
        "DRIVER": "13000",
        "GPU": _DESCRIPTION,
        "CPU_PLUGIN": str(cpu_plugin),
        "CUDA_PLUGIN": str(nvidia / PLUGIN),
        "TAHR_PROGRAM_CACHE": "off",
        "XLA_FLAGS": f"--xla_dump_to={folder / 'dump'} {os.environ.get('XLA_FLAGS', '')}",
    }


@dataclass(frozen=True)
class Compiled:
    """What XLA made of one program."""

    thunks: str  # Its steps, as XLA lists them.
    launches: int  # By the host, in one run. A CUDA graph is one.
    kernels: int  # And calls of libraries, and copies.
    bytes: int


def _turns_of_loops(dump: Callable[[str], str]) -> dict[int, int]:
    """By the id of the loop's thunk."""
    loops = r'%(\S+) = .* while\(.*"known_trip_count":\{"n":"(\d+)"'
    turns = dict(re.findall(loops, dump("gpu_after_optimizations.txt")))
    names = re.findall(r'annotation: "(.*)"\s+thunk_id: (\d+)', dump("thunk_metadata.txt"))
    return {int(thunk): int(turns[name]) for name, thunk in names if name in turns}


def take_compiled(folder: Path) -> Compiled:
    """Reads the dump of the one program that was compiled since the last call, and removes it."""

    def dump(ending: str) -> str:
        (file,) = folder.glob(f"dump/*{ending}")
        return file.read_text()

    turns = _turns_of_loops(dump)
    thunks = dump("thunk_sequence_after_thunk_passes.txt")
    launches = kernels = 0
    around = [(-1, 1, False)]  # The indent of each open thunk, its runs, and if a graph holds it.
    # XLA evaluates no condition of a loop whose turns it has counted.
    bodies = re.sub(r"(?s)\ncondition:.*?body:", "", thunks)
    for indent, thunk, kind in re.findall(r"(?m)^( *)(\d+): (k\w+)", bodies):
        while around[-1][0] >= len(indent):
            around.pop()
        _, runs, is_in_graph = around[-1]
        if kind == "kWhile":
            around.append((len(indent), runs * turns[int(thunk)], is_in_graph))
            continue
        launches += 0 if is_in_graph else runs
        kernels += 0 if kind == "kCommandBuffer" else runs
        around.append((len(indent), runs, True))
    size = int(dump("memory-usage-report.txt").split("Total bytes: ")[1].split()[0])
    shutil.rmtree(folder / "dump")
    return Compiled(thunks, launches, kernels, size)
