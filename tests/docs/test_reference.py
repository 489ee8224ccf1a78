"""docs/api.md covers the public interface, and the manual's links lead somewhere."""

import inspect
import re
from pathlib import Path

import pytest

import pullback

ROOT = Path(__file__).parents[2]
REFERENCE = (ROOT / "docs" / "api.md").read_text("utf-8")


@pytest.mark.parametrize("name", pullback.__all__)
def test_each_public_name_is_listed_with_its_signature(name):
    parameters = inspect.signature(getattr(pullback, name)).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    assert f"| `{name}{bare}` |" in REFERENCE


def test_each_environment_variable_is_listed():
    code = "".join(path.read_text("utf-8") for path in Path(pullback.__file__).parent.rglob("*.py"))
    assert set(re.findall(r"^\| `(PULLBACK_\w+)`", REFERENCE, re.M)) == set(re.findall(r"\bPULLBACK_\w+", code))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    broken = []
    for page in [ROOT / "README.md", ROOT / "examples" / "README.md", *(ROOT / "docs").glob("*.md")]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
        for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", prose):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, name, anchor))
    assert broken == []
