"""The docs match the schemas and the site file, and their links resolve."""

import re
from collections import Counter
from pathlib import Path

import pytest

from docs import update_tables
from penwatch.site import load_site
from penwatch.site.settings import Camera, Site

ROOT = Path(__file__).parent.parent
DOC_PATHS = sorted(ROOT.glob("docs/*.md"))
SITE_PAGE = (ROOT / "docs/site-file.md").read_text(encoding="utf-8")


def read_prose(page_path):
    """Return the Markdown of `page_path` without its fenced code blocks."""
    return re.sub(r"```.*?```", "", page_path.read_text(encoding="utf-8"), flags=re.S)


def list_anchors(page_path):
    """Return the anchors that GitHub generates for the headings of `page_path`."""
    headings = re.findall(r"^#+ (.+)$", read_prose(page_path), re.M)
    slug_counts = Counter(
        re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
    )
    return {
        f"{slug}-{index}" if index else slug
        for slug, count in slug_counts.items()
        for index in range(count)
    }


def list_relative_links(page_path):
    return re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page_path))


def find_broken_links(page_path):
    """Return the relative links in `page_path` whose file or anchor does not exist."""
    broken_links = []
    for link in list_relative_links(page_path):
        relative_path, _, anchor = link.partition("#")
        target_path = page_path.parent / relative_path if relative_path else page_path
        if not target_path.exists() or (anchor and anchor not in list_anchors(target_path)):
            broken_links.append(link)
    return broken_links


def test_table_reference_matches_schemas():
    assert update_tables.PAGE.read_text(encoding="utf-8") == update_tables.render_page()


def test_site_file_page_documents_every_key():
    fields = Site.model_fields | Camera.model_fields
    keys = [field.alias or name for name, field in fields.items()]
    assert [key for key in keys if f"`{key}`" not in SITE_PAGE] == []


def test_example_site_file_loads(tmp_path):
    (tmp_path / "site.yaml").write_text(
        re.search(r"```yaml\n(.*?)```", SITE_PAGE, re.S)[1], "utf-8"
    )
    assert load_site(tmp_path / "site.yaml").site == "north-farm"


@pytest.mark.parametrize("page_path", [ROOT / "README.md", *DOC_PATHS], ids=lambda path: path.name)
def test_links_and_anchors_resolve(page_path):
    assert find_broken_links(page_path) == []


def test_readme_links_to_every_page():
    links = list_relative_links(ROOT / "README.md")
    assert [path.name for path in DOC_PATHS if f"docs/{path.name}" not in links] == []


@pytest.mark.parametrize(
    ("link", "is_broken"),
    [
        ("page.md", False),
        ("missing.md", True),
        ("#1-set-day_starts_at", False),
        ("page.md#retries-1", False),
        ("page.md#retries-2", True),
        ("#shell-comment", True),
    ],
)
def test_link_checker_detects_missing_files_and_anchors(tmp_path, link, is_broken):
    page_path = tmp_path / "page.md"
    page_path.write_text(
        "# 1. Set `day_starts_at`\n## Retries\n## Retries\n"
        f"```sh\n# shell comment\n```\n[text]({link})\n",
        "utf-8",
    )
    assert find_broken_links(page_path) == ([link] if is_broken else [])
