"""The Sphinx configuration. The API reference is generated from the packages' `__all__` lists."""

import inspect
from pathlib import Path

import torch_geometric_wpm as wpm

project = wpm.__name__
release = wpm.__version__
extensions = [
    'myst_parser',
    'sphinx.ext.autodoc',
    'sphinx.ext.autosummary',
    'sphinx.ext.mathjax',
    'sphinx.ext.napoleon',
]
exclude_patterns = ['_build', '_templates']
templates_path = ['_templates']
default_role = 'literal'
myst_heading_anchors = 3

html_theme = 'sphinx_rtd_theme'
html_theme_options = {'navigation_depth': 4}
html_static_path = ['_static']
html_css_files = ['tables.css']
html_show_copyright = False

add_module_names = False
toc_object_entries = False
autodoc_inherit_docstrings = False
autodoc_member_order = 'bysource'
autodoc_typehints = 'none'
napoleon_custom_sections = ['Shapes']
napoleon_use_ivar = True

# A name belongs to the first topic whose module path contains its definition.
TOPICS = {
    'geometry': 'Spaces',
    'embedding': 'Embeddings of graphs and distances',
    'hierarchy': 'Hierarchies',
    'nn.conv': 'Convolutional layers',
    'nn.dense': 'Dense layers',
    'nn.norm': 'Normalisation layers',
    'nn.aggr': 'Aggregation operators',
    'nn.gate': 'Factor weights',
    'nn.models': 'Models',
    'nn.kge': 'Knowledge graphs',
    'knowledge_graph': 'Knowledge graphs',
    'recommendation': 'Recommendation',
    'words': 'Word embeddings',
    'ops': 'Backends',
    'nn': 'Utilities',
    'datasets.generators': 'Generated graphs',
    'datasets.splits': 'Splits',
    'datasets.interactions': 'Splits',
    'datasets': 'Public data sets',
}
DEFAULT_TOPIC = 'Classes and functions'


def find_topic(value):
    module = getattr(value, '__module__', '').removeprefix(f'{project}.') + '.'
    matches = (topic for path, topic in TOPICS.items() if module.startswith(f'{path}.'))
    return next(matches, DEFAULT_TOPIC)


def group_public_names():
    """`{package: {topic: [name]}}`. An object that two packages export appears in the first."""
    exports = (getattr(wpm, name) for name in wpm.__all__)
    packages, seen_ids = {}, set()
    for package in wpm, *filter(inspect.ismodule, exports):
        topics = {topic: [] for topic in (*TOPICS.values(), DEFAULT_TOPIC)}
        for name in package.__all__:
            value = getattr(package, name)
            if not inspect.ismodule(value) and id(value) not in seen_ids:
                seen_ids.add(id(value))
                topics[find_topic(value)].append(name)
        packages[package.__name__] = {topic: names for topic, names in topics.items() if names}
    return packages


PACKAGES = group_public_names()
PUBLIC_NAMES = [
    f'{package}.{name}'
    for package, topics in PACKAGES.items()
    for names in topics.values()
    for name in names
]
autosummary_context = {'packages': PACKAGES}
# A case-insensitive file system cannot hold both `Hyperbolicity.rst` and `hyperbolicity.rst`.
autosummary_filename_map = {
    name: f'{name}-class' for name in PUBLIC_NAMES if name != name.lower() in PUBLIC_NAMES
}


def remove_stale_stubs(app, config):
    """Autosummary keeps the stub of a removed name, whose import would then fail the build."""
    stems = {autosummary_filename_map.get(name, name) for name in (*PACKAGES, *PUBLIC_NAMES)}
    for path in Path(app.srcdir, 'generated').glob('*.rst'):
        if path.stem not in stems:
            path.unlink()


def replace_private_bases(app, name, cls, options, bases):
    """Shows the nearest base class that a user can look up."""
    for base in cls.__mro__[1:]:
        is_public = not base.__module__.startswith(project) or base.__name__ in wpm.__all__
        if is_public and not base.__name__.endswith('Mixin'):
            bases[:] = [base]
            return


def skip_tuple_fields(app, what, name, value, skip, options):
    """The docstring of a named tuple's field says only 'Alias for field number 0'."""
    return True if type(value).__name__ == '_tuplegetter' else None


def describe_constant(app, what, name, value, options, lines):
    """A re-exported number would otherwise show the docstring of its type."""
    if what == 'data' and isinstance(value, int | float):
        lines[:] = [f'The constant {value}.', '']


def setup(app):
    app.connect('config-inited', remove_stale_stubs)
    app.connect('autodoc-process-bases', replace_private_bases)
    app.connect('autodoc-skip-member', skip_tuple_fields)
    app.connect('autodoc-process-docstring', describe_constant)
