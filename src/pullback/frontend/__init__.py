"""Source to IR, by running the function on types.

Helpers are inlined, and containers and objects are taken apart into the numbers that they hold. Whatever the
result depends on is recorded as a guard. Anything that cannot be proved raises `NotStatic`.
"""
