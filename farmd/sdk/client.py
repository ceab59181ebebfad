"""Reading the pool, and an admin's actions, through httpx."""

import hmac
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, Self, TypedDict, TypeVar, Unpack
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter, ValidationError

from farmd import config, replies
from farmd.connect.address import Address, daemon_address, no_daemon
from farmd.host.system import current_user
from farmd.keys import checked_token, proof_of, read_token, token_path
from farmd.protocol import (
    INVALID,
    MAX_PAGE,
    TOO_OLD,
    USER_HEADER,
    UnavailableError,
    error_for,
    is_older,
    lease_path,
    with_restart_advice,
)

T = TypeVar("T")


def http_options(address: Address) -> dict[str, Any]:
    # httpx would send even loopback requests to HTTP_PROXY. With no TLS in use, loading the certificates
    # would only cost time.
    return {"base_url": address.url, "trust_env": False, "verify": False, "timeout": 30}


@contextmanager
def reaching(address: Address) -> Iterator[None]:
    try:
        yield
    except httpx.TransportError as error:
        raise no_daemon(address, error) from None


def _fields(response: httpx.Response) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(body := response.json(), dict):
            return body
    return {}


def check(response: httpx.Response) -> None:
    if not response.is_success:
        raise error_for(response.status_code, _fields(response))


def parsed(response: httpx.Response, shape: type[T]) -> T:
    check(response)
    try:
        return TypeAdapter(shape).validate_json(response.content)
    except ValidationError:
        raise UnavailableError(f"what answers at {response.url} is not a farmd of this version") from None


class HistoryFilter(TypedDict, total=False):
    since: float | None  # seconds since 1970
    until: float | None
    gpu: int | str | None
    owner: str | None
    end_reason: str | None
    user: str | None
    outcome: str | None
    shot: str | None
    job: str | None
    frame: int | None
    q: str | None  # words to look for


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _segment(text: object) -> str:
    """One step of a path, whatever it holds."""
    return quote(str(text), safe="", errors="replace").replace(".", "%2E")


def _gpu_path(gpu: int | str, what: str) -> str:
    return f"/gpus/{_segment(gpu)}/{what}"


def _admin_token() -> str:
    if token := os.environ.get("FARMD_TOKEN"):
        return checked_token(token, "FARMD_TOKEN")
    path = token_path(config.home())
    try:
        return read_token(path)
    except OSError as error:
        raise UnavailableError(
            f"this needs the admin token, and {path} cannot be read ({error.strerror}); "
            "run it as an administrator, or set FARMD_TOKEN"
        ) from None


class Client:
    """Every method raises a `FarmdError` that says what to do.

    `url` defaults to FARMD_URL, and `token` to FARMD_TOKEN or the file `admin-token`.
    """

    def __init__(self, url: str | None = None, *, token: str | None = None) -> None:
        self._address, self._token = daemon_address(url), token
        user = {USER_HEADER: quote(current_user(), errors="replace")}
        self._http = httpx.Client(**http_options(self._address), headers=user)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    @property
    def url(self) -> str:
        return self._address.url

    def _daemon_version(self) -> object:
        with suppress(httpx.TransportError):
            return _fields(self._http.get("/health")).get("version")
        return None

    def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        with reaching(self._address):
            response = self._http.request(method, path, **options)
        if response.is_success:
            return response
        problem = _fields(response)
        if problem.get("code") == "http" and is_older(self._daemon_version()):  # it lacks the route
            raise UnavailableError(TOO_OLD)
        if problem.get("code") == INVALID:
            problem = with_restart_advice(problem, self._daemon_version())
        raise error_for(response.status_code, problem)

    def _get(self, path: str, shape: type[T], **query: Any) -> T:
        response = self._send("GET", path, params=_given(**query))
        try:
            return parsed(response, shape)
        except UnavailableError:
            if is_older(self._daemon_version()):
                raise UnavailableError(TOO_OLD) from None
            raise

    def _as_admin(self, method: str, path: str, **options: Any) -> httpx.Response:
        """The token goes only to a daemon that shows that it has it already."""
        challenge = secrets.token_hex(16)
        proof = self._get("/health", replies.Health, challenge=challenge).proof or ""
        token = self._token or _admin_token()
        if not hmac.compare_digest(proof.encode(), proof_of(token, self._address.port, challenge).encode()):
            raise UnavailableError(
                f"the admin token is not that of the daemon at {self.url}, so it was not sent; "
                "check FARMD_HOME and FARMD_TOKEN"
            )
        return self._send(method, path, headers={"Authorization": f"Bearer {token}"}, **options)

    def _pages(
        self, path: str, shape: type[list[T]], key: str, limit: int | None, **query: Any
    ) -> Iterator[T]:
        before = None
        while limit is None or limit > 0:
            size = min(limit or MAX_PAGE, MAX_PAGE)
            page = self._get(path, shape, limit=size, before=before, **query)
            yield from page
            if len(page) < size:
                return
            before, limit = getattr(page[-1], key), limit and limit - size

    def health(self) -> replies.Health:
        return self._get("/health", replies.Health)

    def gpus(self) -> list[replies.GpuReply]:
        return self._get("/gpus", list[replies.GpuReply])

    def leases(self) -> list[replies.LeaseReply]:
        return self._get("/leases", list[replies.LeaseReply])

    def history(
        self, *, limit: int | None = 100, **wanted: Unpack[HistoryFilter]
    ) -> Iterator[replies.LeaseReply]:
        """Ended leases, newest first, fetched a page at a time. `limit=None` gives all."""
        return self._pages("/history", list[replies.LeaseReply], "id", limit, **wanted)

    def hours(self, **wanted: Unpack[HistoryFilter]) -> replies.Hours:
        return self._get("/history/hours", replies.Hours, **wanted)

    def actions(self, *, limit: int | None = 100) -> Iterator[replies.ActionReply]:
        """Who changed what, newest first, fetched as `history` is."""
        return self._pages("/history/actions", list[replies.ActionReply], "serial", limit)

    def shots(self, *, limit: int = 100, offset: int = 0) -> list[replies.ShotReply]:
        """Every user's shots: the unfinished in the order of their turns, then the others, newest first."""
        return self._get("/shots", list[replies.ShotReply], limit=limit, offset=offset)

    def shot(self, shot_id: str) -> replies.ShotDetail:
        return self._get(f"/shots/{_segment(shot_id)}", replies.ShotDetail)

    def shot_frames(self, shot_id: str) -> list[replies.ShotFrame]:
        """The frames that have been started, in rising order."""
        path, after = f"/shots/{_segment(shot_id)}/frames", 0
        frames: dict[int, replies.ShotFrame] = {}
        while page := self._get(path, list[replies.ShotFrame], after=after):
            frames |= {each.frame: each for each in page}
            after = page[-1].serial
        return [frames[number] for number in sorted(frames)]

    def _steer_shot(self, shot_id: str, request: replies.ShotRequest) -> replies.ShotReply:
        """As the shot's user, or else as an admin."""
        user, caller = self.shot(shot_id).user, self.whoami().user
        send = self._send if user is not None and user == caller else self._as_admin
        return parsed(send("POST", f"/shots/{_segment(shot_id)}/{request}"), replies.ShotReply)

    def pause_shot(self, shot_id: str) -> replies.ShotReply:
        """Its running frames finish, and no more start."""
        return self._steer_shot(shot_id, "pause")

    def resume_shot(self, shot_id: str) -> replies.ShotReply:
        return self._steer_shot(shot_id, "resume")

    def cancel_shot(self, shot_id: str) -> replies.ShotReply:
        """Its running frames are stopped. Finished pictures stay."""
        return self._steer_shot(shot_id, "cancel")

    def pin(
        self,
        gpu: int | str,
        mode: Literal["exclude", "include"],
        *,
        reason: str | None = None,
        for_s: float | None = None,
    ) -> replies.GpuReply:
        body = _given(mode=mode, reason=reason, for_s=for_s)
        return parsed(self._as_admin("PUT", _gpu_path(gpu, "pin"), json=body), replies.GpuReply)

    def unpin(self, gpu: int | str) -> None:
        self._as_admin("DELETE", _gpu_path(gpu, "pin"))

    def clear_quarantine(self, gpu: int | str) -> None:
        self._as_admin("DELETE", _gpu_path(gpu, "quarantine"))

    def revoke(self, lease_id: str, *, force: bool = False) -> None:
        self._as_admin("DELETE", lease_path(_segment(lease_id)), params={"force": "true"} if force else None)

    def whoami(self) -> replies.Caller:
        return self._get("/whoami", replies.Caller)

    def cancel(self, lease_id: str) -> None:
        """Revoke a lease of one's own account, which needs no token."""
        self._send("POST", lease_path(_segment(lease_id), "cancel"))

    def bookings(self) -> list[replies.Booking]:
        return self._get("/bookings", list[replies.Booking])

    def book(
        self, gpu: int | str, *, for_s: float, start: float | None = None, reason: str | None = None
    ) -> replies.Booking:
        """`start` is in seconds since 1970, and defaults to now."""
        body = _given(gpu=str(gpu), start=start, for_s=for_s, reason=reason, owner=current_user())
        return parsed(self._send("POST", "/bookings", json=body), replies.Booking)

    def unbook(self, booking_id: str) -> None:
        """Another user's booking needs the admin token."""
        user = self.whoami().user
        owners = [each.user for each in self.bookings() if each.id == booking_id]
        others = any(user is None or owner != user for owner in owners)
        (self._as_admin if others else self._send)("DELETE", f"/bookings/{_segment(booking_id)}")

    def reload(self) -> replies.Reloaded:
        return parsed(self._as_admin("POST", "/reload"), replies.Reloaded)

    def reclaim(self, gpu: int | str, *, now: bool = False, for_s: float | None = None) -> replies.GpuReply:
        body = _given(when="now" if now else "after_frame", for_s=for_s)
        return parsed(self._send("POST", _gpu_path(gpu, "reclaim"), json=body), replies.GpuReply)

    def lend_again(self, gpu: int | str) -> None:
        self._send("DELETE", _gpu_path(gpu, "reclaim"))

    def sign_in_url(self) -> str:
        """The dashboard's address, with a code that signs one browser in as an admin."""
        return f"{self.url}/#code={parsed(self._as_admin('POST', '/sign-in/codes'), replies.SignInCode).code}"

    def stop_daemon(self) -> None:
        self._as_admin("POST", "/stop")


class AsyncClient:
    """The listings of `Client`, for asyncio."""

    def __init__(self, url: str | None = None) -> None:
        self._address = daemon_address(url)
        self._http = httpx.AsyncClient(**http_options(self._address))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _get(self, path: str, shape: type[T], **query: Any) -> T:
        with reaching(self._address):
            return parsed(await self._http.get(path, params=_given(**query)), shape)

    async def health(self) -> replies.Health:
        return await self._get("/health", replies.Health)

    async def gpus(self) -> list[replies.GpuReply]:
        return await self._get("/gpus", list[replies.GpuReply])

    async def leases(self) -> list[replies.LeaseReply]:
        return await self._get("/leases", list[replies.LeaseReply])

    async def shots(self, *, limit: int = 100, offset: int = 0) -> list[replies.ShotReply]:
        return await self._get("/shots", list[replies.ShotReply], limit=limit, offset=offset)

    async def history(
        self, *, limit: int = 100, before: str | None = None, **wanted: Unpack[HistoryFilter]
    ) -> list[replies.LeaseReply]:
        """One page, newest first. `before` is the id of the previous page's last lease."""
        return await self._get("/history", list[replies.LeaseReply], limit=limit, before=before, **wanted)
