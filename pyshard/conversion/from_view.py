"""Converts a lazy view into an array of its own."""

from __future__ import annotations

from pyshard import endpoints
from pyshard.arrays import Array
from pyshard.conversion import from_zarr, plan, storage_choice
from pyshard.conversion.storage_choice import LayoutOptions
from pyshard.endpoints import Endpoint
from pyshard.engine.factory import open_engine
from pyshard.errors import printable
from pyshard.format import shapes
from pyshard.jobs.job import Copy, Job, JobOptions
from pyshard.nodes import drafts
from pyshard.nodes.transaction import Destination


def convert(
    old: Endpoint, new: Endpoint, layout: LayoutOptions, options: JobOptions
) -> Array | str:
    """Returns the new array, or for a dry run the plan."""
    endpoints.check_apart(old.store, new.store)
    runner = options.runner(old.store, new.store, new.settings.threads or old.settings.threads)
    source, model, identity = old.source()
    names = list(model.metadata.dimension_names or ())
    for option, lengths in layout.given(dict).items():
        shapes.check_known(lengths, option, names)
    document = storage_choice.choose(model, layout.by_axis(model, names)).document
    draft = drafts.array(new.store, document | ({"dimension_names": names} if names else {}))
    target = open_engine(draft.node, new.settings)
    copy = Copy(source.for_target(target.metadata), source.snapshot())
    name = endpoints.job_id(old.store, [identity, draft.node.raw])
    job = Job("convert", runner, {"": draft}, {"": copy}, name, verifies=options.verify)

    def describe() -> str:
        line = plan.describe_array(plan.ArrayPlan(copy, target, "a view"), runner)
        return f"{printable(f'{old.store} -> {new.store}')}\n  /: {line}"

    change = job.change(options.overwrite, options.resume, needs_empty_folder=True)
    place = Destination(new.store, new.settings)
    return from_zarr.carry_out(job, change, old, new, place, options, describe) or Array(target)
