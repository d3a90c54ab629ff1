"""Durations, sizes and counts, as people write them."""

import math
import re
from collections.abc import Callable
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

NUMBER = r"\d{1,18}(?:\.\d{1,18})?"
SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
BYTES = {"Ti": 2**40, "Gi": 2**30, "Mi": 2**20, "Ki": 2**10, "T": 10**12, "G": 10**9, "M": 10**6, "k": 1000, "K": 1000}


def parse_duration(text: str) -> float:
    part = rf"({NUMBER}) ?(ms|[dhms]) ?"
    if re.fullmatch(NUMBER, text):
        return float(text)
    if not re.fullmatch(f"(?:{part}){{1,5}}", text):
        raise ValueError(f"{text[:80]!r} is not a duration; write it like 90s, 10m or 1h30m")
    return sum(float(amount) * SECONDS[unit] for amount, unit in re.findall(part, text))


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds, 3), 60)
    parts = zip((*divmod(int(minutes), 60), round(rest, 3)), "hms", strict=True)
    return "".join(f"{amount:g}{unit}" for amount, unit in parts if amount) or "0s"


def parse_size(text: str) -> int:
    # "512m" stays out: it means megabytes to Docker and thousandths of a byte to Kubernetes.
    if not (match := re.fullmatch(rf"({NUMBER}) ?({'|'.join(BYTES)})?B?", text)):
        raise ValueError(f"{text[:80]!r} is not a size; write it like 512Mi or 2Gi")
    return round(float(match[1]) * BYTES.get(match[2], 1))


def format_size(size: int) -> str:
    return next((f"{size // scale}{unit}" for unit, scale in BYTES.items() if size and size % scale == 0), str(size))


def parse_count(text: str) -> int:
    digits = re.sub(r"(?<=\d)[_,](?=\d{3}(?!\d))", "", text)
    match = re.fullmatch(rf"({NUMBER}(?:e\d{{1,2}})?)([kKM]?)", digits)
    # Elsewhere in the world 200.000 is two hundred thousand, so a point needs a suffix or an exponent.
    if match and not re.fullmatch(r"\d+\.\d+", digits):
        count = float(match[1]) * BYTES.get(match[2], 1)
        if math.isclose(count, round(count)):
            return round(count)
    raise ValueError(f"{text[:80]!r} is not a whole number; write it like 50, 200k or 1.5M")


def parse_cores(text: str) -> float:
    if not (match := re.fullmatch(f"({NUMBER})(m?)", text)):
        raise ValueError(f"{text[:80]!r} is not an amount of CPU; write it like 2 or 500m")
    return float(match[1]) / (1000 if match[2] else 1)


def written(parse: Callable[[str], float]) -> BeforeValidator:
    return BeforeValidator(lambda value: parse(value.strip()) if isinstance(value, str) else value)


def text_or_number(pattern: str) -> WithJsonSchema:
    return WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": f"^({pattern})$"})


Duration = Annotated[
    float,
    Field(gt=0, le=366 * 86400),
    written(parse_duration),
    PlainSerializer(format_duration),
    text_or_number(r"[0-9.]+|([0-9.]+ ?(ms|[dhms]) ?)+"),
]
Size = Annotated[
    int,
    Field(gt=0, lt=2**60),
    written(parse_size),
    PlainSerializer(format_size),
    text_or_number("[0-9.]+ ?([KMGT]i?|k)?B?"),
]
Count = Annotated[int, Field(gt=0, lt=2**60), written(parse_count), text_or_number("[0-9][0-9._,e]*[kKM]?")]
Cores = Annotated[
    float,
    Field(ge=0.01, le=1024),
    written(parse_cores),
    PlainSerializer(lambda cores: f"{round(cores * 1000)}m"),
    WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True}),  # 0.5 is neither an integer nor text
]
