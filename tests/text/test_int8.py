"""`from_pretrained(..., int8=True)`, beside `transformers` with weights rounded the same way."""

import numpy as np
import pytest

from singa import layer, zoo
from support.optional import need
from support.text_models import VOCABULARY, save_random


@pytest.mark.parametrize("kind", ["llama", "llama-biased", "gpt2", "bert-bare"])
def test_it_computes_with_weights_that_are_rounded_for_each_output(dev, kind, tmp_path):
    torch, peer = need("torch"), save_random(kind, tmp_path, dtype="bfloat16")
    matrices = {peer.get_input_embeddings().weight: 1}
    for part in peer.modules():
        if axis := {"Linear": 1, "Conv1D": -2}.get(type(part).__name__):
            matrices[part.weight] = axis
    ids = np.random.default_rng(0).integers(3, VOCABULARY, (2, 13))
    with torch.no_grad():
        for w, axis in matrices.items():
            step = w.abs().amax(axis, keepdim=True).clamp(1e-30) / 127
            w.copy_((w / step).round() * step)
        expected = peer(torch.from_numpy(ids))[0].numpy()

    net = zoo.from_pretrained(tmp_path, int8=True)
    net.to_device(dev)
    for rows in ids, ids[:1, :1]:
        wanted = peer(torch.from_numpy(rows))[0].detach().numpy()
        np.testing.assert_allclose(net.predict(rows), wanted, atol=1e-4 * abs(expected).max())
    if kind != "bert-bare":
        first = net.generate_ids(ids[0].tolist(), 1)
        assert list(first) == [expected[0, -1].argmax()]


def test_what_needs_the_published_weights_is_refused(llama, tmp_path):
    net, ids = zoo.from_pretrained(llama, int8=True), np.ones((2, 4), np.int32)
    with pytest.raises(ValueError, match="without `int8`"):
        net.save_pretrained(tmp_path / "saved")
    with pytest.raises(ValueError, match="without `int8`"):
        net.fit(ids, ids)
    with pytest.raises(ValueError, match="needs Linear layers"):
        layer.add_lora(net)
