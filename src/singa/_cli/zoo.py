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
    from singa.layer._states import make_states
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
    make_states(net, look_up(name).shape)
    for line in net.summary().splitlines():
        say(line)
