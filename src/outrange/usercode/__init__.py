"""Users' own code: a class, a function, `my_file.py:Name` or `package.module:Name`.

A study runs a private copy of it (`Namespace`), which knows each file that it imported or read.
"""

from outrange.core.references import is_reference, shown
from outrange.usercode.faults import describe_fault, faults_as_input_errors
from outrange.usercode.loading import anchor, load_reference

__all__ = [
    "anchor",
    "describe_fault",
    "faults_as_input_errors",
    "is_reference",
    "load_reference",
    "shown",
]
