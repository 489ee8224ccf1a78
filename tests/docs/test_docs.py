"""Runs the Python blocks of the README and of each page in docs/.

A page's blocks run in order, in one namespace and an empty working directory. A `text` block that follows a
`python` block, with only blank lines between, must be what that block prints. Trailing space is ignored.
In that output every block's file is called example.py, and its lines count from the start of the block.
A `py` block is an excerpt from the library. It is not run, and must match the source.
"""

import contextlib
import io
import linecache
import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import pytest

from pullback import clear_cache
from pullback.primitives import registry
from pullback.settings import Settings, settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *(?P<fence>`{3,})(?P<language>[^`\s]*)[^`\n]*\n(?P<body>.*?)^ *(?P=fence) *$", re.M | re.S)


class Example(NamedTuple):
    line: int
    code: str
    output: str | None


def examples(text):
    blocks = list(FENCE.finditer(text))
    assert not re.search(r"^ *```", FENCE.sub("", text), re.M), "a block is never closed"
    found = []
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        if block["language"] == "python":
            is_adjacent = following and not text[block.end() : following.start()].strip()
            output = textwrap.dedent(following["body"]) if is_adjacent and following["language"] == "text" else None
            found.append(Example(text.count("\n", 0, block.start("body")) + 1, textwrap.dedent(block["body"]), output))
    return found


def trimmed(text):
    return [line.rstrip() for line in text.rstrip().splitlines()]


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    """Gives a function that runs a page as a script would run, with the settings that users have."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PULLBACK_CACHE_DIR", str(tmp_path / ".kernels"))
    monkeypatch.delenv("PULLBACK_NATIVE")
    monkeypatch.setattr(settings, "repeats", Settings().repeats)
    monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
    # A page may give one of NumPy's functions a rule.
    monkeypatch.setattr(registry, "_customs", dict(registry._customs))
    clear_cache()

    def run(name, text):
        for example in examples(text):
            filename = f"<{name}:{example.line}>"
            entry = (len(example.code), None, example.code.splitlines(keepends=True), filename)
            monkeypatch.setitem(linecache.cache, filename, entry)
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(compile(example.code, filename, "exec", dont_inherit=True), vars(main))
            if example.output is not None:
                shown = re.sub(rf"<{re.escape(name)}:\d+>", "example.py", printed.getvalue())
                assert trimmed(shown) == trimmed(example.output), f"the output of {filename} differs"

    yield run
    clear_cache()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_the_examples_of_a_page(page, run_page):
    text = page.read_text("utf-8")
    assert examples(text)
    run_page(page.name, text)


def test_excerpts_are_in_the_library():
    library = "".join(path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    blocks = [block for page in PAGES for block in FENCE.finditer(page.read_text("utf-8"))]
    excerpts = [block["body"] for block in blocks if block["language"] == "py"]
    assert excerpts
    assert [excerpt for excerpt in excerpts if excerpt not in library] == []


SAMPLE = """\
```python
from pullback import grad
def f(x):
    return x * x
```
Prose comes between.
```text
not an output
```
1. In a list:
   ```python
   print(grad(f)(3.0), f.__code__.co_filename)
   ```

   ```text
   6.0 example.py
   ```
````markdown
```python
not an example
```
````
"""


def test_blocks_are_paired_with_their_outputs():
    assert [(each.line, each.output) for each in examples(SAMPLE)] == [(2, None), (12, "6.0 example.py\n")]


def test_a_wrong_output_an_exception_and_an_open_block_fail(run_page):
    run_page("sample.md", SAMPLE)
    with pytest.raises(AssertionError, match=r"<sample\.md:12> differs"):
        run_page("sample.md", SAMPLE.replace("6.0", "7.0"))
    with pytest.raises(ZeroDivisionError):
        run_page("sample.md", "```python\n1 / 0\n```\n")
    with pytest.raises(AssertionError, match="never closed"):
        run_page("sample.md", "```python\nprint(1)\n")
