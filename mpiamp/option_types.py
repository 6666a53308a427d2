"""The types and ranges of options. This loads only when an option has to be checked."""

import sys
from typing import Annotated, Any, get_args, get_origin

import msgspec
from msgspec import Meta

from mpiamp.errors import InputError

FINITE = sys.float_info.max

Flag = Annotated[bool, Meta(description="True or False")]
Count = Annotated[int, Meta(ge=1, description="a whole number of at least 1")]
Whole = Annotated[int, Meta(ge=0, description="a whole number of at least 0")]
Bits = Annotated[int, Meta(ge=2, le=16, description="a whole number from 2 to 16")]
Positive = Annotated[float, Meta(gt=0, le=FINITE, description="a positive number")]
NotNegative = Annotated[float, Meta(ge=0, le=FINITE, description="a number of at least 0")]
Fraction = Annotated[float, Meta(gt=0, le=1, description="above 0 and at most 1")]
FileName = Annotated[str, Meta(min_length=1, description="the name of a file")]
Counts = Annotated[list[Count], Meta(min_length=1, description="one or more whole numbers of at least 1")]
Shape = Annotated[list[Count], Meta(min_length=1, description="the sides of a picture, such as (128, 128)")]
Penalties = Annotated[
    NotNegative | Annotated[list[NotNegative], Meta(min_length=1)],
    Meta(description="a number of at least 0, or a sequence of them"),
]
Weights = Annotated[
    list[Positive], Meta(description="positive numbers: a block that is never drawn is never fitted")
]
Delays = Annotated[dict[Whole, NotNegative], Meta(description="RANK:MS, such as 1:100, with neither below 0")]


def require(name: str, value: Any, hint: Any) -> None:
    """Refuses a value that is not of the first annotated type in `hint`, if there is one."""
    if kind := next((each for each in (hint, *get_args(hint)) if get_origin(each) is Annotated), None):
        try:
            msgspec.convert(value, kind)
        except msgspec.ValidationError:
            raise InputError(f"{name} must be {get_args(kind)[1].description}, not {value!r}") from None
