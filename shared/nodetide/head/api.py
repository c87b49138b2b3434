"""Calls to the HTTP API, and their errors."""

import os
from functools import cache
from typing import Any, TypeVar
from urllib.parse import parse_qs, urlsplit

import requests
from pydantic import TypeAdapter, ValidationError

from nodetide.adapters.endpoints import is_loopback
from nodetide.adapters.sessions import session_for
from nodetide.head.profile import Profile, profile_path, read_profile
from nodetide.model.errors import PROBLEM_TYPE, BadInput, Forbidden, NotFound, OperationFailed
from nodetide.model.validation import FieldError, Invalid

TOKEN_VARIABLE = "NODETIDE_TOKEN"

_SECONDS_TO_CONNECT = 5
_PAGE = 10_000

Answer = TypeVar("Answer")


class Unauthorised(OperationFailed):
    pass


class NoAnswer(OperationFailed):
    pass


@cache
def _from_vault(url: str) -> str:
    from nodetide.adapters.hosts import Hosts

    return Hosts(read_profile().stand_in).secret(url)


class Api:
    def __init__(self, token: str | None = None, patience: float = 120, profile: Profile | None = None) -> None:
        """Without a token, as whoever the environment or the profile says."""
        self._profile, self._timeouts = profile or read_profile(), (_SECONDS_TO_CONNECT, patience)
        self._token = token or os.environ.get(TOKEN_VARIABLE, "").strip()
        self.url = self._profile.api_url.rstrip("/")
        self._session = session_for(self.url)

    def call(self, shape: type[Answer], method: str, route: str, **options: Any) -> Answer:
        return self._read(shape, self._send(method, route, **options))

    def change(self, shape: type[Answer], method: str, route: str, **options: Any) -> Answer:
        """Under an idempotency key, so that it can be sent again if the connection drops."""
        options["headers"] = options.get("headers", {}) | {"Idempotency-Key": os.urandom(16).hex()}
        try:
            return self.call(shape, method, route, **options)
        except NoAnswer:
            return self.call(shape, method, route, **options)

    def listed(self, shape: type[list[Answer]], route: str, **filters: object) -> list[Answer]:
        found: list[Answer] = []
        params: dict[str, Any] = filters | {"limit": _PAGE}
        while True:
            response = self._send("GET", route, params=params)
            found += self._read(shape, response)
            if "next" not in response.links:
                return found
            params["after"] = parse_qs(urlsplit(response.links["next"]["url"]).query)["after"]

    def _send(self, method: str, route: str, **options: Any) -> requests.Response:
        headers = options.pop("headers", {}) | {"Authorization": f"Bearer {self._bearer()}"}
        try:
            response = self._session.request(
                method, self.url + route, headers=headers, timeout=self._timeouts, **options
            )
        except requests.RequestException as error:
            advice = "Run `nodetide local up`." if is_loopback(self.url) else "Check the network and the app."
            raise NoAnswer(f"No answer from {self.url} ({type(error).__name__}). {advice}") from None
        if not response.ok:
            raise self._error_of(response)
        return response

    def _read(self, shape: type[Answer], response: requests.Response) -> Answer:
        try:
            return TypeAdapter(shape).validate_json(response.content)
        except ValidationError:
            raise OperationFailed(f"{self.url} gave an answer that is not nodetide's. Check the address.") from None

    def _bearer(self) -> str:
        if self._token:
            if not (self._token.isascii() and self._token.isprintable()):
                raise BadInput(f"{TOKEN_VARIABLE} must hold one token, on one line.")
            return self._token
        if way := self._profile.sign_in:
            from nodetide.adapters.identity import sign_in

            return sign_in(way.way, way.scope, way.tenant_id, way.client_id)
        if self._profile.admin_token_url:
            return _from_vault(self._profile.admin_token_url)
        if self._profile.admin_token is None:
            raise OperationFailed(f"This command needs a sign_in or an admin_token in {profile_path()}.")
        return self._profile.admin_token.get_secret_value()

    def _error_of(self, response: requests.Response) -> Exception:
        if response.headers.get("Content-Type") != PROBLEM_TYPE:
            return OperationFailed(f"The API answered {response.status_code}. Look in the function app's log.")
        problem = response.json()
        if "faults" in problem:
            return Invalid([FieldError.model_validate(field_error) for field_error in problem["faults"]])
        if response.status_code == 401:
            source = (
                "sign_in" if self._profile.sign_in else "admin_token" + "_url" * bool(self._profile.admin_token_url)
            )
            where = TOKEN_VARIABLE if self._token else f"{source} in {profile_path()}"
            return Unauthorised(f"{problem['detail']} Check {where}.")
        kinds: dict[int, type[Exception]] = {400: BadInput, 403: Forbidden, 404: NotFound, 413: BadInput}
        return kinds.get(response.status_code, OperationFailed)(problem["detail"])
