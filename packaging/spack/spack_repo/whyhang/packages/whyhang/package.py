from pathlib import Path

from spack.package import Executable, depends_on, license, requires, run_after, version
from spack_repo.builtin.build_systems.cargo import CargoPackage

CHECKOUT = Path(__file__).resolve().parents[6]


class Whyhang(CargoPackage):
    """Says which ranks of a hung MPI job are at fault, at which line, and why."""

    git = CHECKOUT.as_uri()

    license("MIT")

    version("main", branch="main")

    requires("platform=linux")
    requires("target=x86_64:", "target=aarch64:", policy="one_of")

    depends_on("c", type="build")
    depends_on("rust@1.91:", type="build")

    build_directory = "launcher"
    build_args = ("--locked",)

    @run_after("install")
    def install_manual(self) -> None:
        Executable(self.prefix.bin.whyhang)("manual", self.prefix.share)
