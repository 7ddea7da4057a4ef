"""Pictures of a run.

`sequence` and `flow` say what the two diagrams show. The other modules only draw that.
"""

from loopsight.views.diagrams.api import Diagram, diagram

__all__ = ["Diagram", "diagram"]
