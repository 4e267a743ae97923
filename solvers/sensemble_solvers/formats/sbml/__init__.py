"""SBML levels 2 and 3, as the equations of a model."""
