"""An experiment's folder: the job as it was run, and a journal of finished trials.

Each process appends to a journal file of its own, one line of JSON per trial. So there are no locks, which
network file systems lack, and a kill costs at most the line that was being written.
"""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from mpiamp.errors import InputError, reading, writing
from mpiamp.experiments.job import Job
from mpiamp.io.atomic import replacing
from mpiamp.io.formats.opening import files_behind
from mpiamp.io.output import check_file
from mpiamp.io.stamp import STAMP, check_version

JOB, JOURNAL, TABLE, ARCHIVE = "job.json", "journal", "trials.csv", "trials.h5"

Record = dict[str, Any]
"""What one trial measured, under `case` and `trial`."""


class Store:
    """Nothing here is collective."""

    def __init__(self, folder: str | os.PathLike[str], task: int = 0) -> None:
        self.folder = Path(folder)
        self.records: dict[tuple[str, int], Record] = {}
        """The trials read so far, by the case's key and the trial's number."""
        self._prefix = f"task{task}-"
        self._journal = self.folder / JOURNAL / f"{self._prefix}{os.urandom(6).hex()}.jsonl"
        self._bytes_read: dict[Path, int] = {}

    def job(self) -> Job:
        with reading(str(self.folder / JOB)):
            return msgspec.convert(self._header()["job"], Job)

    def begin(self, job: Job, extend: bool) -> None:
        """Makes the folder, or checks that it holds this very job. `extend` lets the job have grown."""
        if (self.folder / JOB).exists():
            self._header()  # Another program's job.json is never overwritten.
            self.refresh()
            if self.records or (self.folder / TABLE).exists():
                self._require_same(job, extend)
        elif taken := [name for name in (TABLE, ARCHIVE) if (self.folder / name).exists()]:
            raise InputError(
                f"{self.folder} holds a {taken[0]} that is not from this job. Choose another folder"
            )
        matrices = {case.parameters.get("matrix_file") for case in job.cases} - {None}
        inputs = [path for each in matrices for path in files_behind(os.path.join(job.folder, str(each)))]
        for name in (TABLE, ARCHIVE):
            if (self.folder / name).exists():
                check_file(self.folder / name, inputs, "table of trials")
        with writing(self.folder):
            self._journal.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.folder / JOB) as temporary:
            temporary.write_text(json.dumps(STAMP | {"job": asdict(job)}))

    def add(self, record: Record) -> None:
        with writing(self._journal), open(self._journal, "a") as stream:
            stream.write(json.dumps(record) + "\n")

    def refresh(self, own_task: bool = False) -> bool:
        """Reads what has been added since the last call, and tells whether there was anything."""
        before = len(self.records)
        for path in sorted(self._journal.parent.glob(f"{self._prefix * own_task}*.jsonl")):
            with reading(str(path)), open(path, "rb") as stream:
                stream.seek(self._bytes_read.get(path, 0))
                whole_lines = (text := stream.read())[: text.rfind(b"\n") + 1]
            self._bytes_read[path] = self._bytes_read.get(path, 0) + len(whole_lines)
            for line in whole_lines.splitlines():
                try:
                    record = json.loads(line)
                except ValueError:
                    continue  # A node went down in mid-write. That trial will be run again.
                self.records.setdefault((record["case"], record["trial"]), record)
        return len(self.records) > before

    def finished(self, job: Job) -> list[list[Record]]:
        """For each case of the job, the records of its finished trials in order."""
        return [
            [record for trial in range(job.trials) if (record := self.records.get((case.key, trial)))]
            for case in job.cases
        ]

    def _header(self) -> dict[str, Any]:
        path = self.folder / JOB
        if not path.exists():
            raise InputError(f"{self.folder} is no folder that `mpiamp run` wrote: it has no {JOB}")
        with reading(str(path)):
            header: dict[str, Any] = json.loads(path.read_text())
            if not check_version(header, str(path)):
                raise InputError(f"{path} was not written by mpiamp. Choose another folder")
        return header

    def _require_same(self, job: Job, extend: bool) -> None:
        old, creator = self.job(), self._header()["creator"]
        changes = job.changes_since(old)
        if creator != STAMP["creator"]:
            changes.append(f"it was run by {creator}")
        if changes and not (extend and job.extends(old)):
            remedy = ", or add --extend to keep these trials and run the new ones" * job.extends(old)
            raise InputError(
                f"{self.folder} holds results of a different job: {'; '.join(changes[:4])}. "
                f"Choose another folder{remedy}"
            )
