"""Where the native libraries are, in a wheel or a working tree."""

from pathlib import Path

from camshaft._core import Error


def plug_in(name: str, remedy: str) -> Path:
    package = Path(__file__).resolve().parent
    for path in (package / "lib" / name, package / name):
        if path.is_file():
            return path
    raise Error(f"this copy of Camshaft was built without {name}; {remedy}")


def core_libraries() -> list[Path]:
    """libcamshaft.so as this process has loaded it, then the libraries that a wheel has brought for it."""
    lines = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    mapped = {Path(line.split(maxsplit=5)[-1]) for line in lines}
    core = [path for path in mapped if path.name == "libcamshaft.so"]
    if not core:
        raise Error("libcamshaft.so has been replaced since this process loaded it; start the process again")
    return core + sorted(path for path in mapped if path.parent.name == "camshaft.libs")
