"""`tensorsan doctor`: what this environment has, and what tensorsan can do in it."""

from __future__ import annotations

import argparse
import concurrent.futures
import contextlib
import ctypes
import importlib
import importlib.util
import json
import os
import platform
import signal
import subprocess
import sys
import sysconfig
import tempfile
import warnings
from collections.abc import Callable
from typing import Any

from tensorsan import cache, native

Rows = list[tuple[str, str]]

_SECONDS_TO_IMPORT = 120
_PROBE = "import sys; from tensorsan import doctor; doctor._probe(*sys.argv[1:])"
_SAMPLES = {
    "c": ("#include <Python.h>\n", [f"-I{sysconfig.get_paths()['include']}"]),
    "c++": ("#include <concepts>\nstatic_assert(std::integral<int>);\n", ["-std=c++20"]),
}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="tensorsan doctor",
        description="Show this environment's frameworks, devices, compilers and cache.",
    )
    parser.add_argument(
        "--build", action="store_true", help="build the simulated GPU now; exit 1 if that fails"
    )
    options = parser.parse_args(argv)
    failure = _build_simulator() if options.build else None

    # Each framework is imported in a process of its own, since an import can crash or hang.
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        found = dict(zip(_FRAMEWORKS, pool.map(_examine, _FRAMEWORKS), strict=True))
    python = [("Python", f"{platform.python_version()} at {sys.executable}"), ("system", platform.platform())]
    frameworks = [(_FRAMEWORKS[module][0], facts["summary"]) for module, facts in found.items()]
    _show("Environment", python)
    _show("Frameworks", frameworks)
    _show("Devices", [tuple(row) for facts in found.values() for row in facts.get("devices", ())])
    _show("tensorsan", _abilities(found["torch"], failure))
    return 1 if failure else 0


def _show(title: str, rows: Rows) -> None:
    if rows:
        print(title)
    for name, text in rows:
        line = "".join(character if character.isprintable() else " " for character in f"  {name:<14}{text}")
        print(line.encode(sys.stdout.encoding or "utf-8", "replace").decode(sys.stdout.encoding or "utf-8"))


def _build_simulator() -> str | None:
    print("Building the simulated GPU, unless it is built already ...", flush=True)
    facts = _examine("torch", "build", seconds=None)
    return (
        None if facts.get("simulator") == "built" else facts.get("simulator", f"PyTorch: {facts['summary']}")
    )


def _examine(module: str, action: str = "look", seconds: int | None = _SECONDS_TO_IMPORT) -> dict[str, Any]:
    if importlib.util.find_spec(module) is None:
        return {"summary": "not installed"}
    with tempfile.TemporaryDirectory() as folder:
        answer = os.path.join(folder, "answer.json")
        try:
            done = subprocess.run(
                [sys.executable, "-c", _PROBE, module, action, answer],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            return {"summary": f"installed, but gave no answer in {seconds} seconds"}
        with contextlib.suppress(OSError, ValueError), open(answer, encoding="utf-8") as file:
            return dict(json.load(file))
    if done.returncode < 0:
        return {"summary": f"installed, but crashes on import ({signal.strsignal(-done.returncode)})"}
    reason = (done.stderr.strip().splitlines() or [f"exit code {done.returncode}"])[-1]
    return {"summary": f"installed, but fails on import: {reason}"}


def _abilities(torch: dict[str, Any], build_failure: str | None) -> Rows:
    c_compiler, c_problem = _try_compiler("c")
    cpp_compiler, cpp_problem = _try_compiler("c++")
    cache_state, cache_problem = _cache_state()
    if c_problem and "Python.h" in c_problem:
        c_problem = "Python.h is missing; install Python's headers (Debian, Ubuntu: apt install python3-dev)"
    state = build_failure or torch.get("simulator", "it needs a PyTorch that can be imported")
    if state == "built" and not cache_problem:
        simulation = "ready"
    elif state not in ("built", "not built"):
        simulation = f"unavailable: {state}"
    elif problem := cpp_problem or cache_problem:
        simulation = f"unavailable: {problem}"
    else:
        simulation = "can be built, on first use or with `tensorsan doctor --build`"
    problem = c_problem or cache_problem
    return [
        ("C compiler", c_compiler),
        ("C++ compiler", cpp_compiler),
        ("cache", cache_state),
        ("simulation", simulation),
        ("repair", f"PyTorch's repair in flight cannot be built: {problem}" if problem else "can be built"),
    ]


def _try_compiler(language: str) -> tuple[str, str | None]:
    """The compiler's name, and what keeps it from building tensorsan's code."""
    compiler = native.find_compiler(language)
    if compiler is None:
        return "none", native.missing_compiler(language)
    source, flags = _SAMPLES[language]
    try:
        version, trial = (
            subprocess.run(
                [*compiler, *words], input=source, capture_output=True, errors="replace", timeout=60
            )
            for words in (["--version"], [*flags, "-fsyntax-only", "-x", language, "-"])
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return compiler[0], f"{compiler[0]} does not run: {error}"
    name = version.stdout.partition("\n")[0] or compiler[0]
    if trial.returncode == 0:
        return name, None
    needs = "; a C++20 compiler is needed (GCC 10, Clang 12 or newer)" if language == "c++" else ""
    return name, f"{compiler[0]} failed: {native.first_error(trial)}{needs}"


def _cache_state() -> tuple[str, str | None]:
    root = cache.cache_root()
    try:
        tempfile.TemporaryFile(dir=cache.private_folder("native")).close()
    except OSError as error:
        return f"{root} cannot be used: {error}", f"set {cache.CACHE_VARIABLE} to a folder of your own"
    size = 0
    for folder, _, names in os.walk(root):
        for name in names:
            with contextlib.suppress(OSError):
                size += os.path.getsize(os.path.join(folder, name))
    return f"{root} ({size / 1e6:.1f} MB; safe to delete)", None


# What follows runs in the child process.


def _probe(module: str, action: str, answer: str) -> None:
    framework = importlib.import_module(module)
    name, describe_devices = _FRAMEWORKS[module]
    facts: dict[str, Any] = {"summary": str(getattr(framework, "__version__", "of unknown version"))}
    if module == "torch":
        facts["simulator"] = _simulator_state(framework, action == "build")
    if describe_devices:
        try:
            facts["devices"] = [(name, describe_devices(framework))]
        except Exception as error:
            facts["devices"] = [(name, f"cannot list its devices: {error}")]
    with open(answer, "w", encoding="utf-8") as file:
        json.dump(facts, file)


def _simulator_state(torch: Any, build_now: bool) -> str:
    from tensorsan.simulator import SimulatorUnavailable, build

    try:
        build.built_library(torch) if build_now else build.check_supported(torch)
    except SimulatorUnavailable as error:
        return str(error)
    return "built" if build.native_library(torch).is_built() else "not built"


def _without_gpu(*own_reasons: str) -> str:
    reasons = list(own_reasons)
    if sys.platform != "darwin":
        try:
            ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        except OSError:
            reasons.append("no NVIDIA driver is installed, or this container was started without it")
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            reasons.append(f"CUDA_VISIBLE_DEVICES is set to {visible!r}")
    return f"CPU only: {'; '.join(filter(None, reasons)) or 'it finds no GPU that it can use'}"


def _torch_devices(torch: Any) -> str:
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            names = map(torch.cuda.get_device_name, range(torch.cuda.device_count()))
            return ", ".join(f"cuda:{index} ({name})" for index, name in enumerate(names))
    if torch.backends.mps.is_available():
        return "mps"
    if sys.platform == "darwin":
        built = torch.backends.mps.is_built()
        return _without_gpu("this Mac or its macOS has no MPS" if built else "this build has no MPS support")
    return _without_gpu(
        "" if torch.backends.cuda.is_built() else "this build has no CUDA support",
        *(str(complaint.message).partition(" (Triggered")[0] for complaint in complaints),
    )


def _tensorflow_devices(tensorflow: Any) -> str:
    if gpus := tensorflow.config.list_physical_devices("GPU"):
        return ", ".join(gpu.name for gpu in gpus)
    return _without_gpu(
        "" if tensorflow.test.is_built_with_gpu_support() else "this build has no GPU support"
    )


def _jax_devices(jax: Any) -> str:
    if jax.default_backend() != "cpu":
        return ", ".join(f"{device} ({device.device_kind})" for device in jax.devices())
    return _without_gpu("" if importlib.util.find_spec("jax_plugins") else "no GPU plugin is installed")


def _chainer_devices(chainer: Any) -> str:
    return (
        "CUDA, through CuPy" if chainer.backends.cuda.available else _without_gpu("CuPy cannot be imported")
    )


_FRAMEWORKS: dict[str, tuple[str, Callable[[Any], str] | None]] = {
    "numpy": ("NumPy", None),
    "torch": ("PyTorch", _torch_devices),
    "tensorflow": ("TensorFlow", _tensorflow_devices),
    "keras": ("Keras", None),
    "jax": ("JAX", _jax_devices),
    "chainer": ("Chainer", _chainer_devices),
}
