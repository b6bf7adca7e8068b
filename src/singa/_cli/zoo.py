"""`singa zoo`."""

from typing import Annotated

from typer import Argument

from singa._cli.output import say, say_table


def zoo(
    name: Annotated[
        str | None, Argument(metavar="MODEL", help="Show the layers of this one.")
    ] = None,
) -> None:
    """List the ready-made models."""
    from singa import tensor
    from singa._tape import mode
    from singa.zoo import create
    from singa.zoo._catalogue import CATALOGUE, look_up

    if name is None:
        rows = [
            (name, "x".join(map(str, e.shape)), f"{e.parameters:,}", e.weights or "none")
            for name, e in CATALOGUE.items()
        ]
        say_table([("model", "usual input", "parameters", "pretrained weights"), *rows])
        return
    net = create(name)
    with mode.overriding(training=False):
        net.compile([tensor.Tensor((1, *look_up(name).shape))], is_train=False)
    for line in net.summary().splitlines():
        say(line)
