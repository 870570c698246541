"""The errors that the client raises."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

Written = Literal["no", "maybe"]


class WadiError(Exception):
    """A failed call. Act on `code` and `retriable`; `detail` is for people.

    `written` is None unless the call was a write. "no" means that nothing was stored, and "maybe" that it may be.
    `facts` has the server's other fields, such as `topic`, `record` and `actual_offset`.
    """

    def __init__(
        self,
        code: str,
        detail: str,
        retriable: bool = False,
        written: Written | None = None,
        facts: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail
        self.retriable = retriable
        self.written = written
        self.facts = dict(facts or {})

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}" + (" (it may have been written)" if self.written == "maybe" else "")


class Reject(Exception):
    """Raised by a queue's handler to dead-letter its record now. The message becomes the letter's reason."""


def from_problem(problem: Mapping[str, Any]) -> WadiError:
    own = ("code", "detail", "retriable", "written", "type", "title")
    facts = {name: value for name, value in problem.items() if name not in own}
    return WadiError(problem["code"], problem["detail"], problem["retriable"], problem.get("written"), facts)


def refused(detail: str, code: str = "invalid") -> WadiError:
    """A write that the client turns down before sending it."""
    return WadiError(code, detail, written="no")
