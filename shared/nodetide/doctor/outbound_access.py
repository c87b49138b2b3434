"""Checks that a node's agent can reach the function app. A node whose agent cannot is never ready."""

from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_network

from nodetide.adapters.management.networks import OutboundRule, Subnet
from nodetide.core.scale_sets.bulk import may_go_in_bulk
from nodetide.doctor.findings import Finding, problem, skipped, warning
from nodetide.doctor.lookups import Lookups
from nodetide.model.resource_ids import ResourceId

_HTTPS = 443
_ANYWHERE = {"*", "any", "0.0.0.0/0"}
_PUBLIC_APP, _OWN_NETWORK = {"internet", "azurecloud", "appservice"}, {"virtualnetwork"}


def outbound_access(lookups: Lookups) -> Iterator[Finding]:
    endpoints = lookups.deployment.endpoint_subnet_id if lookups.deployment else ""
    for name, _, place in lookups.pools():
        where, subnet = ResourceId(place.subnet), lookups.subnet(place.subnet)
        if subnet is None:
            yield skipped(f"There is no subnet {where.name}.")
        elif lookups.spec.setup_of(name).proxy:
            yield skipped(f"Pool {name} has a proxy, whose own outbound access cannot be seen from here.")
        else:
            in_bulk = may_go_in_bulk(lookups.spec, name)
            routes = (
                _to_endpoints(subnet, where, ResourceId(endpoints))
                if endpoints
                else _to_internet(subnet, where, in_bulk)
            )
            for finding in (*routes, *_past_rules(subnet, where, _OWN_NETWORK if endpoints else _PUBLIC_APP)):
                yield finding.model_copy(update={"path": lookups.path_of(name, "subnet")})


def _to_endpoints(subnet: Subnet, where: ResourceId, endpoints: ResourceId) -> Iterator[Finding]:
    network = endpoints.top()
    if network.lower() != where.top().lower():
        is_peered = network.lower() in (peer.lower() for peer in subnet.peers)
        link = "link the deployment's privatelink DNS zones to the nodes' network."
        message = f"The app answers only in network {network.name}, which is {'' if is_peered else 'not '}a peer of "
        advice = f"If you have not, {link}" if is_peered else f"Peer the two or route between them, and {link}"
        yield warning("OtherNetwork" if is_peered else "NotPeered", f"{message}{where.names[0]}.", advice)


def _to_internet(subnet: Subnet, where: ResourceId, in_bulk: bool) -> Iterator[Finding]:
    add_gateway = f"Add a NAT gateway: az network vnet subnet update --ids '{where}' --nat-gateway NAME"
    if subnet.default_route == "none":
        message = f"A route of subnet {where.name} drops all that is for 0.0.0.0/0."
        yield problem("NoWayOut", message, "Remove that route, or give the cluster a `proxy`.")
    elif subnet.default_route not in (None, "internet"):
        message = f"Subnet {where.name} sends its traffic through a firewall or gateway."
        yield warning("RoutedElsewhere", message, "Let that pass HTTPS to the function app's host name.")
    elif not (subnet.has_nat_gateway or subnet.has_default_outbound):
        yield problem("NoWayOut", f"Subnet {where.name} has no NAT gateway, and no outbound access.", add_gateway)
    elif not subnet.has_nat_gateway and in_bulk:
        message = f"Subnet {where.name} relies on default outbound access, which VMs that are launched in bulk lack."
        yield problem("NoWayOut", message, f"Give the pool `launch: single`. Or: {add_gateway}")
    elif not subnet.has_nat_gateway:
        message = f"Subnet {where.name} relies on default outbound access, which Azure is retiring."
        yield warning("DefaultOutbound", message, add_gateway)


def _past_rules(subnet: Subnet, where: ResourceId, tags: set[str]) -> Iterator[Finding]:
    narrower = None
    for rule in (each for each in subnet.rules if _applies(each, subnet)):
        if not {each.lower() for each in rule.destinations} & (tags | _ANYWHERE):
            narrower = rule if rule.allows else narrower
            continue
        if not rule.allows:
            message = f"Security rule {rule.name} of subnet {where.name} denies outbound HTTPS"
            if narrower:
                advice = f"Make sure that {narrower.name} covers the function app's address."
                yield warning("MayBeDenied", f"{message}, but for what {narrower.name} allows.", advice)
            else:
                yield problem("Denied", f"{message}.", "Put a rule before it that allows port 443 to the function app.")
        return


def _applies(rule: OutboundRule, subnet: Subnet) -> bool:
    spans = (ports.replace("*", "0-65535").split("-") for ports in rule.ports)
    has_https = any(int(span[0]) <= _HTTPS <= int(span[-1]) for span in spans)
    return has_https and any(_includes(source, subnet) for source in rule.sources)


def _includes(source: str, subnet: Subnet) -> bool:
    with suppress(ValueError):
        return any(ip_network(source, strict=False).overlaps(each) for each in subnet.ranges)
    return source.lower() in _ANYWHERE | _OWN_NETWORK
