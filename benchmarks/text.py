"""A decoder's LoRA step and generation, and long attention, beside transformers, peft and PyTorch.

    python benchmarks/text.py [lora] [generate] [attention] [--llama-bench PROGRAM --gguf FILE]

Each contestant has a process of its own, and they are timed in turn. All compute in float32.
"""

import argparse
import json
import resource
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
from turns import Contestant, race

BATCH, RANK, RATE = (4, 128), 8, 1e-4
PROMPT, NEW_TOKENS = 16, 64
ATTENTION = (1, 8, 4096, 64)


def peak_mb():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def tokens(*shape):
    return np.random.default_rng(0).integers(100, 20_000, shape)


def peer_model(name):
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")


def our_lora(name):
    from singa import layer, model, opt, tensor, zoo

    class Tuning(model.Model):
        def __init__(self):
            super().__init__()
            self.net, self.optimizer = zoo.from_pretrained(name), opt.AdamW(RATE)
            layer.add_lora(self.net, RANK)

        def train_one_batch(self, x, y):
            self.optimizer(loss := self.net.loss(x, y))
            return loss

    tuning, ids = Tuning(), tokens(BATCH[0], BATCH[1] + 1)
    tuning.train()

    def step():
        return tuning(tensor.from_numpy(ids[:, :-1]), tensor.from_numpy(ids[:, 1:])).item()

    return [step], step()


def peer_lora(name):
    import peft
    import torch

    config = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")
    net = peft.get_peft_model(peer_model(name), config).train()
    optimizer = torch.optim.AdamW([x for x in net.parameters() if x.requires_grad], RATE)
    ids = torch.as_tensor(tokens(BATCH[0], BATCH[1] + 1))

    def step():
        logits = net(ids[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
        del logits
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return [step], step()


def our_generation(name):
    from singa import zoo

    net = zoo.from_pretrained(name)
    net.generation, net.tokenizer.chat_template = {}, None  # so that no token ends the text

    def step():
        return list(net.generate_ids(tokens(PROMPT), NEW_TOKENS))

    return [step], step()


def peer_generation(name):
    import torch
    import transformers

    net, ids = peer_model(name), torch.as_tensor(tokens(1, PROMPT))
    net.generation_config = transformers.GenerationConfig(max_new_tokens=NEW_TOKENS)

    def step():
        return net.generate(ids, attention_mask=torch.ones_like(ids))[0, PROMPT:].tolist()

    return [step], step()


def attention_inputs():
    return np.random.default_rng(0).standard_normal((3, *ATTENTION), np.float32)


def our_attention(_name):
    from singa import autograd, model, tensor
    from singa import functional as F

    class Attending(model.Model):
        def train_one_batch(self, q, k, v):
            return autograd.gradients(F.attention(q, k, v, causal=True).sum())

    net = Attending()
    net.train()

    def leaves(arrays):
        made = list(map(tensor.from_numpy, arrays))
        for x in made:
            x.stores_grad = True
        return made

    arrays = attention_inputs()
    net(*leaves(arrays[..., :64, :]))  # loads the compiler, which is no part of attention
    inputs = leaves(arrays)
    return added_by(lambda: net(*inputs), arrays)


def peer_attention(_name):
    import torch

    def step(*inputs):
        y = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
        return torch.autograd.grad(y.sum(), inputs)

    arrays = attention_inputs()
    step(*(torch.tensor(x[..., :64, :], requires_grad=True) for x in arrays))
    inputs = [torch.tensor(x, requires_grad=True) for x in arrays]
    return added_by(lambda: step(*inputs), arrays)


def added_by(step, _held):
    """All that was made so far is still held, so the peak is about what is in use."""
    before = peak_mb()
    step()
    return [step], peak_mb() - before


def compare(builders, options):
    """For Lionet and then its peer: the seconds of a step, the peak in MB, and the facts."""
    with ExitStack() as stack:
        both = [stack.enter_context(Contestant()) for _ in builders]
        facts = [x.load(build, options.model) for x, build in zip(both, builders, strict=True)]
        seconds = race(both, options.rounds, 1)
        return seconds, [x.submit(peak_mb).result() for x in both], facts


def lora(options):
    (ours, theirs), peaks, losses = compare((our_lora, peer_lora), options)
    print(f"LoRA step on {BATCH[0]} x {BATCH[1]} tokens")
    for name, *row in zip(("Lionet", "peft"), (ours, theirs), peaks, losses, strict=True):
        print("  {:13} {:6.2f} s, peak {:5.0f} MB, first loss {:.4f}".format(name, *row))
    print(f"  {theirs / ours:.2f} times as fast, in {peaks[0] / peaks[1]:.2f} of the memory")


def generate(options):
    (ours, theirs), peaks, texts = compare((our_generation, peer_generation), options)
    print(f"{NEW_TOKENS} greedy tokens after {PROMPT}, the prompt's time included")
    rows = zip(("Lionet", "transformers"), (ours, theirs), peaks, texts, strict=True)
    for name, seconds, peak, text in rows:
        print(f"  {name:13} {len(text) / seconds:6.1f} tokens/s, peak {peak:5.0f} MB")
    if options.gguf:
        print(f"  {'llama.cpp':13} {llama_cpp(options):6.1f} tokens/s")
    same = "the same" if texts[0] == texts[1] else "DIFFERENT"
    print(f"  {theirs / ours:.2f} times as fast as transformers, with {same} tokens")


def llama_cpp(options):
    from singa import device

    words = f"-p 0 -n 0 -pg {PROMPT},{NEW_TOKENS} -t {device.get_num_threads()} -o json".split()
    words += ["-r", str(3 * options.rounds)]
    command = [options.llama_bench, "-m", options.gguf, *words]
    (result,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return NEW_TOKENS / (np.median(result["samples_ns"]) / 1e9)


def attention(options):
    seconds, _, added = compare((our_attention, peer_attention), options)
    print(f"Causal attention and its gradients at {ATTENTION}")
    for name, own, memory in zip(("Lionet", "PyTorch"), seconds, added, strict=True):
        print(f"  {name:13} {own:6.2f} s, adds {memory:4.0f} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (lora, generate, attention)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default, all")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--llama-bench", default="llama-bench")
    parser.add_argument("--gguf", help="the same model, for llama.cpp")
    given = parser.parse_args()
    if unknown := set(given.parts) - parts.keys():
        parser.error(f"there is no part named {unknown.pop()}")
    for name in given.parts or parts:
        parts[name](given)
