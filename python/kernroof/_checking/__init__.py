"""Whether a candidate does the work of a reference.

`trial` checks every call of a candidate on new inputs, `extras` adds calls on other values, and
`process` does both for `kernroof check`. `repeats` is what can be checked of calls without
arguments. All leave values to `accuracy`. The rules are the extension's, and these modules move the
arrays.
"""
