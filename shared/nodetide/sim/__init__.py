"""Models of the outside world, on any clock.

`compute` and `management` model Azure, and `memory` its tables and queues. `harness` runs the real control code on
them, for the tests and for the fault simulation in `trial`. `replay` runs a job log through the real rules.
"""
