"""What jobs cost, and why they wait.

A head service reports which share of which node each job has held. `charges` finds the VMs that those nodes had, and
keeps the time. `costs` divides the cluster's metered time by it, so that the parts add up to the whole, and `budgets`
sets that beside the cluster file. `waiting` has the words for a job that has not started.
"""
