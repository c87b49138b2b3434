"""How far the random searches go. `make check` sets TEST_DEPTH=quick, and `make test-long` sets it to long."""

import os

DEPTH = os.environ.get("TEST_DEPTH", "usual")
SEEDS = {"quick": 16, "usual": 100, "long": 2000}[DEPTH]


def examples(usual):
    return {"quick": max(usual // 5, 2), "usual": usual, "long": usual * 3}[DEPTH]
