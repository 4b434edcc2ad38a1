"""Holds a fake against its maker's SDK: check.py modal | check.py daytona URL"""

from __future__ import annotations

import importlib.util
import inspect
import os
import sys
from pathlib import Path
from types import ModuleType


def load_fake_modal() -> ModuleType:
    spec = importlib.util.spec_from_file_location("fake", Path(__file__).parent / "modal_sdk/modal/__init__.py")
    assert spec and spec.loader
    sys.modules["fake"] = fake = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(fake)
    return fake


def check_modal() -> None:
    """Whatever call the fake takes, the SDK takes too, and with the same defaults."""
    import modal
    import modal.container_process
    import modal.io_streams

    fake, compared = load_fake_modal(), 0
    for real in (modal.App, modal.Image, modal.OutboundRoute, modal.Sandbox, modal.io_streams.StreamWriter):
        copy = getattr(fake, real.__name__)
        for name in (name for name in vars(copy) if not name.startswith("_")):
            ours, theirs = (
                [it for it in inspect.signature(getattr(side, name)).parameters.values() if it.name not in ("self", "cls")]
                for side in (copy, real)
            )
            by_name = {it.name: it for it in theirs}
            for place, parameter in enumerate(ours):
                twin = by_name[parameter.name]
                assert (twin.kind, twin.default) == (parameter.kind, parameter.default), (name, parameter, twin)
                assert parameter.kind == parameter.KEYWORD_ONLY or theirs[place] is twin, (name, parameter)
            required = {it.name for it in theirs if it.default is it.empty and it.kind != it.VAR_KEYWORD}
            assert required <= {it.name for it in ours}, (name, required)
            compared += 1
    assert compared == 18, compared
    assert all(hasattr(modal.container_process.ContainerProcess, it) for it in ("stdin", "stdout", "stderr"))
    assert hasattr(modal.io_streams.StreamReader, "__iter__") and hasattr(modal.Sandbox, "object_id")

    errors = dict(inspect.getmembers(fake.exception, inspect.isclass))
    for name, error in errors.items():
        for other_name, other in errors.items():
            real_error, real_other = getattr(modal.exception, name), getattr(modal.exception, other_name)
            assert issubclass(error, other) == issubclass(real_error, real_other), (name, other_name)


def check_daytona(url: str) -> None:
    """The SDK does through the fake all that Kiroku does."""
    os.environ["DAYTONA_V2_API_URL"] = url
    from daytona import Daytona

    with Daytona().v2 as daytona:
        sandbox = daytona.create(persistent=True, labels={"a": "b"}).wait()
        process = sandbox.process.start(argv=["sh", "-c", "cat; echo late >&2; exit 3"], stdin="open")
        process.write_stdin(b"early\n")
        process.close_stdin()
        assert process.wait().exit_code == 3
        assert {frame.channel: frame.data for frame in process.logs().items} == {"stdout": "early\n", "stderr": "late\n"}
        sandbox.update_lifecycle_policy(timeout_seconds=600)
        sandbox.pause()
        sandbox.resume()
        sandbox.stop()
        sandbox.start()
        assert sandbox.create_access_token().access_token
        sandbox.delete()


if sys.argv[1] == "modal":
    check_modal()
else:
    check_daytona(sys.argv[2])
