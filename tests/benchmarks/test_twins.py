"""The benchmarks give both sides the same work."""

from importlib import import_module
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from singa import tensor
from support.optional import need

ROOT = Path(__file__).parents[2]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return import_module


def as_torch_has_them(params):
    """In order, with matrices transposed, and queries, keys and values stacked."""
    found = {}
    for name, param in params.items():
        array = tensor.to_numpy(param)
        is_table = "tokens" in name or "places" in name
        key = name.replace(".key.", ".query.").replace(".value.", ".query.")
        found.setdefault(key, []).append(array.T if array.ndim == 2 and not is_table else array)
    return [np.concatenate(parts) for parts in found.values()]


@pytest.mark.parametrize("workload", ["resnet50", "mobilenet", "gpt", "tabular", "unet3d"])
def test_twins_with_the_same_weights_agree(script, workload):
    torch = need("torch")
    ((x, y),) = script("harness").batches(workload, 1, 2)
    x = x[..., :64, :64].copy() if x.ndim == 4 else x
    x, y = (x[..., :8, :16, :16].copy(), y[:4096]) if x.ndim == 5 else (x, y)
    body, twin = script("product").network(workload), script("peers").torch_net(workload)
    net = script("product").Classifier(body)
    net.compile([tensor.from_numpy(x)], is_train=True)
    for ours, theirs in zip(as_torch_has_them(net.get_params()), twin.parameters(), strict=True):
        assert ours.shape == theirs.shape
        theirs.data = torch.from_numpy(ours)

    logits = net.forward(tensor.from_numpy(x))
    expected = twin(torch.from_numpy(x))
    np.testing.assert_allclose(tensor.to_numpy(logits), expected.detach(), atol=5e-3)
    loss = torch.nn.functional.cross_entropy(expected, torch.from_numpy(y).long()).item()
    assert tensor.to_numpy(net.loss(logits, tensor.from_numpy(y))) == pytest.approx(loss, 1e-3)


def test_the_sweep_is_seeded(script):
    cases = script("sweep").cases
    assert cases(0) == cases(0) != cases(1)


def test_the_chart_has_a_bar_for_each_speed_in_its_section(script):
    chart = script("chart")
    table = (
        "| Workload | Speed | Memory |\n|---|---|---|\n| `a` | 3.00x | 1 |\n| `<b` | 1.5x | 1 |\n"
    )
    rows = chart.speeds(f"# Page\n\n{chart.SECTION}\n{table}\n## Another\n\n{table}")
    assert rows == [("a", 3), ("<b", 1.5)]
    bars = ElementTree.fromstring(chart.draw(rows)).findall("{*}rect")
    assert [int(bar.get("width")) for bar in bars] == [chart.LONGEST, chart.LONGEST / 2]
