"""All that the graph holds about a job. The rest is in the work folder, so the graph's size is constant."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Ticket:
    job_path: str
    run_id: str  # new for each launch, so that a process that lives on does not take an earlier job for this one
    fingerprint: str
    work: str
    output: str
    manifest: str
    steps: list[str]
    finished_steps: int
    workers: int | None  # None where the runner shares out the work
    cores: int
    storage_flags: tuple[str, ...] = field(repr=False)  # they may hold credentials
