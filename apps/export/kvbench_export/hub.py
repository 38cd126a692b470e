"""Downloads models and data sets through the hub's own client, which reads its usual variables."""

import errno
import fcntl
import logging
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from huggingface_hub import errors, hf_hub_download, list_repo_files, snapshot_download
from huggingface_hub.constants import HF_HUB_CACHE
from huggingface_hub.utils.logging import set_verbosity
from huggingface_hub.utils.tqdm import disable_progress_bars

from .adapter import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    has_adapter,
    read_adapter,
    refuse_own_weights,
    require_adapter_files,
)
from .errors import ModelError, OutputError, TransferError, UnavailableError, broke_off, one_line
from .folder import (
    CONFIG,
    GENERATION_CONFIG,
    MODELOPT_CONFIG,
    TOKENIZERS,
    WEIGHT_INDEX,
    WEIGHTS,
    Source,
    read_config,
    weight_files,
)

# The HTTP statuses of a server that is busy or briefly down.
TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_RETRY_SECONDS = (1, 2, 4, 8)
_LONGEST_RETRY_SECONDS = 60
_ONE_TRY_SECONDS = 4
# The weights come last, so that a cache that has them also has the rest.
_MODEL_FILES = [
    CONFIG,
    GENERATION_CONFIG,
    *TOKENIZERS,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    ADAPTER_WEIGHTS,
    WEIGHT_INDEX,
    WEIGHTS,
]
# These errors are matched by name, because each major version of huggingface_hub uses another HTTP
# library.
_UNREACHABLE = ("ConnectError", "ConnectTimeout", "ProxyError", "UnsupportedProtocol")
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
_LOG_IN = "set HF_TOKEN or run `hf auth login`"
_flock = fcntl.flock


class Repository:
    """The files of a model or data set on the hub. If the hub cannot list them, the cache is used.

    `suffices` says whether a cached folder with these files has all that the caller needs.
    """

    def __init__(
        self,
        name: str,
        revision: str | None,
        repo_type: str,
        suffices: Callable[[Path, list[str]], bool],
    ) -> None:
        self._name = name
        self.revision = revision
        self._repo_type = repo_type
        self._cached: Path | None = None
        with _client(revision, repo_type):
            self.files = self._list(suffices)

    def download(self, file: str) -> Path:
        if self._cached:
            return self._cached / file
        with _client(self.revision, self._repo_type):
            return Path(
                hf_hub_download(self._name, file, repo_type=self._repo_type, revision=self.revision)
            )

    def _list(self, suffices: Callable[[Path, list[str]], bool]) -> list[str]:
        waits = list(_RETRY_SECONDS)
        while True:
            started = time.monotonic()
            try:
                return list_repo_files(
                    self._name, repo_type=self._repo_type, revision=self.revision
                )
            except errors.HFValidationError:
                raise
            except Exception as error:
                folder, files = self._snapshot()
                if folder and suffices(folder, files):
                    self._cached = folder
                    return files
                if not isinstance(error, errors.HfHubHTTPError) or not _passes(error):
                    raise
                # A slow failure means that the client has already retried, as newer ones do.
                if not waits or time.monotonic() - started > _ONE_TRY_SECONDS:
                    raise
                asked, usual = error.response.headers.get("Retry-After", ""), waits.pop(0)
                time.sleep(min(int(asked), _LONGEST_RETRY_SECONDS) if asked.isdigit() else usual)

    def _snapshot(self) -> tuple[Path | None, list[str]]:
        """The revision's folder in the client's cache, and the files that it has."""
        try:
            folder = Path(
                snapshot_download(
                    self._name,
                    repo_type=self._repo_type,
                    revision=self.revision,
                    # The client refuses a folder that it knows to lack one of these.
                    allow_patterns=_MODEL_FILES if self._repo_type == "model" else [],
                    local_files_only=True,
                )
            )
        except errors.LocalEntryNotFoundError:
            return None, []
        files = (path for path in folder.rglob("*") if path.is_file())
        return folder, sorted(path.relative_to(folder).as_posix() for path in files)


def download(name: str, revision: str | None) -> Source:
    """Downloads a model, or an adapter without its base."""
    model = Repository(name, revision, "model", _has_model)
    if is_adapter := has_adapter(model.files):
        refuse_own_weights(model.files)
        require_adapter_files(model.files)
    # The configs come first, so that no weights are fetched for an unsupported model.
    folder = model.download(ADAPTER_CONFIG if is_adapter else CONFIG).parent
    model.revision = commit = folder.name
    if MODELOPT_CONFIG in model.files:
        model.download(MODELOPT_CONFIG)
    (read_adapter if is_adapter else read_config)(folder)
    for file in _MODEL_FILES:
        if file in model.files:
            model.download(file)
    for shard in [] if is_adapter else weight_files(folder):
        model.download(shard)
    return Source(folder, name, commit)


def download_files(name: str, files: list[str]) -> list[Path]:
    with _client(None, "model"):
        return [Path(hf_hub_download(name, file)) for file in files]


def _has_model(folder: Path, files: list[str]) -> bool:
    if ADAPTER_CONFIG in files and ADAPTER_WEIGHTS in files:
        return True
    try:
        needed = {CONFIG, *weight_files(folder)}
    except ModelError:
        return False
    return needed <= set(files) and any(file in files for file in TOKENIZERS)


def _flock_or_enosys(descriptor: int, operation: int) -> None:
    """Reports missing locks on NFS as ENOSYS, after which the client uses a lock file instead."""
    try:
        _flock(descriptor, operation)
    except OSError as error:
        if error.errno in (errno.ENOLCK, errno.EOPNOTSUPP):
            raise OSError(errno.ENOSYS, error.strerror) from error
        raise


@contextmanager
def _client(revision: str | None, repo_type: str) -> Iterator[None]:
    """Turns whatever the client, its HTTP library or Xet raises into one message."""
    set_verbosity(logging.CRITICAL)
    if not sys.stderr.isatty():
        disable_progress_bars()
    try:
        with patch("fcntl.flock", _flock_or_enosys), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*SoftFileLock")
            yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:
            place = error.filename or HF_HUB_CACHE
            raise OutputError(f"{place}: cannot write: {error.strerror}") from error
        raise _explain(error, revision, "model" if repo_type == "model" else "data set") from error


def _passes(error: errors.HfHubHTTPError) -> bool:
    return error.response.status_code in TRANSIENT_STATUSES


def _answer(error: errors.HfHubHTTPError) -> str:
    """Returns the HTTP status and the server's own message."""
    words = f": {one_line(error.server_message)}" if error.server_message else ""
    return f"HTTP status {error.response.status_code}{words}"


def _explain(error: Exception, revision: str | None, kind: str) -> ModelError:
    # The client reports most refusals as a file that is missing from its cache.
    cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
    match cause:
        case errors.GatedRepoError():
            advice = f"ask for access on its hub page, then {_LOG_IN}"
            message = f"the {kind} is gated; {advice} ({_answer(cause)})"
        case errors.RevisionNotFoundError():
            message = f'the hub has no revision "{revision}" of this {kind}'
        case errors.RepositoryNotFoundError() | errors.HFValidationError():
            message = f"no such file, folder or hub {kind}; if it is private, {_LOG_IN}"
        case errors.RemoteEntryNotFoundError():
            message = f"the hub has no {Path(cause.response.url.path).name} for this {kind}"
        case errors.HfHubHTTPError() if _passes(cause):
            return TransferError(f"the hub is busy or down, so try again later: {_answer(cause)}")
        case errors.HfHubHTTPError():
            message = f"the hub refused the download with {_answer(cause)}"
        case errors.OfflineModeIsEnabled() | None:
            message = (
                "it is not a file or folder, has not been downloaded, and HF_HUB_OFFLINE is set"
            )
        case _ if cause is not error or type(cause).__name__ in _UNREACHABLE:
            message = f"cannot download it from the hub: {one_line(cause)}"
        case RuntimeError() | ConnectionError():  # as Xet raises them
            advice = "if it fails again, set HF_HUB_DISABLE_XET=1 to download without Xet"
            return TransferError(f"{broke_off(cause)}; {advice}")
        case _:
            return broke_off(cause)
    return UnavailableError(message)
