"""NVIDIA's plug-in compiles our programs for an H100, which it can do without one."""

import json
import re
import subprocess

import numpy as np
import pytest

import h100


@pytest.fixture
def compile_for_h100(tahr, bare, cpu_plugin, pjrt_header, tmp_path):
    """Returns a recipe's StableHLO, what XLA made of it, and the PTX assembler."""
    real = h100.nvidia_packages()
    if not real:
        pytest.skip("needs requirements/cuda.txt in .cache/cuda, which ./dev test installs")
    env = bare[1] | h100.install(tmp_path, real, cpu_plugin, pjrt_header)

    def run(recipe, **settings):
        program = tahr("summary", recipe, "--plan", "--device", "cuda", env=env | settings).stdout
        return program, h100.take_compiled(tmp_path), real / "nvidia/cu13/bin/ptxas"

    return run


@pytest.mark.usefixtures("recipes")
def test_convolutions_go_to_cudnn(compile_for_h100):
    _, compiled, _ = compile_for_h100("normalizing.yaml")
    assert "kConvolution" in compiled.thunks


@pytest.mark.usefixtures("recipes")
def test_a_recurrent_layer_takes_many_steps_in_a_launch(compile_for_h100):
    program, compiled, _ = compile_for_h100("recurrent.yaml")
    steps = 12
    assert 0 < compiled.launches < steps and compiled.kernels > 2 * steps
    assert "ptx" not in program


def test_a_recurrent_layer_is_two_launches_whose_ptx_assembles(compile_for_h100, tmp_path):
    tokens = np.random.default_rng(0).integers(0, 20, (30, 40))
    np.savez(tmp_path / "long.npz", x=tokens, y=tokens[:, -1])
    stacked = {"return_sequences": True}
    layers = [
        {"Embedding": {"input_dim": 20, "output_dim": 4, "mask_zero": True}},
        {"LSTM": {"units": 7, "recurrent_dropout": 0.2, **stacked}},
        {"GRU": {"units": 9, "activation": "selu", "go_backwards": True, **stacked}},
        {"GRU": {"units": 4, "reset_after": False, "recurrent_activation": "softplus", **stacked}},
        {"SimpleRNN": {"units": 1}},
    ]
    model = {"input": {"shape": [40], "dtype": "int32"}, "layers": layers}
    recipe = {"model": model, "data": "long.npz", "optimizer": "SGD", "loss": "mse"}
    (tmp_path / "stack.yaml").write_text(json.dumps(recipe))
    program, compiled, ptxas = compile_for_h100("stack.yaml", TAHR_GPU_KERNELS="1")
    assert "kWhile" not in compiled.thunks
    kernels = re.findall(r'kernel_data = \\"(.*?)\\"', program)
    assert len(kernels) == compiled.thunks.count("] recurrent_") == 2 * 4
    for kernel in kernels:
        (tmp_path / "kernel.ptx").write_text(kernel.replace("\\\\n", "\n"))
        subprocess.run([ptxas, "--gpu-name=sm_90", "kernel.ptx"], cwd=tmp_path, check=True)
