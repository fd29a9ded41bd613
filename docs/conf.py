"""Sphinx's settings for the site, which `make docs` builds from the manual and the docstrings."""

import re

import fastnn

project, version = "fastnn", fastnn.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]

# The source is the whole repository, so that links work both there and here.
root_doc, templates_path = "docs/README", ["docs/api/templates"]
include_patterns = ["CHANGELOG.md", "CONTRIBUTING.md", "benchmarks/*.md", "docs/**"]
exclude_patterns = [".*", "build", "docs/api/templates"]
myst_heading_anchors = 4

# A name is public if it is in `__all__`, wherever it is defined and however lazily it is imported.
autosummary_ignore_module_all, autosummary_imported_members = False, True

default_role, smartquotes = "code", False
autodoc_typehints = "none"  # the docstrings give types as a user would write them
napoleon_use_param = napoleon_use_rtype = False  # so that an entry may have several names
napoleon_custom_sections = [("Attributes", "params_style")]
suppress_warnings = ["ref.ref"]  # inherited docstrings point into scikit-learn's manual

html_title = f"fastnn {version}"
html_theme_options = {"page_width": "1400px", "sidebar_width": "300px", "body_max_width": "none"}
html_show_copyright = html_copy_source = False


def _skip_metadata_routing(app, what, name, obj, skip, options):
    """scikit-learn adds these long entries to every estimator."""
    return name.endswith(("_request", "_routing")) or None


def _escape_fitted_names(app, what, name, obj, options, lines):
    """Outside backticks, reStructuredText would read a name like points_ as a link."""
    code_or_underscore = re.compile(r"((`+).*?\2)|(?<=\w)_\b")
    lines[:] = [code_or_underscore.sub(lambda match: match[1] or r"\_", line) for line in lines]


def _add_contents(app, name, source):
    """The side bar lists the pages that the index links to."""
    if name == root_doc:
        pages = [*re.findall(r"\]\((\S+)\.md\)", source[0]), "api/index"]
        source[0] += "\n".join(["\n```{toctree}", ":hidden:", *pages, "```"])


def setup(app):
    app.connect("source-read", _add_contents)
    app.connect("autodoc-skip-member", _skip_metadata_routing)
    app.connect("autodoc-process-docstring", _escape_fitted_names)
