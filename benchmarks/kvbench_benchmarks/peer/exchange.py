"""The peer's side of peer_environment.ask_peer."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

from ..support.program import Json


def serve(handle: Callable[[Json], Json]) -> None:
    """Reads the inputs from the first argument's file, and writes the reply to the second's."""
    inputs, reply = map(Path, sys.argv[1:])
    reply.write_text(json.dumps(handle(json.loads(inputs.read_text()))))
