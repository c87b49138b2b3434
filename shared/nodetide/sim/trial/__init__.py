"""The fault simulation: the real control code on a virtual clock, from a seed.

`run` is one seed. It builds a `stage` and one of the `sites`, and lets `chaos` and `troubles` inject faults. The
`engine` decides what runs next, and the `referee` checks the promises at each step.
"""
