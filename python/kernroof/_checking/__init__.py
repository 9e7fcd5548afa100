"""Whether a candidate does the work of a reference.

`trial` checks every call of a candidate on new inputs, and `process` does that for
`kernroof check`. `repeats` is what can be checked of calls without arguments. Both leave values to
`accuracy`. The rules are the extension's, and these modules move the arrays.
"""
