"""The scripts, styles and templates in ``static/``, served without a build step or another host."""

from base64 import b64encode
from pathlib import Path

STATIC = Path(__file__).parent / "static"


def asset(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")


def import_map(*modules: str) -> dict:
    """Let a component's script import ``static/NAME.js`` as ``cardiotrack/NAME``.

    Panel serves one script a component, so the modules that it imports travel inside the page.
    """
    sources = {name: b64encode((STATIC / f"{name}.js").read_bytes()).decode() for name in modules}
    return {
        "imports": {
            f"cardiotrack/{name}": f"data:text/javascript;base64,{source}"
            for name, source in sources.items()
        }
    }
