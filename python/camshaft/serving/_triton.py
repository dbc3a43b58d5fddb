"""Model repositories for Triton Inference Server."""

from collections.abc import Mapping
from pathlib import Path

from camshaft import Error, _checks, _libraries, _output, why_not_batchable
from camshaft.serving._plans import open_plan

_KINDS = {"auto": "KIND_AUTO", "cpu": "KIND_CPU", "cuda": "KIND_GPU"}
_MOST = 2**31 - 1


def _config(device: str, instances: int | None, threads: int | None, max_batch: int | None) -> str:
    """The back end reads all else from the plan."""
    lines = ['backend: "camshaft"']
    if max_batch is not None:
        lines.append(f"max_batch_size: {max_batch}")
    if device != "auto" or instances is not None:
        count = "" if instances is None else f" count: {instances}"
        lines.append(f"instance_group [{{ kind: {_KINDS[device]}{count} }}]")
    if threads is not None:
        lines.append(f'parameters {{ key: "threads" value: {{ string_value: "{threads}" }} }}')
    return "".join(f"{line}\n" for line in lines)


def write_triton_repository(
    plans: Mapping[str, _checks.Path],
    folder: _checks.Path,
    *,
    device: str = "auto",
    instances: int | None = None,
    threads: int | None = None,
    max_batch: int | None = None,
) -> list[str]:
    """Writes plan files by model name, and the back end. It gives a command that serves them on loopback.

    A model's configuration that is already there is kept, unless one of the settings is given.
    """
    if not plans:
        raise Error("there is no plan to serve")
    if device not in _KINDS:
        _checks.refuse("device", "auto, cpu or cuda", device)
    numbers = {"instances": instances, "threads": threads, "max_batch": max_batch}
    for what, number in numbers.items():
        if number is not None:
            _checks.integer(what, number, 1, _MOST)
    has_settings = device != "auto" or any(numbers.values())

    models, backends = Path(folder).absolute() / "models", Path(folder).absolute() / "backends"
    libraries = [_libraries.plug_in("libtriton_camshaft.so", "run: make build"), *_libraries.core_libraries()]
    files = {backends / "camshaft" / library.name: library.read_bytes() for library in libraries}
    for name, plan in plans.items():
        is_batchable = not why_not_batchable(open_plan(name, plan))
        files[models / name / "1/model.plan"] = Path(plan).read_bytes()
        config = models / name / "config.pbtxt"
        if has_settings or not config.exists():
            files[config] = _config(device, instances, threads, max_batch if is_batchable else None).encode()
    for path in files:
        path.parent.mkdir(parents=True, exist_ok=True)
    _output.replace_files(files)
    loopback = [f"--{service}-address=127.0.0.1" for service in ("http", "grpc", "metrics")]
    return ["tritonserver", f"--model-repository={models}", f"--backend-directory={backends}", *loopback]
