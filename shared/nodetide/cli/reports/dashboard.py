"""`whoami`, `dashboard`, `metrics-token` and `test-alert`."""

import webbrowser
from typing import Annotated
from urllib.parse import urlencode, urljoin

import typer

from nodetide.cli.output import AnyCluster, AsJson, note, print_json, say
from nodetide.head.client import Client


def whoami(as_json: AsJson = False) -> None:
    """Show who the API takes you for, and your roles."""
    caller = Client().me()
    print_json(caller) if as_json else say(f"{caller.name}: {', '.join(caller.roles)}")


def dashboard(
    cluster: AnyCluster = None,
    browser: Annotated[bool, typer.Option(help="With --no-browser, only print the address.")] = True,
    as_json: AsJson = False,
) -> None:
    """Open the web page, signed in as you."""
    client = Client()
    names = (
        [each.name for each in client.clusters()] if cluster is None else [client.status(cluster, afresh=False).name]
    )
    chosen = {"cluster": names[0]} if names else {}
    ticket = client.ticket()
    # After the #, so that no server or log sees it.
    url = urljoin(client.url, "/dashboard/index.html") + "#" + urlencode(chosen | {"ticket": ticket.token})
    print_json({"url": url, "expires_at": ticket.expires_at}) if as_json else say(url)
    note("This address works once, within two minutes.")
    if browser and not as_json:
        webbrowser.open(url)


def metrics_token(
    cluster: AnyCluster = None,
    rotate: Annotated[bool, typer.Option("--rotate", help="Make a new one. The last stops working at once.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the token with which Prometheus reads the metrics of all clusters, or of one. It opens nothing else."""
    client = Client()
    if rotate:
        client.rotate_metrics_token(cluster)
    found = client.metrics_token(cluster)
    print_json({"token": found.token, "url": f"{client.url}/metrics"}) if as_json else say(found.token)


def test_alert() -> None:
    """Send a test message to the alerts' webhook."""
    Client().test_alert()
    say("The webhook took the test alert.")
