"""Whether a candidate does the work of a reference.

`trial` checks every call of a candidate on new inputs, `extras` and `bounds` add a few calls, and
`process` does all that for `kernroof check`. `repeats` is what can be checked of calls without
arguments. Values are left to `accuracy`. The rules are the extension's, and these modules move the
arrays.
"""
