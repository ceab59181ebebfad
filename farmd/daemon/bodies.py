"""What clients may send."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from farmd.core.model import EndReason, Outcome
from farmd.protocol import MAX_BOOKING_S, MAX_GPUS, MAX_LABEL_CHARS, MAX_PRIORITY, MAX_TTL_S, MAX_WAIT_S

YEAR_S = 366 * 86_400
_FAILURE_CHARS = 500


def _number_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


Text = Annotated[str, Field(max_length=MAX_LABEL_CHARS)]
GpuName = Annotated[
    str,
    Field(min_length=1, max_length=100),
    BeforeValidator(_number_as_text, json_schema_input_type=str | int),
]
Frame = Annotated[Text, BeforeValidator(_number_as_text, json_schema_input_type=str | int)]
GpuNames = Annotated[list[GpuName], Field(min_length=1, max_length=MAX_GPUS)]
Gib = Annotated[float, Field(ge=0, le=1_000_000)]
Pid = Annotated[int, Field(ge=1, lt=2**31)]


Seconds = Annotated[float, Field(ge=0, le=YEAR_S)]
ExitStatus = Annotated[int, Field(ge=-(2**31), lt=2**32)]
# Cut rather than refused: a long message from a renderer must not lose the report that carries it.
Failure = Annotated[str, AfterValidator(lambda text: text[:_FAILURE_CHARS])]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class LeaseBody(Body):
    count: int = Field(default=1, ge=1, le=MAX_GPUS)
    wait_s: float = Field(default=0, ge=0, le=MAX_WAIT_S)
    ttl_s: float = Field(default=300, gt=0, le=MAX_TTL_S)
    pid: Pid | None = Field(default=None, description="The lease lasts as long as this process.")
    pid_scope: Text | None = Field(
        default=None,
        description="The caller's boot and pid namespace. If it is not the daemon's, `pid` is ignored.",
    )
    companion_pids: list[Pid] = Field(default=[], max_length=8, description="Must end too if `pid` dies.")
    gpus: GpuNames | None = Field(default=None, description="The cards allowed: indexes, UUIDs or bus ids.")
    within: GpuNames | None = Field(default=None, description="Another allocator's grant, to stay inside.")
    model: Text | None = None
    min_vram_gib: Gib | None = None
    ram_gib: Gib | None = None
    share_gib: Annotated[Gib, Field(gt=0)] | None = None
    mixed_models: bool = False
    priority: int = Field(default=0, ge=-MAX_PRIORITY, le=MAX_PRIORITY)
    renderer: Text | None = Field(default=None, description="The profile that `env` and `args` are made for.")
    local_profile: bool = Field(
        default=False, description="The caller has the profile; `renderer` only labels, and `env` is empty."
    )
    already_running: bool = Field(default=False, description="A wrapper re-asserts a lease that was lost.")
    owner: Text | None = None
    label: Text | None = None
    job: Text | None = None
    frame: Frame | None = None
    program: Text | None = None
    shot: Text | None = Field(default=None, description="The shot's id. A shot never gives way to itself.")
    reports_tries: bool = Field(default=False, description="List its tries in the history, never itself.")
    yields: bool = Field(default=False, description="The holder releases soon after `yield_requested`.")
    time_limit_s: Seconds | None = Field(
        default=None, description="It will not start if it could cross a booking."
    )


class ProgressBody(Body):
    frame: Frame | None = None
    percent: float | None = Field(default=None, ge=0, le=100)
    stalled: bool = False


class TryProgressBody(ProgressBody):
    number: int


class RenewBody(Body):
    wait_s: float = Field(
        default=0,
        ge=0,
        le=60,
        description="Hold the reply this long, unless the lease ends or is wanted back.",
    )
    progress: ProgressBody | None = None
    tries: list[TryProgressBody] | None = None
    load_s: Seconds | None = Field(default=None, description="How long its scene took to load.")
    yield_requested: bool | None = Field(
        default=None, description="Reply at once if the truth differs from this."
    )


class RamBody(Body):
    ram_gib: Gib = Field(description="The new total.")


class TryBody(Body):
    """Without an outcome, the try has started. A field that is left out keeps its value."""

    frame: Frame | None = None
    attempt: int | None = Field(default=None, ge=1, lt=2**31)
    pid: Pid | None = Field(default=None, description="Its renderer, whose memory the receipt then shows.")
    outcome: Literal["finished", "failed", "stopped"] | None = None
    reason: Literal["released", "time_limit", "stalled"] | None = None
    exit_status: ExitStatus | None = None
    failure: Failure | None = None
    duration_s: Seconds | None = None
    checked: bool | None = None
    retried: bool | None = None
    final: bool = Field(default=False, description="The outcome will not change, so the metrics count it.")


class ReleaseBody(Body):
    reason: Literal["released", "holder_died", "time_limit", "stalled"] = "released"
    exit_status: ExitStatus | None = None
    failure: Failure | None = Field(default=None, description="It failed, whatever its exit status, and why.")
    swept: bool | None = Field(default=None, description="Whether the caller has seen its whole tree end.")
    ended_ago_s: float = Field(default=0, ge=0, le=YEAR_S, description="For a release that comes late.")


class PinBody(Body):
    mode: Literal["exclude", "include"]
    reason: Text | None = None
    for_s: float | None = Field(default=None, gt=0, le=YEAR_S)


class ReclaimBody(Body):
    when: Literal["after_frame", "now"] = "after_frame"
    for_s: float | None = Field(
        default=None, gt=0, le=YEAR_S, description="Default: until lending next stops."
    )


class BookingBody(Body):
    gpu: GpuName
    start: float | None = Field(default=None, ge=0, description="Seconds since 1970. Default: now.")
    for_s: float = Field(gt=0, le=MAX_BOOKING_S)
    reason: Text | None = None
    owner: Text | None = None


class SignInBody(Body):
    code: Text


class Selection(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    since: float | None = Field(default=None, description="Ended at or after this many seconds since 1970.")
    until: float | None = Field(default=None, description="Ended before this.")
    gpu: Text | None = None
    owner: Text | None = None
    user: Text | None = None
    shot: Text | None = None
    job: Text | None = None
    end_reason: EndReason | None = None
    outcome: Outcome | None = None
    retried: bool | None = Field(default=None, description="Whether the frame was tried again afterwards.")
    frame: int | None = Field(
        default=None, gt=-(2**53), lt=2**53, description="Also finds it within a chunk."
    )
    q: Text | None = Field(
        default=None, description="Words that must each occur in some label, the outcome or the failure."
    )
