"""Sphinx's settings for the manual. `make docs` builds it into build/manual.

The source folder is the repository's root, so a relative link means the same on the site as it
does in the repository.
"""

import re

import outrange

project = "outrange"
release = outrange.__version__
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**.md"]
exclude_patterns = [".*", "build", "out", "src", "tests"]

extensions = ["myst_parser"]
myst_heading_anchors = 4
smartquotes = False  # they would turn --out into a dash
highlight_language = "text"

html_theme = "furo"
html_title = f"outrange {release}"
html_show_copyright = False
html_show_sourcelink = False
html_use_index = False
html_show_search_summary = False  # a browser will not fetch the excerpts from a folder
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_theme_options = {"top_of_page_buttons": []}


def add_navigation(app, page, source):
    """Make the side bar from the home page's sections, which stay plain lists of links."""
    if page != root_doc:
        return
    for section in source[0].split("\n## ")[1:]:
        title = section.partition("\n")[0]
        links = re.findall(r"^- \[(.+?)]\((.+?)\.md\)", section, re.MULTILINE)
        entries = "".join(f"{text} <{target}>\n" for text, target in links)
        if entries:
            source[0] += f"\n```{{toctree}}\n:caption: {title}\n:hidden:\n\n{entries}```\n"


def setup(app):
    app.connect("source-read", add_navigation)
