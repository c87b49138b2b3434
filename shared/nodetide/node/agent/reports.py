"""A failure, as the control plane is told of it."""

from __future__ import annotations

import traceback
from collections.abc import Callable

from .host import Failed, Host


def trouble_in(host: Host, status: str, step: str, work: Callable[[], object]) -> dict[str, str] | None:
    """Does the work. If it fails in any way, returns the report."""
    try:
        work()
    except Failed as failure:
        cause, output = str(failure), failure.output
    except OSError as error:
        cause, output = str(error), ""
    except Exception as error:
        cause, output = f"the agent met {error!r}", traceback.format_exc()
    else:
        return None
    return report_of(host, status, step, cause, output)


def report_of(host: Host, status: str, step: str, cause: str, output: str) -> dict[str, str]:
    cause, output = host.transcript.cleaned(cause), host.transcript.cleaned(output).strip()
    host.transcript.note(f"{output}\nnodetide: {step} failed: {cause}".lstrip())
    # Cut between two words, so that no name is broken.
    ending = output if len(output) <= 300 else output[-300:].split(None, 1)[-1]
    detail = f"{cause}. It said: {ending}" if output else f"{cause}."
    return {"status": status, "step": step, "detail": detail, "output": host.transcript.text}
