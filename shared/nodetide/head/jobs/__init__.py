"""What the service does about jobs, whichever scheduler they are in.

A scheduler's own folder finds each job's runs, and gives them to the `meter`. That works out the `shares` of each
node, and keeps a report on disk. The `reporter` sends it, and hears which budgets are used up.
"""
