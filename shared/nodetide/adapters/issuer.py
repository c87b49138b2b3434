"""Checks bearer tokens against an OpenID Connect issuer, such as an Entra ID tenant."""

import logging
from functools import cached_property

import jwt
import requests

from nodetide.adapters.sessions import session_for
from nodetide.model.api.callers import Caller, known_roles
from nodetide.model.errors import OperationFailed

log = logging.getLogger(__name__)

_PATIENCE = 10
_CLOCK_SLACK = 30
# A key that is new is fetched at once.
_KEYS_KEPT_FOR = 3600
# A person's token has one of the first two. An application's has its client id.
_NAMES = ("preferred_username", "upn", "azp", "appid", "sub")


class OpenIdIssuer:
    def __init__(self, issuer: str, audience: str) -> None:
        self._issuer, self._audience = issuer, audience

    def caller_of(self, token: str) -> Caller | None:
        try:
            # What is no token at all costs no call to the issuer.
            key_id = jwt.get_unverified_header(token).get("kid", "")
            claims = jwt.decode(
                token,
                self._keys.get_signing_key(key_id),
                ["RS256"],
                {"require": ["exp", "iss", "aud", "sub"]},
                audience=self._audience,
                issuer=self._issuer,
                leeway=_CLOCK_SLACK,
            )
        except (jwt.PyJWKClientConnectionError, requests.RequestException) as error:
            raise OperationFailed(f"The keys of {self._issuer} cannot be had ({type(error).__name__}).") from None
        except (jwt.PyJWTError, RecursionError) as error:
            log.info("A token was refused: %s", type(error).__name__)
            return None
        name = next(claims[each] for each in _NAMES if each in claims)
        return Caller(id=claims.get("oid", claims["sub"]), name=name, roles=known_roles(claims.get("roles", [])))

    @cached_property
    def _keys(self) -> jwt.PyJWKClient:
        with session_for(self._issuer) as session:
            answer = session.get(f"{self._issuer.rstrip('/')}/.well-known/openid-configuration", timeout=_PATIENCE)
        answer.raise_for_status()
        return jwt.PyJWKClient(answer.json()["jwks_uri"], lifespan=_KEYS_KEPT_FOR, timeout=_PATIENCE)
