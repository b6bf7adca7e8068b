"""`singa generate`."""

from typing import Annotated

from typer import Argument, Option

from singa._cli.options import DeviceName, Threads
from singa._cli.output import remark, say_piece
from singa._job.options import open_device

_OWN = "the model's"


def generate(
    model: Annotated[
        str,
        Argument(metavar="MODEL|RUN", help="A name on Hugging Face, a model's folder, or a run."),
    ],
    prompt: Annotated[str, Argument(metavar="PROMPT", help="What to answer or to continue.")],
    system: Annotated[
        str | None, Option(metavar="TEXT", help="A system message, before the prompt.")
    ] = None,
    chat: Annotated[
        bool | None,
        Option(
            "--chat/--no-chat",
            show_default="chat, if the model is for that",
            help="Answer the prompt through the chat template, or continue it.",
        ),
    ] = None,
    max_tokens: Annotated[int, Option(min=1, metavar="N", help="The longest reply.")] = 256,
    temperature: Annotated[
        float | None,
        Option(min=0, metavar="X", show_default=_OWN, help="0 takes the likeliest tokens."),
    ] = None,
    top_k: Annotated[
        int | None, Option(min=1, metavar="K", show_default=_OWN, help="Draw from the K likeliest.")
    ] = None,
    top_p: Annotated[
        float | None,
        Option(min=0, max=1, metavar="P", show_default=_OWN, help="Draw from the likeliest share."),
    ] = None,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", show_default="a new one", help="Decides the draws.")
    ] = None,
    int8: Annotated[
        bool, Option("--int8", help="Round the weights to a byte each, for less memory and time.")
    ] = False,
    threads: Threads = None,
    device: DeviceName = "cpu",
) -> None:
    """Print a language model's reply as it is written."""
    from singa._cli.progress import Bar
    from singa._job.opening import open_transformer
    from singa.zoo import Decoder

    if system is not None and chat is False:
        raise ValueError("--system is a chat's first message. Leave it or --no-chat out.")
    with Bar() as bar:
        net, chats, _ = open_transformer(model, open_device(device, threads), bar, int8=int8)
    if not isinstance(net, Decoder):
        raise ValueError(f"{model} is an encoder, which writes no text. `singa serve` can use it.")
    turns = {"system": system, "user": prompt}
    messages = [{"role": role, "content": x} for role, x in turns.items() if x is not None]
    is_chat = chats or system is not None if chat is None else chat
    reply = net.stream(
        messages if is_chat else prompt,
        max_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        seed=seed,
    )
    try:
        for piece in reply:
            say_piece(piece)
    finally:
        say_piece("\n")
    if reply.finish_reason == "length":
        limit = "--max-tokens" if len(reply.ids) == max_tokens else "the model's length"
        remark(f"note: The text stops at {limit}, after {len(reply.ids):,} tokens.")
