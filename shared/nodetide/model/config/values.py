"""The kinds of value in a cluster file, each read as people type it."""

import math
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator, WithJsonSchema

from nodetide.model.names import MAX_NAME_LENGTH, NAME_PATTERN, is_name

MAX_POOLS = 100
MAX_SIZES = 50

Scheduler = Literal["slurm", "gridengine", "symphony", "lsf", "none"]

GUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
SEGMENT = r"[\w.()-]{1,90}"
PROVIDERS = rf"/subscriptions/{GUID}/resourceGroups/{SEGMENT}/providers"
_IN_GALLERY = rf"{SEGMENT}/images/{SEGMENT}(/versions/{SEGMENT})?"
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION_PART = r"(\d{1,15}(?:\.\d+)?) *(d(?:ays?)?|h(?:ours?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) *"
_LONGEST_DURATION = timedelta(days=365)
# As an `idle_timeout`. No time that can be typed is this long.
NEVER = timedelta(days=100 * 365)

DEFAULT_SHARES = [0.7, 0.2, 0.05, 0.05]
DEFAULT_CURRENCY = "USD"
MAX_SLOTS = 1024


def matching(pattern: str, complaint: str, tidy: Callable[[str], str] = str) -> AfterValidator:
    def check(text: str) -> str:
        text = tidy(text.strip())
        if not re.fullmatch(pattern, text, re.IGNORECASE):
            raise ValueError(complaint)
        return text

    return AfterValidator(check)


def lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def as_list(value: Any) -> Any:
    """One value, or several on one line with commas, where a list belongs."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return value if isinstance(value, list | None) else [value]


def not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _name(text: str) -> str:
    if not is_name(text):
        raise ValueError(
            "must start with a letter, hold only lower-case letters, digits and single hyphens, "
            f"and be at most {MAX_NAME_LENGTH} characters long"
        )
    return text


def _size_spelling(text: str) -> str:
    """Azure's usual spelling. The catalogue has the last word when the file is applied."""
    match = re.fullmatch(r"standard_([a-z]+)(\d[^_]*)(.*)", text.lower())
    if not match:
        return text
    rest = re.sub(r"_[a-uw-z]+\d\w*?(?=_|$)", lambda accelerator: accelerator[0].upper(), match[3])
    return f"Standard_{match[1].upper()}{match[2]}{rest}"


def _zone(value: Any) -> str:
    if not isinstance(value, int | str) or not re.fullmatch(r"[1-9]", str(value).strip()):
        raise ValueError("must be a zone's number, such as 1")
    return str(value).strip()


def _duration(value: Any) -> timedelta:
    if isinstance(value, timedelta):
        return value
    text = str(value).strip().lower() if isinstance(value, str | int) else ""
    if text != "0" and not re.fullmatch(f"(?:{_DURATION_PART}){{1,4}}", text):
        raise ValueError("must be a time with its unit, such as 90s, 5m or 1h30m")
    seconds = sum(float(number) * _UNITS[unit[0]] for number, unit in re.findall(_DURATION_PART, text))
    if seconds > _LONGEST_DURATION.total_seconds():
        raise ValueError(f"must be at most {_LONGEST_DURATION.days}d")
    return timedelta(seconds=round(seconds))


def _duration_or_never(value: Any) -> timedelta:
    try:
        return NEVER if lower_case(value) == "never" else _duration(value)
    except ValueError as error:
        raise ValueError(f"{error}, or `never`") from None


def duration_text(duration: timedelta) -> str:
    left, text = int(duration.total_seconds()), ""
    for unit, seconds in _UNITS.items():
        count, left = divmod(left, seconds)
        text += f"{count}{unit}" if count else ""
    return text or "0s"


Name = Annotated[
    str,
    AfterValidator(_name),
    WithJsonSchema({"type": "string", "pattern": NAME_PATTERN, "maxLength": MAX_NAME_LENGTH}),
]
Count = Annotated[int, Field(ge=0), BeforeValidator(not_a_switch)]
Money = Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False), BeforeValidator(not_a_switch)]
Currency = Annotated[str, matching(r"(?a:[a-z]{3})", "must be three letters, such as EUR", str.upper)]
Zone = Annotated[str, PlainValidator(_zone), WithJsonSchema({"type": ["integer", "string"]})]
Duration = Annotated[
    timedelta,
    PlainValidator(_duration),
    PlainSerializer(duration_text, when_used="json"),
    WithJsonSchema({"type": "string", "examples": ["90s", "5m", "1h30m"]}),
]
DurationOrNever = Annotated[
    timedelta,
    PlainValidator(_duration_or_never),
    PlainSerializer(lambda time: "never" if time == NEVER else duration_text(time), str, when_used="json"),
    WithJsonSchema({"type": "string", "examples": ["90s", "5m", "never"]}),
]
Subscription = Annotated[str, matching(GUID, "must be a subscription's id, which is a GUID", str.lower)]
ResourceGroup = Annotated[str, matching(r"[\w.()-]{0,89}[\w()-]", "must be a resource group's name")]
Location = Annotated[
    str,
    matching(r"[a-z0-9]{1,40}", "must be a region, such as westeurope", lambda t: t.lower().replace(" ", "")),
]
Subnet = Annotated[
    str,
    matching(
        rf"{PROVIDERS}/Microsoft\.Network/virtualNetworks/{SEGMENT}/subnets/{SEGMENT}",
        "must be a subnet's full id: /subscriptions/ID/resourceGroups/GROUP"
        "/providers/Microsoft.Network/virtualNetworks/NETWORK/subnets/SUBNET",
    ),
]
Image = Annotated[
    str,
    matching(
        rf"{PROVIDERS}/Microsoft\.Compute/(images/{SEGMENT}|galleries/{_IN_GALLERY})|{SEGMENT}(:{SEGMENT}){{3}}",
        "must be publisher:offer:sku:version, or an image's full id: /subscriptions/ID/resourceGroups/GROUP"
        "/providers/Microsoft.Compute/galleries/GALLERY/images/IMAGE/versions/VERSION",
    ),
]
SizeName = Annotated[
    str,
    matching(r"Standard_[a-z]+\d[\w-]{0,40}", "must be a VM size, such as Standard_D16ls_v5", _size_spelling),
]
SshPublicKey = Annotated[
    str,
    matching(
        r"ssh-(ed25519|rsa) [A-Za-z0-9+/]{4,4000}={0,3}( [^\r\n]{0,200})?",
        "must be the one line of an Ed25519 or RSA public key, as in ~/.ssh/id_ed25519.pub",
    ),
]


def _attribute(value: Any) -> bool | int | float | str:
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, str) and re.fullmatch(r"[\w.:+/@-]{1,200}", value, re.ASCII):
        return value
    raise ValueError("must be a number, true, false, or one word of letters, digits and . : + / @ _ -")


def _share(value: Any) -> Any:
    is_percentage = isinstance(value, str) and re.fullmatch(r"\d{1,3}(\.\d+)? ?%", value)
    return float(value[:-1]) / 100 if is_percentage else value


Slots = Annotated[Count, Field(ge=1, le=MAX_SLOTS)]
Strategy = Annotated[Literal["price", "capacity", "weighted"], BeforeValidator(lower_case)]
Shares = Annotated[
    list[Annotated[Money, Field(gt=0), BeforeValidator(_share)]],
    Field(min_length=1, max_length=50),
    BeforeValidator(as_list),
]
Attributes = Annotated[
    dict[
        Annotated[str, matching(r"(?a:[a-z_][\w.-]{0,63})", "must be a resource's name, such as ncpus")],
        Annotated[
            bool | int | float | str,
            PlainValidator(_attribute),
            WithJsonSchema({"type": ["boolean", "number", "string"]}),
        ],
    ],
    Field(max_length=50),
]
Queue = Annotated[str, matching(r"(?a:\w[\w.-]{0,99})", "must be a queue's name, such as all.q")]
HostGroup = Annotated[
    str,
    matching(
        r"(?a:@\w[\w.-]{0,99})", "must be a host group's name, such as cloud", lambda name: "@" + name.removeprefix("@")
    ),
]
