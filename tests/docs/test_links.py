"""Every link, anchor and cited test in the manual leads somewhere."""

import re
from urllib.parse import unquote

import pytest

from tests.docs.pages import PAGES, prose, read
from tests.support.needs import REPOSITORY

each_page = pytest.mark.parametrize("page", [*PAGES, REPOSITORY / "CHANGELOG.md"], ids=lambda page: page.name)


def anchors(page):
    """As GitHub makes them from headings."""
    found = set()
    for heading in re.findall(r"(?m)^#+ (.*)", prose(page)):
        plain = re.sub(r"[^\w -]", "", re.sub(r"\]\(.*?\)", "", heading).lower()).replace(" ", "-")
        found.add(next(name for n in range(99) if (name := f"{plain}-{n}" if n else plain) not in found))
    return found


def leads_somewhere(page, link):
    path, _, anchor = unquote(link).partition("#")
    target = (page.parent / path).resolve() if path else page
    if not (target.exists() and target.is_relative_to(REPOSITORY)):
        return False
    return not anchor or target.suffix != ".md" or anchor in anchors(target)


@each_page
def test_relative_links_and_anchors_resolve(page):
    links = re.findall(r"\]\((?![a-z]+:)([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page)))
    assert [link for link in links if not leads_somewhere(page, link)] == []


@each_page
def test_cited_tests_exist(page):
    missing = []
    for path, name in re.findall(r"\b(tests/[\w/]+\.py)(?:::(\w+))?", read(page)):
        file = REPOSITORY / path
        if not file.exists() or (name and f"def {name}(" not in file.read_text(encoding="utf-8")):
            missing.append(f"{path}::{name}")
    assert missing == []


def test_the_files_that_the_architecture_page_names_exist():
    named = re.findall(r"`([\w/]+\.py|[\w/]+/)`", read("architecture.md"))
    assert len(named) > 30
    assert [
        n for n in named if not any((top / n).exists() for top in (REPOSITORY, REPOSITORY / "farmd"))
    ] == []
