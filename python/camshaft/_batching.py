"""Whether requests to an engine can be joined."""

from camshaft._engine import Engine


def why_not_batchable(engine: Engine) -> str:
    """Empty where the graph proves that each row's answer depends on that row alone; else what stands in the way.

    Requests that are not empty, and whose other sizes agree, can then be joined along the first axis of every input,
    and the outputs split along theirs. One request's bad index or overflow still fails the joined run.
    """
    return engine._native.why_not_batchable()
