"""The pages of the manual, and the code blocks in them."""

from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

from .install import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/*.md"))]


@dataclass
class Block:
    line: int
    code: str
    # The block without a language that directly follows, which shows what this one prints.
    output: str
    # The HTML comment that directly precedes it.
    note: str


def tokens_of(page: Path) -> list[Token]:
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def blocks_of(page: Path, language: str) -> list[Block]:
    edge = Token("edge", "", 0)
    tokens = [edge, *tokens_of(page), edge]
    return [
        Block(
            line=token.map[0] + 1,
            code=token.content,
            output=after.content if after.type == "fence" and after.info in ("", "text") else "",
            note=before.content if before.type == "html_block" else "",
        )
        for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False)
        if token.type == "fence" and token.info == language and token.map
    ]
