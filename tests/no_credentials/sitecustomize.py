"""Keeps Beam from looking for Google's credentials. Python loads this if its folder is on PYTHONPATH.

Beam's --no_auth does not reach the code that stages files.
"""

import sys
from importlib.machinery import PathFinder, SourceFileLoader


class WithoutCredentials(SourceFileLoader):
    """Finds and loads Beam's authentication module, and marks its search as done."""

    @classmethod
    def find_spec(cls, name, path, target=None):
        if name != "apache_beam.internal.gcp.auth":
            return None
        spec = PathFinder.find_spec(name, path)
        spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module):
        super().exec_module(module)
        module._Credentials._credentials_init = True


sys.meta_path.insert(0, WithoutCredentials)
