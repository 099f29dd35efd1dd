"""What `doctor`'s checks report."""

from typing import Literal, NamedTuple

# A note is a fact, such as having no camera. A warning costs speed or a feature. A fault stops something.
Status = Literal["ok", "note", "warning", "fault"]


class Finding(NamedTuple):
    check: str
    status: Status
    detail: str
    remedy: str = ""
