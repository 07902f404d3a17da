"""examples/cluster/slurm.sbatch, on Debian's Slurm with three nodes."""

import contextlib
import os
import re
import subprocess
import time

import pytest

from tests.runtime.real_runs import wait_for
from tests.support import ROOT, listing, random_documents, write_jsonl
from tests.with_ray.hosts import Hosts

pytestmark = pytest.mark.engines

PATIENCE = 600  # seconds, on a busy machine
CONFIGURATION = """
ClusterName=test
SlurmctldHost=host1
SlurmUser=root
AuthInfo=cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
MpiDefault=none
KillWait=10
MessageTimeout=60
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=host[1-3] CPUs=1 RealMemory=4000
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


@pytest.fixture
def slurm(tmp_path):
    with contextlib.closing(Hosts(tmp_path)) as hosts:
        (tmp_path / "slurm.conf").write_text(CONFIGURATION.format(folder=tmp_path))
        # The script makes a token of its own.
        del hosts.environment["RAY_AUTH_TOKEN"]
        hosts.environment["SLURM_CONF"] = str(tmp_path / "slurm.conf")
        hosts.environment["RAY_OVERRIDE_RESOURCES"] = '{"CPU": 1}'
        os.makedirs("/run/munge", exist_ok=True)
        (tmp_path / "key").write_bytes(os.urandom(128))
        hosts.start("host1", "munged", "--foreground", "--force", f"--key-file={tmp_path}/key", "--seed-file=/run/seed")
        wait_for(lambda: os.path.exists("/run/munge/munge.socket.2"))
        hosts.start("host1", "slurmctld", "-D")
        for host in ("host1", "host2", "host3"):
            hosts.start(host, "slurmd", "-D")
        yield hosts


def test_the_job_goes_on_after_a_time_limit_and_after_a_pre_emption(slurm, make, tmp_path):
    def call(*command):
        return subprocess.check_output(list(map(str, command)), env=slurm.environment, cwd=tmp_path, text=True).strip()

    def wait_until(condition):
        wait_for(lambda: condition() or time.sleep(1) or not call("squeue", "--noheader"), PATIENCE)
        assert condition(), log()

    def log():
        return (tmp_path / "job.log").read_text()

    for number in range(3):
        write_jsonl(tmp_path / f"in/{number}.jsonl", random_documents(40, number))
    local = make(tmp_path / "in", encoder_path="sample", shuffle=True, num_shards=3)
    flags = ["--input_dir", tmp_path / "in", "--output_dir", "out", "--encoder_path", "sample", "--chunk_size", 16]
    flags += ["--shuffle", "--num_shards", 3, "--log_level", "debug"]
    (tmp_path / "job.log").touch()

    slurm.hang(r"/select/(\w+)\.checkpoint|/(write)/")
    script = ROOT / "examples/cluster/slurm.sbatch"
    job = call("sbatch", "--parsable", "--nodes=3", "--time=60", "--output=job.log", script, *flags)
    wait_until(lambda: set(slurm.hung().values()) == {"host1", "host2", "host3"})
    # Slurm's own warning of the time limit then comes at its next check.
    minutes = int(call("squeue", "--noheader", "--job", job, "--format=%M").split(":")[0])
    call("scontrol", "update", f"JobId={job}", f"TimeLimit={minutes + 2}")
    wait_until(lambda: call("squeue", "--noheader", "--job", job, "--format=%T") == "PENDING")
    call("scontrol", "update", f"JobId={job}", "TimeLimit=60", "StartTime=now")
    wait_until(lambda: "write" in slurm.hung())
    call("sbatch", "--partition=urgent", "--nodes=3", "--output=/dev/null", "--wrap=true")
    wait_until(lambda: not call("squeue", "--noheader"))

    assert re.search(r"(?s)JobState=COMPLETED.*Restarts=2", call("scontrol", "show", "job", job)), log()
    assert "DUE TO PREEMPTION" in log()
    assert listing(tmp_path / "out") == listing(local.folder)
    assert len(re.findall(r"tokenize: task \w+ starts", log())) == 3
