"""Reads the manual's pages, and checks command lines against the real command line."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import click
from markdown_it import MarkdownIt

from closcast.cli.main import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SHELLS = ("sh", "bash")


@dataclass
class Block:
    language: str
    flags: list[str]
    text: str
    line: int

    @property
    def title(self):
        return next((flag[6:] for flag in self.flags if flag.startswith("title=")), None)

    @property
    def runs(self):
        return self.language in (*SHELLS, "python") and not self.title and "norun" not in self.flags


def blocks(page):
    fences = [token for token in MarkdownIt().parse(page.read_text()) if token.type == "fence"]
    words = [shlex.split(token.info) or [""] for token in fences]
    return [
        Block(language, flags, token.content, token.map[0] + 1)
        for token, (language, *flags) in zip(fences, words, strict=True)
    ]


def links(page):
    inline = (
        child for token in MarkdownIt().parse(page.read_text()) for child in token.children or ()
    )
    targets = (child.attrGet("href") or child.attrGet("src") for child in inline)
    return [target for target in targets if target and "://" not in target]


def anchors(page):
    """As GitHub makes them from headings."""
    tokens = MarkdownIt().parse(page.read_text())
    titles = (
        tokens[n + 1].content for n, token in enumerate(tokens) if token.type == "heading_open"
    )
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def commands(command=main, path=()):
    """Every command and subcommand, by its words."""
    yield path
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), (*path, name))


def invocations(script):
    """The arguments of each `closcast` or `./run` command in shell text."""
    lines = script.replace("\\\n", " ")
    start = r"(?:^|[;&|(]| -- )\s*(?:sudo |\w+=\S* )*(?:closcast|\./run(?! test))"
    found = re.findall(start + r"(?=((?: +(?!-- )[^\s;&|<>#)]+)+))", lines, re.MULTILINE)
    return [arguments.split() for arguments in found]


def mistakes(arguments):
    """The commands and flags among these arguments that do not exist."""
    command, wrong = main, []
    for word in arguments:
        flags = {"--help", "-h", *(o for p in command.params for o in p.opts + p.secondary_opts)}
        if re.match("--?[a-zA-Z]", word):
            if word.partition("=")[0] not in flags:
                wrong.append(word)
        elif isinstance(command, click.Group) and not word.isupper():
            command = command.get_command(click.Context(command, resilient_parsing=True), word)
            if command is None:
                return [*wrong, word]
    return wrong
