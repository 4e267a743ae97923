"""A job as a differentiable function of its parameters, in other libraries."""
