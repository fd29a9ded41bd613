"""Sphinx's settings for the API reference, which `make docs` builds from the docstrings."""

import re

import fastnn

project, version = "fastnn", fastnn.__version__
extensions = ["sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = exclude_patterns = ["templates"]

# A name is public if it is in `__all__`, wherever it is defined and however lazily it is imported.
autosummary_ignore_module_all, autosummary_imported_members = False, True

default_role, smartquotes = "code", False
autodoc_typehints = "none"  # the docstrings give types as a user would write them
napoleon_use_param = napoleon_use_rtype = False  # so that an entry may have several names
napoleon_custom_sections = [("Attributes", "params_style")]
suppress_warnings = ["ref.ref"]  # inherited docstrings point into scikit-learn's manual

html_title = f"fastnn {version}"
html_theme_options = {"page_width": "1200px", "sidebar_width": "320px", "body_text_align": "left"}
html_show_copyright = html_copy_source = False


def _skip_metadata_routing(app, what, name, obj, skip, options):
    """scikit-learn adds these long entries to every estimator."""
    return name.endswith(("_request", "_routing")) or None


def _escape_fitted_names(app, what, name, obj, options, lines):
    """Outside backticks, reStructuredText would read a name like points_ as a link."""
    code_or_underscore = re.compile(r"((`+).*?\2)|(?<=\w)_\b")
    lines[:] = [code_or_underscore.sub(lambda match: match[1] or r"\_", line) for line in lines]


def setup(app):
    app.connect("autodoc-skip-member", _skip_metadata_routing)
    app.connect("autodoc-process-docstring", _escape_fitted_names)
