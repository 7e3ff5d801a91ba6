"""Imports follow the data flow: a package may import only those listed before it."""

import re

from helpers import ROOT

PACKAGE = ROOT / "python/tj_skeleton"
ORDER = """errors terminal parallel settings geometry io preprocessing inference flatmount tracing grading measures
result pipeline tracking output results batch api study fiji simulation evaluation annotation training server cli
__main__""".split()  # noqa: SIM905


def test_imports_follow_layer_order():
    upward = set()
    for file in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        # `fiji.server` is a front end, as `cli` is, and so stands above the rest of `fiji`.
        layer = file.relative_to(PACKAGE).as_posix().replace("fiji/server", "server")
        layer = layer.split("/")[0].removesuffix(".py")
        pattern = r"(?:from tj_skeleton import (?!__version__)|(?:from|import) tj_skeleton\.)(?:fiji\.(?=server))?(\w+)"
        imported = re.findall(pattern, file.read_text("utf-8"))
        upward |= {(layer, other) for other in imported if ORDER.index(other) > ORDER.index(layer)}
    assert not upward
