"""Build with `sphinx-build docs docs/_build`, after `pip install -e ".[docs]"`."""

import skl2emg

project, release = "skl2emg", skl2emg.__version__
copyright = "the skl2emg developers"
extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns, templates_path = ["_build", "_templates"], ["_templates"]
default_role = "py:obj"
html_theme, html_title = "furo", "skl2emg"

autodoc_typehints = "none"
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": ["../examples/tutorials", "../examples/gallery"],
    "gallery_dirs": ["tutorials", "gallery"],
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "capture_repr": (),
    "remove_config_comments": True,
}


def _skip_inherited(app, what, name, member, skip, options):
    """scikit-learn documents its own methods."""
    return skip or (getattr(member, "__module__", None) or "").startswith(("sklearn", "builtins"))


def setup(app):
    app.connect("autodoc-skip-member", _skip_inherited)
