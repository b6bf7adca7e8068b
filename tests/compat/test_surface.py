"""Whatever was released keeps its name and accepts the calls that it did."""

import pytest
from compat import surface
from compat.surface import Surface, additions, breaks

from support.optional import everything_is_required


@pytest.fixture(scope="module")
def now():
    return surface.current()


@pytest.fixture(scope="module")
def record():
    lines = surface.recorded().items()
    return {k: v for k, v in lines if everything_is_required() or surface.is_checkable(k)}


def test_nothing_recorded_is_lost_or_changed(record, now):
    broken = breaks(record, now)
    assert not broken, "\n".join(broken)


def test_everything_public_is_recorded(record, now):
    new = [f"{name}: {text}" for name, text in additions(record, now).items()]
    assert not new, "\n".join([f"Make these private, or run `{surface.HOW_TO_RECORD}`:", *new])


@pytest.mark.parametrize(
    ("before", "after", "is_compatible"),
    [
        ("def (a, b=1)", "def (a, b=1, c=2, *, d=3)", True),
        ("def (a, b)", "def (a, b=1)", True),
        ("def (a, *, b=1)", "def (a, b=1)", True),
        ("def (a, /)", "def (x)", True),
        ("class (a) is A", "class (a) is B A", True),
        ("read-only", "attribute", True),
        ("value required", "value = 1", True),
        ("def (a, b=1)", "def (a, b=2)", False),
        ("def (a, b=1)", "def (a, b)", False),
        ("def (a, b=1)", "def (a, c=0, b=1)", False),
        ("def (a, b=1)", "def (a, *, b=1)", False),
        ("def (a, b=1)", "def (x, b=1)", False),
        ("def (a, *, b=1)", "def (a)", False),
        ("def (a)", "def (a, /)", False),
        ("def (a)", "def (a, *, b)", False),
        ("def (a, *rest)", "def (a, b=1, *rest)", False),
        ("def (a, **rest)", "def (a)", False),
        ("class (a) is A", "class (a)", False),
        ("method ()", "read-only", False),
        ("attribute", "read-only", False),
        ("constant = 1", "constant = 2", False),
        ("value = 5", "value required", False),
        ("switch = False", "value = False", False),
    ],
)
def test_a_change_breaks_only_if_a_caller_could_tell(before, after, is_compatible):
    assert (not breaks({"f": before}, Surface({"f": after}, {}))) == is_compatible


def test_a_new_flag_may_not_be_required():
    new = Surface({"singa zoo": "command", "singa zoo --all": "value required"}, {})
    assert breaks({"singa zoo": "command"}, new) == ["singa zoo --all is new and required"]


def test_an_override_has_to_accept_what_the_inherited_method_did():
    old = {"singa.A.f": "method (x)", "singa.B": "class () is A"}
    assert not breaks(old, Surface(old | {"singa.B.f": "method (x, y=0)"}, {}))
    assert breaks(old, Surface(old | {"singa.B.f": "method (x, y)"}, {}))


def test_recording_adds_and_cannot_drop(tmp_path, monkeypatch):
    path = tmp_path / "surface.txt"
    path.write_text("# Heading\nf: def (a)\n")
    monkeypatch.setattr(surface, "RECORD", path)
    monkeypatch.setattr(surface, "current", lambda: Surface({"f": "def (a=1)", "g": "module"}, {}))
    surface.record()
    monkeypatch.setattr(surface, "current", lambda: Surface({"g": "module", "h": "module"}, {}))
    with pytest.raises(SystemExit, match="f is gone"):
        surface.record()
    assert path.read_text() == "# Heading\nf: def (a=1)\ng: module\n"
