"""Each contender yields its configurations: a label and a `prepare` function.

`prepare(tolerance)` compiles, and returns a function from [member, parameter] to the answer.
"""
