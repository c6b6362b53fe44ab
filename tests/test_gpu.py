"""What sweeps really use, on a real GPU and against the CPU. Other files hold more `gpu` tests."""

import json
import os

import pytest
import torch
from conftest import finish, options_for, runs_of, timeless, train_here

from multiact.runs.record import WEIGHTS

pytestmark = pytest.mark.gpu
_BLOCK = "{conv:{channels:32,kernel:3,padding:same}},batch_norm,site"
NETS = {
    "mlp": ("architecture.width=300", "architecture.depth=2"),
    "lenet": ("architecture=lenet_small",),
    "batch_norm": (
        "architecture=cnn",
        f"architecture.layers=[{_BLOCK},{_BLOCK},{{max_pool:2}},flatten,{{dropout:0.2}},"
        "{dense:classes}]",
    ),
}
SCHEMES = ("scheme=everytime_triple,swish,x * tanh(exp(x))", "training.epochs=2")


@pytest.mark.parametrize("engine", ["pack", "single"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("net", NETS)
def test_the_gpu_learns_as_plain_pytorch_does_on_the_cpu(folder, net, precision, engine):
    runs = runs_of(*NETS[net], *SCHEMES, f"precision={precision}")
    ours = train_here(runs, options_for(folder, device="cuda:0", engine=engine))
    theirs = train_here(runs, options_for(folder / "cpu", engine="single"))
    for found, expected in zip(ours, theirs, strict=True):
        assert found.result.method in ("fused kernels, captured", "plain PyTorch")
        assert found.result.engine == engine
        tolerance = 0.01 if precision == "float32" else 0.05
        assert found.history().losses == pytest.approx(expected.history().losses, rel=tolerance)
        assert found.score("test") == pytest.approx(expected.score("test"), abs=2)


@pytest.mark.parametrize("net", ["mlp", "lenet"])
def test_a_run_is_the_same_to_the_bit_in_any_pack(folder, net):
    runs, weights = runs_of(*NETS[net], *SCHEMES, "seed=0,1"), []
    for some in (runs, runs[:1]):
        options = options_for(folder / str(len(some)), device="cuda:0", save_weights=True)
        weights.append(torch.load(train_here(some, options)[0].read(WEIGHTS))["weights"])
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize("engine", ["pack", "single"])
def test_the_same_command_gives_the_same_numbers_even_if_a_container_asks_for_tf32(folder, engine):
    sweep = (*NETS["mlp"], *SCHEMES, f"engine={engine}", "name=t")
    tf32 = os.environ | {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}
    assert finish(*sweep, "output_dir=a").status == 0
    assert finish(*sweep, "output_dir=b", env=tf32).status == 0
    assert timeless("a/t/runs.csv").equals(timeless("b/t/runs.csv"))
    results = [json.loads(path.read_text()) for path in folder.glob("b/runs/*/result.json")]
    assert {(result["device"], result["engine"]) for result in results} == {("cuda:0", engine)}
