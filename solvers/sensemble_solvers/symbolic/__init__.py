"""Expressions: their parser, their graph and their derivatives."""
