"""Installs conda-forge packages into a folder: conda_env.py FOLDER PLATFORM SPEC..."""

import asyncio
import sys

import rattler


async def main(folder, platform, *specs):
    subdir = rattler.Subdir(platform)
    windows = [
        rattler.GenericVirtualPackage(rattler.PackageName("__win"), rattler.Version("10"), rattler.BuildString("0"))
    ]
    system = windows if platform == "win-64" else rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, platforms=[subdir, "noarch"], virtual_packages=system)
    await rattler.install(records, folder, platform=subdir, show_progress=False)


asyncio.run(main(*sys.argv[1:]))
