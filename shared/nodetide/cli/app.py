"""The command tree, and how errors leave it."""

import sys
from importlib import import_module

import typer

from nodetide.cli.edition import NOT_ON_A_HEAD, is_a_heads_package
from nodetide.cli.output import note
from nodetide.model.errors import BadInput, OperationFailed

# Where each command or group lies. Only the one that is run gets imported.
_COMMANDS = {
    "deploy": "deployment.deploy:deploy",
    "init": "deployment.init:init",
    "doctor": "deployment.doctor:doctor",
    "selftest": "deployment.selftest:selftest",
    "status": "reports.status:status",
    "watch": "reports.status:watch",
    "dashboard": "reports.dashboard:dashboard",
    "why": "nodes.why:why",
    "nodes": "nodes.listing:nodes",
    "requests": "nodes.listing:requests",
    "up": "nodes.scaling:up",
    "down": "nodes.scaling:down",
    "keep": "nodes.scaling:keep",
    "replace": "nodes.scaling:replace",
    "cancel": "nodes.scaling:cancel",
    "cost": "reports.cost:cost",
    "budgets": "reports.cost:budgets",
    "history": "reports.history:history",
    "audit": "reports.history:audit",
    "prices": "clusters.prices:prices",
    "replay": "clusters.replay:replay",
    "validate": "clusters.validate:validate",
    "schema": "clusters.validate:schema",
    "post": "head.post:post",
    "logs": "nodes.ssh_and_logs:logs",
    "ssh": "nodes.ssh_and_logs:ssh",
    "explain": "nodes.explain:explain",
    "orphans": "nodes.orphans:orphans",
    "dead-letters": "nodes.orphans:dead_letters",
    "whoami": "reports.dashboard:whoami",
    "metrics-token": "reports.dashboard:metrics_token",
    "test-alert": "reports.dashboard:test_alert",
    "backup": "deployment.backups:backup",
    "restore": "deployment.backups:restore",
    "connect": "deployment.connect:connect",
    "destroy": "deployment.connect:destroy",
    "pack": "deployment.pack:commands",
    "demo": "local.stack:demo",
    "cluster": "clusters.cluster:commands",
    "head": "head.service:commands",
    "slurm": "head.slurm:commands",
    "hostfactory": "head.hostfactory:commands",
    "local": "local.stack:commands",
}


def module_of(command: str) -> str:
    return f"nodetide.cli.{_COMMANDS[command].partition(':')[0]}"


def build_app(only: str | None = None) -> typer.Typer:
    # Its tracebacks would print local variables, and with them secrets.
    app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback(help="A serverless autoscaler for batch clusters on Azure.")(lambda: None)
    offered = [name for name in _COMMANDS if not (name in NOT_ON_A_HEAD and is_a_heads_package())]
    for name in [only] if only in _COMMANDS else offered:
        found = getattr(import_module(module_of(name)), _COMMANDS[name].partition(":")[2])
        if isinstance(found, typer.Typer):
            app.add_typer(found, name=name)
        else:
            app.command(name, context_settings={"ignore_unknown_options": name == "ssh"})(found)
    return app


def run() -> None:
    try:
        build_app(only=sys.argv[1] if sys.argv[1:] else None)(prog_name="nodetide")
    except BadInput as error:
        note(str(error))
        sys.exit(2)
    except OperationFailed as error:
        note(str(error))
        sys.exit(1)
    except ModuleNotFoundError:
        if not is_a_heads_package():
            raise
        note("A head node's package lacks this command. Run it on an admin's machine, which has all of nodetide.")
        sys.exit(1)
    except OSError as error:
        note(f"{error.filename or 'nodetide'}: {error.strerror or error}.")
        sys.exit(1)
