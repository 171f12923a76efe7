"""Python runs this file only when none of the extensions beside it was built for this Python and this platform.

It reads the manifest itself, because a compiled package cannot import tokc. It must run on older Pythons too.
"""

import json
import os
import platform
import sys
import sysconfig


def _describe_mismatch() -> str:
    with open(os.path.join(os.path.dirname(__file__), "manifest.json"), "rb") as file:
        builds = json.load(file)["builds"]
    compiled_for = " and ".join(f"{build['python']} on {build['target']}" for build in builds.values())
    python = "Python" if platform.python_implementation() == "CPython" else platform.python_implementation()
    abiflags = getattr(sys, "abiflags", "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else "")
    version = f"{sys.version_info[0]}.{sys.version_info[1]}{abiflags}"
    system = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
    machine = sysconfig.get_platform().rpartition("-")[2] if system == "windows" else platform.machine()
    if system == "linux":
        system += "-musl" if "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or "") else "-gnu"
    current_platform = (
        f"{python} {version} on {machine.replace('arm64', 'aarch64').replace('amd64', 'x86_64')}-{system}"
    )
    if current_platform in compiled_for.split(" and "):
        return f"{__name__} is missing its extension for {current_platform}. Compile or install it again."
    return (
        f"{__name__} was compiled for {compiled_for}, but this is {current_platform}. "
        "Compile it again here, or elsewhere with `tokc compile --python EXE --target TRIPLE`."
    )


raise ImportError(_describe_mismatch(), name=__name__, path=__file__)
