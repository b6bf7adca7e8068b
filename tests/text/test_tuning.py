"""Adapters, the loss on successors, and `fit`."""

import numpy as np
import pytest

from singa import autograd, layer, tensor, zoo
from support.modes import run
from support.optional import need
from support.text_models import assert_close, outputs, random_ids, save_random


def example():
    ids = random_ids(3, 14)
    x, y = ids[:, :-1].copy(), ids[:, 1:].copy()
    y[:, :5] = y[1, 9:] = -100
    x[1, 9:] = -1
    return x, y


@pytest.mark.parametrize(("kind", "recomputes"), [("llama", False), ("qwen3", True)])
def test_the_loss_and_the_adapters_gradients_match_peft(tmp_path, kind, recomputes, dev, use_graph):
    torch, peft = need("torch"), need("peft")
    peer = save_random(kind, tmp_path, dtype="bfloat16")
    config = peft.LoraConfig(
        r=3, lora_alpha=6, target_modules="all-linear", init_lora_weights=False
    )
    peer = peft.get_peft_model(peer, config).double()
    theirs = {name: x for name, x in peer.named_parameters() if x.requires_grad}
    net, (x, y) = zoo.from_pretrained(tmp_path), example()
    net.to_device(dev)
    layer.add_lora(net, 3)
    pairs = []
    for name, ours in net.get_params().items():
        if ours.requires_grad:
            holder = net.architecture.family.published(name).removesuffix("weight")
            twin = theirs.pop(f"base_model.model.model.{holder}{name[-6:]}.default.weight")
            ours.copy_from_numpy(twin.detach().float().numpy().T)
            pairs.append((ours, twin))
    assert not theirs

    logits = peer(torch.as_tensor(x).clamp(0)).logits
    expected = torch.nn.functional.cross_entropy(logits.transpose(1, 2), torch.as_tensor(y))
    expected.backward()

    def step(x, y):
        loss = net.loss(x, y)
        return loss, autograd.gradients(loss)

    net.train()
    net.recompute = recomputes
    loss, gradients = run(dev, use_graph, step, *(tensor.from_numpy(a, dev) for a in (x, y)))
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    assert len(gradients) == len(pairs)
    for ours, twin in pairs:
        assert_close(tensor.to_numpy(gradients[id(ours)]), twin.grad.numpy().T)


def test_a_chat_is_learnt_and_holds_after_saving_and_merging(llama, tmp_path):
    net, chat = zoo.from_pretrained(llama), [{"role": "user", "content": "the"}]
    x, y = net.tokenizer.chat_example([*chat, {"role": "assistant", "content": "other words"}])
    assert net.generate(chat, 8) != "other words"
    before = {name: tensor.to_numpy(x) for name, x in net.get_params().items()}
    layer.add_lora(net)
    net.fit([x], [y], epochs=60, lr=0.02, val=None)
    assert net.generate(chat) == "other words"
    for name, array in before.items():
        np.testing.assert_array_equal(tensor.to_numpy(net.get_params()[name]), array, strict=True)

    logits, transformers = net.predict([x]), need("transformers")
    net.save_pretrained(tmp_path / "tuned")
    peer = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "tuned")
    assert_close(outputs(peer, [x]), logits)
    assert zoo.from_pretrained(tmp_path / "tuned").generate(chat) == "other words"
    layer.merge_lora(net)
    assert net.get_params().keys() == before.keys()
    assert_close(net.predict([x]), logits)


def test_all_weights_train_in_float32_resume_exactly_and_load_unrounded(llama, tmp_path):
    x, y = example()
    options = {"epochs": 2, "val": (x, y), "lr": 0.001}
    whole, resumed, loaded = (zoo.from_pretrained(llama) for _ in range(3))
    history = whole.fit(x, y, **options)
    assert history[1]["val_loss"] == pytest.approx(whole.evaluate(x, y)["loss"])
    assert history[1]["val_loss"] < history[0]["val_loss"]
    assert {x.dtype for x in whole.get_params().values()} == {tensor.float32}
    zoo.from_pretrained(llama).fit(x, y, out=tmp_path / "run", on_epoch=bool, **options)
    resumed.fit(x, y, out=tmp_path / "run", resume=True, **options)
    loaded.load_safetensors(tmp_path / "run" / "model.safetensors")
    for other in resumed, loaded:
        for name, weight in whole.get_params().items():
            np.testing.assert_array_equal(other.get_params()[name], weight)


def test_targets_must_fit_and_may_all_be_ignored(llama):
    net, (x, y) = zoo.from_pretrained(llama), example()
    assert net.evaluate(x, np.full_like(y, -100)) == {"loss": 0}
    with pytest.raises(ValueError, match="a successor each"):
        net.evaluate(x, y[:, 1:])
    with pytest.raises(ValueError, match="ignore_index"):
        net.evaluate(x, x)


def test_an_encoders_dropout_and_gradients_follow_the_mode(tmp_path):
    save_random("bert", tmp_path)
    net, ids = zoo.from_pretrained(tmp_path), tensor.from_numpy(random_ids(2, 5))
    resting = tensor.to_numpy(net(ids, output="vectors"))
    net.train()
    vectors = net.forward(ids, output="vectors")
    assert not np.allclose(tensor.to_numpy(vectors), resting, atol=1e-3)
    assert len(autograd.gradients((vectors * vectors).sum())) == len(net.get_params())


def test_any_network_gets_adapters_that_start_as_nothing_and_merge():
    net = layer.Sequential(layer.Linear(7), layer.Tanh(), layer.Linear(3))
    x = tensor.random((4, 5))
    with pytest.raises(ValueError, match="compiled or called"):
        layer.add_lora(net)
    before = tensor.to_numpy(net(x))
    with pytest.raises(ValueError, match="rank"):
        layer.add_lora(net, 0)
    layer.add_lora(net, 2, alpha=3)
    trained = [name for name, x in net.get_params().items() if x.requires_grad]
    assert trained == ["Linear_0.lora_A", "Linear_0.lora_B"]
    np.testing.assert_array_equal(net(x), before)
    with pytest.raises(ValueError, match="already"):
        layer.add_lora(net)
    net[0].lora_B.gaussian(0, 1)
    w, a, b = map(tensor.to_numpy, (net[0].W, net[0].lora_A, net[0].lora_B))
    adapted = tensor.to_numpy(net(x))
    layer.merge_lora(net)
    assert_close(tensor.to_numpy(net[0].W), w + 1.5 * a @ b)
    assert_close(tensor.to_numpy(net(x)), adapted)
