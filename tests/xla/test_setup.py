"""Finding and starting plug-ins, and what is said when that fails."""

import json
import resource
import shutil
import subprocess

import numpy as np
import pytest
from xla.mocks import install

from h100 import DRIVER, library

OLD_PLUGIN = """
static struct { long size, next, version_size, version_next; int major, minor; } api =
    {sizeof api, 0, 24, 0, 0, 23};
const void* GetPjrtApi(void) { return &api; }
"""

LINE = """model: {input: [12], layers: [{Dense: {units: 1}}]}
data: {source: tokens.npz}
optimizer: Adam
loss: mse
"""


def refusal(tahr, device, *options, env=None):
    command = "train", "recurrent.yaml", "--run-dir", "run", "--device", device, *options
    result = tahr(*command, status=2, env=env)
    assert not list(tahr.folder.glob("run/*.keras"))
    return result.stderr


def test_devices_says_how_to_install_what_is_missing(tahr, bare):
    _, env = bare
    kinds = {kind["name"]: kind for kind in tahr.events("devices", env=env)}
    assert len(kinds["cpu"]["devices"]) == 1
    if kinds["cuda"]["plugin"] or kinds["tpu"]["plugin"]:
        pytest.skip("the system's Python has a plug-in")
    for name, command in ("cuda", "pip install 'jax[cuda13]'"), ("tpu", "pip install libtpu"):
        assert command in kinds[name]["note"]
        assert command in tahr("devices", env=env).stdout
        assert command in refusal(tahr, name, env=env)


def test_devices_starts_each_plugin_but_the_tpus(tahr, bare, cpu_plugin):
    packages, env = bare
    install(packages, "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so", cpu_plugin)
    loaded = "__attribute__((constructor)) static void loaded(void) { __builtin_trap(); }"
    tpu = library(packages / "libtpu/libtpu.so", loaded)
    *_, found_tpu, found_cpu = tahr.events("devices", env=env)
    assert (found_tpu["plugin"], found_tpu["devices"]) == (str(tpu), [])
    assert found_cpu["name"].startswith(f"pjrt:{packages}")
    assert found_cpu["devices"] == ["cpu"] * 4


def test_what_is_no_usable_plugin_is_refused(tahr, tmp_path):
    (tmp_path / "text.so").write_text("Not a library, though long enough to have a header. " * 2)
    library(tmp_path / "other.so", "int other(void) { return 0; }")
    library(tmp_path / "old.so", OLD_PLUGIN)
    for device, words in {
        "gpu": "expected cpu, cuda, tpu or pjrt:",
        "cuda:1": "CUDA_VISIBLE_DEVICES",
        "pjrt:missing.so": "missing.so: no such plug-in file",
        "pjrt:text.so": "text.so: invalid ELF header",
        "pjrt:other.so": "other.so: is not a PJRT plug-in",
        "pjrt:old.so": "too old: it has PJRT API 0.23",
    }.items():
        assert words in refusal(tahr, device)


def test_cuda_needs_a_driver_that_suits_the_plugin(tahr, bare, cpu_plugin, tmp_path):
    """XLA's CPU plug-in stands in for the CUDA one."""
    packages, env = bare
    install(packages, "jax_plugins/xla_cuda13/xla_cuda_plugin.so", cpu_plugin)
    if not shutil.which("nvidia-smi"):
        assert "no NVIDIA driver" in refusal(tahr, "cuda", env=env)
    library(tmp_path / "driver/libcuda.so.1", DRIVER)
    hidden = {"GPUS": "0", "DRIVER": "13000", "CUDA_VISIBLE_DEVICES": "7"}
    assert "no GPU with CUDA_VISIBLE_DEVICES='7'" in refusal(tahr, "cuda", env=env | hidden)
    env |= {"GPUS": "4", "DRIVER": "12040"}
    assert "pip install 'jax[cuda12]'" in refusal(tahr, "cuda", env=env)

    install(packages, "jax_plugins/xla_cuda12/xla_cuda_plugin.so", cpu_plugin)
    assert "xla_cuda12" in tahr.events("devices", "--device", "cuda", env=env)[0]["plugin"]
    (tmp_path / "line.yaml").write_text(LINE)
    for options, said, printed in (
        ([], "products in TF32", "DEFAULT"),
        (["--precision", "float32"], "no TF32", "HIGHEST"),
    ):
        command = "line.yaml", "--device", "cuda", *options
        assert said in tahr("train", *command, env=env).stderr
        assert f"<precision {printed}>" in tahr("summary", "--plan", *command, env=env).stdout


@pytest.fixture
def line_on_cuda(tahr, bare, cpu_plugin, tmp_path):
    """Trains a line, with XLA's CPU plug-in in the place of CUDA's. Returns the messages."""
    packages, env = bare
    install(packages, "jax_plugins/xla_cuda13/xla_cuda_plugin.so", cpu_plugin)
    library(tmp_path / "driver/libcuda.so.1", DRIVER)
    env |= {"GPUS": "1", "DRIVER": "13000", "TAHR_PROGRAM_CACHE": str(tmp_path / "cache")}
    (tmp_path / "line.yaml").write_text(LINE)
    return lambda **more: tahr("train", "line.yaml", "--device", "cuda", env=env | more).stderr


def test_memory_that_another_framework_has_taken_draws_a_warning(line_on_cuda):
    assert "warning" not in line_on_cuda(TAKEN="10")
    said = line_on_cuda(TAKEN="75")
    assert said.count("only 20.0 GB of the 80.0 GB of GPU 0") == 1
    assert "XLA_PYTHON_CLIENT_PREALLOCATE=false" in said and "memory growth" in said


def test_another_driver_cudnn_or_assembler_compiles_anew(line_on_cuda, bare, tmp_path):
    def count_programs():
        line_on_cuda()
        return len(list((tmp_path / "cache").iterdir()))

    nvidia = bare[0] / "nvidia"
    cudnn = library(nvidia / "cudnn/lib/libcudnn.so.9", "", "-Wl,-soname,libcudnn.so.9")
    tools = cudnn, tmp_path / "driver/libcuda.so.1", library(nvidia / "cu13/bin/ptxas", "")
    assert count_programs() == count_programs() == 1
    for count, tool in enumerate(tools, 2):
        tool.write_bytes(tool.read_bytes() + b"newer")
        assert count_programs() == count


def test_more_devices_than_there_are_is_refused(tahr, cpu_plugin):
    said = refusal(tahr, f"pjrt:{cpu_plugin}", "--set", "distribute.devices=5")
    assert "distribute.devices is 5, but xla_cpu_pjrt.so has 4" in said


def test_a_device_out_of_memory_says_what_to_lower(without_sanitizers, tahr, cpu_plugin, tmp_path):
    np.savez(tmp_path / "long.npz", x=np.ones((256, 4096, 1), "float32"), y=np.ones((256, 4096, 1)))
    layers = [{"Dense": {"units": 65536, "activation": "softmax"}}, {"Dense": {"units": 1}}]
    recipe = {"model": {"input": [4096, 1], "layers": layers}, "optimizer": "SGD", "loss": "mse"}
    (tmp_path / "huge.yaml").write_text(json.dumps(recipe))
    command = [tahr, "train", "huge.yaml", "--data", "long.npz", "--batch-size", "256"]
    result = subprocess.run(
        [*command, "--device", f"pjrt:{cpu_plugin}"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        # The step needs over 256 GiB. This refuses it even where the kernel overcommits.
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**36, 2**36)),
    )
    assert result.returncode == 2, result.stderr
    assert "the device is out of memory. Lower the batch size" in result.stderr
