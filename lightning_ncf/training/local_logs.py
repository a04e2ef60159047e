"""The CSV and TensorBoard files. They are made from the whole history, so they are complete
however the last job ended, and whichever jobs run side by side."""

import struct
from typing import Any

import pandas as pd

from lightning_ncf.tables import write_csv
from lightning_ncf.training.history import Entry, History, Repeats


class CsvLog:
    """logs/metrics.csv: a line per step, and a column per name.

    Lightning's CSVLogger deletes the file of an earlier job, and rewrites its own in place.
    """

    def __init__(self, history: History) -> None:
        self._path = history.path.with_name("metrics.csv")
        self._lines: dict[int, dict[str, float]] = {}

    def extend(self, entries: list[Entry]) -> None:
        for entry in entries:
            if "scalars" in entry:
                self._lines.setdefault(entry["step"] or 0, {}).update(entry["scalars"])
        if self._lines:
            lines = [{"step": step} | line for step, line in sorted(self._lines.items())]
            write_csv(pd.DataFrame(lines), self._path)


class TensorBoardLog:
    """logs/tensorboard: one event file of scalars and images.

    A history always gives the same bytes, so each job appends just those that the file lacks.
    A SummaryWriter would start a file per job, and draw a resumed job's steps twice.
    """

    def __init__(self, history: History) -> None:
        self._history, self._repeats = history, Repeats()
        self._path = history.path.with_name("tensorboard") / "events.out.tfevents.ncf"
        self._content = bytearray(_record(file_version="brain.Event:2"))

    def extend(self, entries: list[Entry]) -> None:
        for entry in entries:
            fresh = self._repeats.removed(entry)
            values = [{"tag": n, "simple_value": value} for n, value in fresh["scalars"].items()]
            values += [
                {"tag": name, "image": {"encoded_image_string": path.read_bytes()}}
                for name, file in fresh["images"].items()
                if (path := self._history.media_file(file)).is_file()
            ]
            if values:
                summary = {"value": values}
                self._content += _record(
                    wall_time=entry["time"], step=entry["step"], summary=summary
                )
        self._path.parent.mkdir(exist_ok=True)
        with self._path.open("ab+") as file:
            file.seek(0)
            written = file.read()
            kept = len(written) if self._content.startswith(written) else 0
            file.truncate(kept)
            file.write(self._content[kept:])


def _record(**fields: Any) -> bytes:
    """An event in TFRecord framing."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    event = Event(**fields).SerializeToString()
    parts = (struct.pack("<Q", len(event)), event)
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
