"""Export one step of a causal language model from Hugging Face to ONNX, with the inputs that Optimum gives it.

    pip install torch transformers onnx onnxruntime onnx-ir

The step takes new tokens, a mask, their positions and the cache, and gives logits and the longer cache.
"""

import logging
import sys
import warnings
from pathlib import Path

FOLDER = Path.home() / ".cache" / "batonvm-examples"


def made_once(name, write):
    """A file that is cut short never gets its name."""
    if not (path := FOLDER / f"{name}.onnx").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        print(f"Making {path}, which is needed only once.", file=sys.stderr)
        logging.disable(logging.WARNING)  # the tools report each node
        with warnings.catch_warnings(action="ignore"):
            write(draft := path.with_suffix(".draft.onnx"))
        draft.rename(path)
    return path


def export(repository, path):
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    class Step(torch.nn.ModuleList):
        def forward(self, ids, mask, positions, *past):
            cache = DynamicCache()
            for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
                cache.update(keys, values, layer)
            logits = self[0](ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
            return logits, *[part for layer in cache.layers for part in (layer.keys, layer.values)]

    net = AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32, attn_implementation="eager").eval()
    ids = torch.arange(6).reshape(2, 3)
    with torch.no_grad():
        layers = net(ids).past_key_values.layers
        past = {
            f"{at}.{name}": getattr(each, f"{name}s") for at, each in enumerate(layers) for name in ("key", "value")
        }
        axes = {"input_ids": ["batch", "new"], "attention_mask": ["batch", "all"], "position_ids": ["batch", "new"]}
        axes = {name: dict(enumerate(sizes)) for name, sizes in axes.items()}
        axes |= {f"past_key_values.{name}": {0: "batch", 2: "past"} for name in past}
        inputs = ids[:, :2], torch.ones(2, 5, dtype=torch.int64), torch.tensor([[3, 4]] * 2), *past.values()
        names = {"input_names": list(axes), "output_names": ["logits", *[f"present.{name}" for name in past]]}
        torch.onnx.export(Step([net]).eval(), inputs, path, dynamic_axes=axes, opset_version=17, dynamo=False, **names)


def step(repository):
    return made_once(Path(repository).name, lambda path: export(repository, path))


def step_in_four_bits(repository):
    def write(path):
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        tool = MatMulNBitsQuantizer(str(step(repository)), block_size=32, is_symmetric=True, accuracy_level=4)
        tool.process()
        tool.model.save_model_to_file(str(path))

    return made_once(f"{Path(repository).name}-q4", write)
