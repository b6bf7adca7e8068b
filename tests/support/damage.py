"""Seeded damage to the bytes of a file."""

import random

_EXTREMES = (b"\xff" * 8, b"\xff\xff\xff\x7f", b"\0" * 4, b"\x80" * 5, b"\1")


def mutations(data, count, places=None):
    """`count` damaged copies of `data`, each changed in a few of `places`, by default anywhere."""
    rng = random.Random(len(data))
    for _ in range(count):
        copy = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            at = rng.choice(places or range(len(data)))
            match rng.randrange(8):
                case 0:
                    del copy[at:]
                case 1:
                    del copy[at : at + rng.randint(1, 8)]
                case 2:
                    copy[at:at] = rng.randbytes(rng.randint(1, 8))
                case 3 | 4:
                    extreme = rng.choice(_EXTREMES)
                    copy[at : at + len(extreme)] = extreme
                case _:
                    copy[at : at + 1] = rng.randbytes(1)
        yield bytes(copy)
