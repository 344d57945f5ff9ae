"""The one place that touches the network, for a download that the user asked for by name."""

import http.client
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path

from tumetry.core.errors import InputError


def download(url: str, path: Path, on_bytes: Callable[[int, int | None], None]) -> None:
    """What arrives is kept in a `.part` file, so that a second try goes on where the first stopped."""
    part = path.with_name(f"{path.name}.part")
    part.parent.mkdir(parents=True, exist_ok=True)
    done = part.stat().st_size if part.exists() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={done}-"} if done else {})
    try:
        with (
            urllib.request.urlopen(request, timeout=60) as reply,
            part.open("ab" if reply.status == 206 else "wb") as file,
        ):
            done = file.tell()
            total = None if reply.length is None else done + reply.length
            while chunk := reply.read(2**20):
                done += file.write(chunk)
                on_bytes(done, total)
        if total is not None and done < total:
            raise ConnectionError("the connection closed early")
    except (OSError, http.client.HTTPException) as error:
        if getattr(error, "code", None) != 416:  # which means that nothing was left to fetch
            raise InputError(
                f"the download failed ({getattr(error, 'reason', error)}).",
                "Run the command again to resume. Or fetch the file elsewhere, and give its path.",
                url,
            ) from error
    part.replace(path)
