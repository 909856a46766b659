"""The public API is documented in full, and its docstrings agree with its signatures."""

import ast
import inspect
import re
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

import skl2emg
from skl2emg._engine import with_shared_parameters

MODULES = [skl2emg, skl2emg.datasets, skl2emg.geometry, skl2emg.metrics, skl2emg.plotting]
# Steps return these, and users never call their constructors.
MADE_BY_STEPS = {"Codes", "Descriptors", "FeatureMap", "LocalGaussians"}
# An example of these could not run without a data set that has to be downloaded.
READERS_OF_PUBLISHED_DATA = {
    "load_coil100",
    "load_corel",
    "load_fmd",
    "load_mvtec",
    "load_sun397",
    "load_voc2007",
    "read_voc_lists",
}


def is_ours(member):
    return (getattr(member, "__module__", None) or "").startswith("skl2emg")


def public_api():
    """Return the public classes, their methods and properties, and the functions, by name."""
    found = {}
    for module in MODULES:
        for name in module.__all__:
            value = getattr(module, name)
            if not callable(value):
                continue
            found[f"{module.__name__}.{name}"] = value
            for member_name, member in inspect.getmembers(value if inspect.isclass(value) else ()):
                is_public = not member_name.startswith("_") or member_name == "__call__"
                if is_public and is_ours(getattr(member, "fget", member)):
                    found[f"{module.__name__}.{name}.{member_name}"] = member
    return found


API = public_api()


def checks_that_do_not_apply(name):
    """Return the codes of the numpydoc checks that are not made for one object."""
    owner, _, own_name = name.rpartition(".")
    # As PEP 257 allows, a summary starts on the line of the opening quotes.
    skipped = {"GL01"}
    if not inspect.isclass(API[name]):
        # The summary may say all that there is to say of a function or a method.
        skipped.add("ES01")
    if owner in API:
        # A class has the examples and the cross-references of its methods.
        skipped |= {"EX01", "SA01"}
    if own_name in MADE_BY_STEPS:
        skipped.add("PR01")
    if own_name in READERS_OF_PUBLISHED_DATA:
        skipped.add("EX01")
    return skipped


@pytest.mark.parametrize("name", API)
def test_numpydoc_accepts_the_docstring(name):
    owner, _, attribute = name.rpartition(".")
    if attribute.endswith("_") and attribute != "__call__":
        # A fitted attribute is documented in its class, whether or not it is a property.
        entries = NumpyDocString(API[owner].__doc__)["Attributes"]
        assert attribute in [one for entry in entries for one in entry.name.split(", ")]
        return
    skipped = checks_that_do_not_apply(name)
    assert [error for error in validate(name)["errors"] if error[0] not in skipped] == []


@pytest.mark.parametrize("name", [name for name in API if callable(API[name])])
def test_the_documented_defaults_are_the_real_ones(name):
    parameters = inspect.signature(API[name]).parameters
    for entry in NumpyDocString(inspect.getdoc(API[name]))["Parameters"]:
        stated = re.search(r"default=(.*)", entry.type)
        for parameter in entry.name.split(", "):
            default = parameters[parameter.lstrip("*")].default
            if stated:
                assert ast.literal_eval(stated[1]) == default, parameter
            elif entry.type.endswith("optional"):
                assert default is None, parameter
            else:
                assert default in (None, inspect.Parameter.empty), parameter


def test_a_pointer_becomes_the_entries_of_the_parameters_that_it_names():
    @with_shared_parameters
    class Step:
        """Do nothing.

        Parameters
        ----------
        verbose, n_jobs
            See :ref:`running`.
        size : int
            See the size of a patch.
        """

    verbose, n_jobs, size = NumpyDocString(Step.__doc__)["Parameters"]
    assert verbose == ("verbose", "int, default=0", ["Set it to 1 to show a progress bar."])
    assert n_jobs.name == "n_jobs"
    assert size == ("size", "int", ["See the size of a patch."])


def test_the_manual_lists_every_public_class_and_function():
    docs = Path(__file__).parents[1] / "docs"
    pages = [docs / "api.rst", *docs.glob("modules/*.rst")]
    listed = {line.strip() for page in pages for line in page.read_text("utf-8").splitlines()}
    public = {name.rpartition(".")[2] for name in API if name.rpartition(".")[0] not in API}
    assert public - listed == set()
