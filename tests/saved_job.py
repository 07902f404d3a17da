"""A job that a test runs stage by stage, as a remote runner's workers would."""

import os

from pipeline.common.errors import Problems
from pipeline.common.sizes import Sizes
from pipeline.planning.plan import make_plan
from pipeline.planning.prepare import save_job
from pipeline.runtime.beam.graph import WorkerExecutor
from pipeline.runtime.checkpoints import load_state
from pipeline.runtime.job import JobHandle


class SavedJob:
    """A job that has been submitted, and whose launcher has gone with its lock."""

    def __init__(self, config, sizes=None):
        plan = make_plan(config, sizes or Sizes(), Problems())
        save_job(plan)
        job = plan.job
        self.handle = JobHandle(job.work, config.name, job.fingerprint, job.run_key, os.urandom(8).hex(), ())
        self.executor = WorkerExecutor(self.handle)
        self.stages = plan.stages
        self.checkpoint = ""

    def run_until(self, name, run_bundle=None):
        """Runs the stages before the one of this name, or all that remain."""
        run_bundle = run_bundle or self.executor.run
        while self.stages and self.stages[0].name != name:
            stage = self.stages.pop(0)
            bundles = self.executor.plan(stage, self.checkpoint)
            results = [result for bundle in bundles for result in run_bundle(stage, bundle)]
            self.checkpoint = self.executor.finish(stage, self.checkpoint, results)

    def attempt_commit(self):
        self.executor.finish(self.stages[-1], self.checkpoint, [])

    def state(self):
        return load_state(self.handle.work, self.checkpoint)
