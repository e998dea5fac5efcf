"""The texts that the Coder sends to a model."""

from importlib.resources import files
from string import Template


def prompt(name: str, /, **values: str) -> str:
    text = files(__name__).joinpath(f"{name}.md").read_text("utf-8")
    return Template(text).substitute(values).strip()
