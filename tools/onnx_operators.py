"""Rewrite the operator tables that end docs/onnx-operators.md."""

from pathlib import Path

import onnx

from singa.sonnx._operators import FAMILIES, OPERATORS
from singa.sonnx._refusals import NEWEST_OPSET, OLDEST_OPSET

PAGE = Path(__file__).parents[1] / "docs" / "onnx-operators.md"
START = "<!-- The rest is written by tools/onnx_operators.py. -->\n"


def refusals(name: str) -> list[str]:
    entry, opsets = OPERATORS[name], range(OLDEST_OPSET, NEWEST_OPSET + 1)
    schemas = [onnx.defs.get_schema(name, n) for n in opsets if onnx.defs.has(name, n)]
    found = [limit.description for limit in entry.limits]
    attributes = {key: item for schema in schemas for key, item in schema.attributes.items()}
    for key, attribute in sorted(attributes.items()):
        if key not in entry.parameters:
            found.append(
                f"`{key}`" + " other than its default" * bool(attribute.default_value.name)
            )
        elif key == "reduction" and "mean" not in entry.choices(key):
            found.append(f"`{key}` other than {' or '.join(entry.choices(key))}")
    return found


def tables() -> str:
    lines = ["", "| Family | Operators |", "|---|---|"]
    for title, module in FAMILIES.items():
        names = sorted(name for name, entry in OPERATORS.items() if entry.family == module.__name__)
        lines.append(f"| {title} | {', '.join(names)} |")
    lines += ["", "| Operator | Refused with |", "|---|---|"]
    lines += [
        f"| {name} | {'; '.join(refusals(name))} |" for name in sorted(OPERATORS) if refusals(name)
    ]
    return "\n".join(lines) + "\n"


def page() -> str:
    return PAGE.read_text("utf-8").partition(START)[0] + START + tables()


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
