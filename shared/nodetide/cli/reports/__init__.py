"""Commands that report on whole clusters: `status` on the present, and `history` on the past.

The function app does the counting, in `control.reports`.
"""
