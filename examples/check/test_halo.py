"""Run it with pytest, in a folder that has the built ./halo."""

import subprocess


def test_halo_is_safe() -> None:
    command = ["whyhang", "check", "--timeout", "60", "--", "mpiexec", "-n", "2", "./halo"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert result.stdout == "100 steps done\n"
