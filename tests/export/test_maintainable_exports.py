"""Weights beside the script, renamed parameters, and layers that come out as Relax's operators."""

import subprocess
import sys

import batonvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.export.script import export_script
from batonvm.export.verify import verify_export

DENSE = "def @main(%input.1: Tensor[(1, 512), float32], %fc.weight: Tensor[(520, 512), float32]) { nn.dense(%input.1, %fc.weight) }"
WEIGHT = {"fc.weight": np.random.default_rng(0).normal(size=(520, 512)).astype("float32")}
LAYERS = """
def @main(%x: Tensor[(1, 5, 6, 2), float32], %d: Tensor[(3, 3, 2, 2), float32], %t: Tensor[(2, 2, 3, 4), float32]) {
  %0 = nn.conv2d(%x, %d, groups=2, channels=4, kernel_size=[3, 3], data_layout="NHWC", kernel_layout="HWOI");
  %1 = nn.conv2d_transpose(%0, %t, strides=[2, 2], data_layout="NHWC", kernel_layout="HWOI");
  %2 = nn.upsampling(%1, scale_h=2f, scale_w=3f, layout="NHWC");
  (image.resize2d(%2, size=[7, 9], layout="NHWC"), image.resize2d(%1, size=[12, 4], layout="NHWC", method="nearest_neighbor"))
}"""


def test_layers_with_their_channels_last_need_no_kernel():
    module, random = batonvm.parse(LAYERS), np.random.default_rng(0)
    script = batonvm.to_relax(module)
    assert "prim_func" not in script and script.count("R.image.resize2d(") == 3
    args = [random.normal(size=shape).astype("float32") for shape in [(1, 5, 6, 2), (3, 3, 2, 2), (2, 2, 3, 4)]]
    assert verify_export(unwrap(module), script, "main", args)


def test_a_nearest_element_that_rounding_could_change_is_picked_by_a_kernel():
    text = 'def @main(%x: Tensor[(1, 1, 2, 2), float32]) { image.resize2d(%x, size=[3, 3], method="nearest_neighbor") }'
    assert "prim_func" in batonvm.to_relax(batonvm.parse(text))


def test_weights_go_into_a_file_and_renamed_parameters_are_listed(tmp_path):
    module, x = batonvm.parse(DENSE, WEIGHT), np.ones((1, 512), "float32")
    (path := tmp_path / "a model.py").write_text(batonvm.to_relax(module, weights=tmp_path / "it's.params"))
    assert len(text := path.read_text()) < 2000 and "The parameter 'input.1' of main is called input_1 here." in text
    np.testing.assert_allclose(batonvm.compile(batonvm.load(path))["main"](x)[0], WEIGHT["fc.weight"].sum(1), atol=1e-4)
    assert verify_export(unwrap(module), export_script(unwrap(module), weights_file="w.params"), "main", [x])
    (tmp_path / "it's.params").unlink()
    with pytest.raises(batonvm.CompileError, match=r"a model.py:\d+.*cannot read"):
        batonvm.load(path)


def test_the_command_line_moves_large_weights_out_and_spares_its_input(tmp_path):
    def export(*words):
        return subprocess.run([sys.executable, "-m", "batonvm", "export", "m.rly", *words], cwd=tmp_path).returncode

    (tmp_path / "m.rly").write_text(DENSE)
    np.savez(tmp_path / "w.npz", **WEIGHT)
    assert export("--params", "w.npz", "-o", "m.py") == 0 and (tmp_path / "m.py").stat().st_size < 2000
    assert export("--params", "m_weights.params", "-o", "m.py") == 2
    assert export("--params", "m_weights.params", "-o", "m.py", "--weights", "inline") == 0
    assert (tmp_path / "m.py").stat().st_size > 10**6
