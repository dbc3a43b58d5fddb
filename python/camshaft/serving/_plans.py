"""Checking a plan before it goes to a server, so that a bad one is an error at once and not in some other process."""

import re

import camshaft
from camshaft import Engine, Error, _checks
from camshaft.serving import _protocol


def open_plan(name: str, plan: _checks.Path) -> Engine:
    """It is loaded only to be looked at."""
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise Error(f'the model name "{name}" must be ASCII letters, digits, "_", "." and "-"; give NAME=PLAN')
    engine = camshaft.load(plan, device="reference", tune=False, log=lambda *_: None)
    if engine.state_tensors:
        raise Error(f'the plan for "{name}" has state, which a server does not keep; build it without')
    _protocol.describe((*engine.inputs, *engine.outputs))
    return engine
