"""`why`."""

from collections import defaultdict
from typing import Annotated

import typer

from nodetide.cli.output import (
    AsJson,
    ClusterName,
    in_brief,
    one_line,
    print_back_offs,
    print_json,
    print_log,
    print_table,
    say,
)
from nodetide.model.hostlist import fold


def why(
    cluster: ClusterName,
    subject: Annotated[str | None, typer.Argument(metavar="[NODE_REQUEST_OR_JOB]", show_default=False)] = None,
    as_json: AsJson = False,
) -> None:
    """Tell what happened to a node or a request, or why a job waits.

    `nodetide why JOB`, with no cluster, asks only Slurm. Any user can run it wherever squeue works.
    """
    # Each way imports only its own, since a user waits for this.
    if subject is None:
        from nodetide.head.slurm.queue.commands import QueueCommands
        from nodetide.head.slurm.queue.why import why_from_slurm

        story = why_from_slurm(cluster, QueueCommands())
    else:
        from nodetide.head.why_client import WhyClient

        story = WhyClient().why(cluster, subject)
    if as_json:
        return print_json(story)
    aside = f" (Slurm's reason: {story.scheduler_reason})" if story.scheduler_reason else " (busy)" * story.busy
    say(f"{story.about.capitalize()} {one_line(story.subject)}: {story.state}{aside}")
    if story.reason:
        say(f"Cause ({story.reason.kind}): {in_brief(story.reason)}\nWhat to do: {one_line(story.reason.advice)}")
    if story.about == "job" and not story.timeline:
        print_back_offs(story.set_aside)
        return None
    say("")
    columns = ["TIME (UTC)", "WHAT", *["VM"] * (story.about == "node")]
    steps = [(f"{moment.time:%F %T}", moment.what, moment.vm)[: len(columns)] for moment in story.timeline]
    print_table(columns, steps, "It has had no machine.")
    alike = defaultdict(set)
    for tried in story.tried:
        alike[tried.size, tried.priority, tried.zone, in_brief(tried.reason) or tried.state].add(tried.node)
    if alike:
        say("")
        rows = [(fold(nodes), *offering_and_outcome) for offering_and_outcome, nodes in alike.items()]
        print_table(["NODES", "SIZE TRIED", "PRIORITY", "ZONE", "OUTCOME"], rows, "")
    print_back_offs(story.set_aside)
    if story.log:
        say("")
        print_log(story.log, most_lines=15)
