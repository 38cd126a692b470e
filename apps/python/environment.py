"""The presses' own environment: a venv in the cache that lies over the Python that runs this file.

Usage: environment.py CACHE LIBRARY locate|pip|python [ARGUMENT...]

`locate` prints what the engine needs to start Python inside its own process.
"""

import hashlib
import json
import os
import sys
import sysconfig
from pathlib import Path

# kvpress imports a release of `fire` that needs this one function of a module that 3.13 dropped.
PIPES = "from shlex import quote\n"


class Environment:
    def __init__(self, cache: Path) -> None:
        identity = f"{sys.prefix} {sys.version_info[:2]}".encode()
        self.folder = cache / "presses" / hashlib.sha256(identity).hexdigest()[:12]
        self.python = self.folder / "bin/python"
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": self.folder}))

    def prepare(self, library: str) -> None:
        """Makes the venv if it is missing, and has its `import kvbench` find this kvbench."""
        import fcntl
        import venv

        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with self.folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self.python.exists():
                venv.create(self.folder, symlinks=True)
            # --system-site-packages would skip our packages if they lie in a venv themselves.
            ours = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
            lines = [
                f"import os; os.environ.setdefault('KVBENCH_LIBRARY', {library!a})",
                f"import sys; sys.path.append({str(Path(__file__).resolve().parent)!a})",
                *(f"import site; site.addsitedir({path!a})" for path in ours),
            ]
            self._write("kvbench.pth", "\n".join(lines) + "\n")
            self._write("pipes.py", PIPES)

    def _write(self, name: str, text: str) -> None:
        partial = self.packages / f"{name}.partial"
        partial.write_text(text)
        partial.replace(self.packages / name)

    def pip(self, arguments: list[str]) -> int:
        """Runs pip, which may replace any package but torch, since the engine is linked to that."""
        import subprocess
        from importlib.metadata import version

        constraints = self.folder / "constraints.txt"
        constraints.write_text(f"torch=={version('torch')}\n")
        chosen = f"{os.environ.get('PIP_CONSTRAINT', '')} {constraints.as_uri()}".strip()
        variables = {**os.environ, "PIP_CONSTRAINT": chosen, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        command = [str(self.python), "-P", "-m", "pip"]
        status = subprocess.call([*command, *arguments], env=variables)
        if not (self.packages / "torch").exists():
            return status
        subprocess.call([*command, "uninstall", "--yes", "--quiet", "torch"], env=variables)
        print("error: kvbench works only with its own torch, so pip's is removed", file=sys.stderr)
        return 2


def main(cache: str, library: str, command: str, *arguments: str) -> int:
    environment = Environment(Path(cache))
    if command == "locate":
        folder, version = sysconfig.get_config_vars("LIBDIR", "LDVERSION")
        ending = "dylib" if sys.platform == "darwin" else "so.1.0"
        python = environment.python if environment.python.exists() else sys.executable
        libpython = f"{folder}/libpython{version}.{ending}"
        print(json.dumps({"python": str(python), "libpython": libpython}))
        return 0
    environment.prepare(library)
    if command == "pip":
        return environment.pip(list(arguments))
    return os.execv(environment.python, [str(environment.python), *arguments])


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        print(f"error: the presses' environment: {error}", file=sys.stderr)
        sys.exit(3)
