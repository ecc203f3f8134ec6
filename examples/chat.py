"""Chat with SmolLM2-135M-Instruct. The whole answer is one call of one compiled function.

    python examples/chat.py "Why is the sky blue?" [--model step.onnx] [--temperature 0.7] [--seed 0]

The model is one step of a decoder, laid out as Optimum exports it. Without `--model`, `decoder_step.py` makes one with
weights of four bits. Needs `pip install onnx tokenizers huggingface_hub`.
"""

import argparse
import contextlib
import io
import json
import sys
from pathlib import Path

import batonvm
import numpy as np

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
LEAST_SHARE = 0.05  # of the likeliest token's probability, below which none is drawn


def sample(logits, temperature, rng):
    if temperature == 0:
        return int(np.argmax(logits))
    top = logits.max()
    likely = np.flatnonzero(logits >= top + temperature * np.log(LEAST_SHARE))
    weights = np.exp((logits[likely] - top) / temperature)
    return int(rng.choice(likely, p=weights / weights.sum()))


def generator(step):
    @batonvm.jit
    def generate(prompt, cache, end, most, temperature, rng):
        """Prints the number of each token as it comes, and returns how many came."""
        ids, seen = prompt[None, :], 0
        for count in range(most):
            length = seen + ids.shape[1]
            results = step(ids, np.ones((1, length), np.int64), np.arange(seen, length)[None, :], *cache)
            token = sample(results[0][0, -1].astype(np.float64), temperature, rng)  # the others are not computed
            if token == end:
                return count
            print(token)
            ids, seen, cache = np.full((1, 1), token), length, results[1:]
        return most

    return generate


def empty_cache(config):
    """The keys and the values of each layer."""
    shape = 1, config["num_key_value_heads"], 0, config["hidden_size"] // config["num_attention_heads"]
    return tuple(np.zeros(shape, np.float32) for _ in range(2 * config["num_hidden_layers"]))


class Decoding(io.TextIOBase):
    """Takes the numbers of tokens, and passes their text on."""

    def __init__(self, tokenizer, out):
        from tokenizers.decoders import DecodeStream

        self.tokenizer, self.out, self.stream = tokenizer, out, DecodeStream(skip_special_tokens=True)

    def write(self, text):
        for number in text.split():
            print(self.stream.step(self.tokenizer, int(number)) or "", end="", file=self.out, flush=True)
        return len(text)


def main():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description="Ask SmolLM2-135M-Instruct a question.")
    parser.add_argument("question")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--temperature", type=float, default=0.7)
    parser.add_argument("--seed", type=int)
    given = parser.parse_args()
    if given.model is None:
        from decoder_step import step_in_four_bits

        given.model = step_in_four_bits(REPOSITORY)
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    generate = generator(batonvm.compile(batonvm.load(given.model))["main"])
    prompt, rng = np.array(tokenizer.encode(TEMPLATE.format(given.question)).ids), np.random.default_rng(given.seed)
    with contextlib.redirect_stdout(Decoding(tokenizer, sys.stdout)):
        generate(prompt, empty_cache(config), config["eos_token_id"], given.tokens, given.temperature, rng)
    print()


if __name__ == "__main__":
    main()
