"""The answer to `dist status`, as lines for a terminal."""

from typing import Any

_STATUS_ROW = (
    "{name:{width}}  {state:8}  {steps:8,}  {images_per_second:8,.1f}  {staleness:9}  "
    "{mean_staleness:5.1f}  {seconds_silent:.0f} s ago"
)


def status_lines(found: dict[str, Any]) -> list[str]:
    summary = f"iteration {found['iteration']:,} of {found['max_iter']:,}, rule {found['rule']}"
    if not found["clients"]:
        return [summary, "no client has joined"]
    width = max(len("client"), *(len(member["name"]) for member in found["clients"]))
    heading = f"{'client':{width}}  state        steps  images/s  staleness   mean  last heard"
    rows = (_STATUS_ROW.format(**member, width=width) for member in found["clients"])
    return [summary, heading, *rows]
