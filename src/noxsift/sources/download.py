"""Downloads public files, resuming after dropped connections and retrying after error pages."""

import os
import time
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path
from string.templatelib import Template

import polars as pl
import requests

from noxsift.core.columns import Column, index_columns
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_info, make_warning
from noxsift.core.progress import track_progress
from noxsift.core.result import ResultData
from noxsift.io.atomic import translate_write_errors
from noxsift.io.files import translate_archive_errors, validate_archive
from noxsift.sources.quarters import FIRST_QUARTER, format_archive_name, parse_quarter
from noxsift.sources.registry import find_file_sets
from noxsift.sources.settings import DownloadSettings, DownloadSource
from noxsift.store.transaction import find_backup_path
from noxsift.version import __version__
from noxsift.vocabulary.drugs.atc import read_atc
from noxsift.vocabulary.drugs.dictionary import read_dictionaries

_FAERS_URL = "https://fis.fda.gov/content/Exports/"
_CANADA_URL = (
    "https://www.canada.ca/content/dam/hc-sc/migration/hc-sc/dhp-mps/alt_formats/zip/medeff/"
    "databasdon/extract_extrait.zip"
)
_DIANA_DICTIONARY_URL = "https://osf.io/download/n2dgz/"
_DIANA_ATC_URL = "https://osf.io/download/b2p7k/"

RETRY_DELAYS = (0.2, 0.5, 2.0, 5.0)
"""Seconds to wait after each consecutive attempt that received no new bytes."""
_MAX_FAILED_FILES = 4
"""After this many files fail, the server is assumed to be down."""
_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 1 << 14

DOWNLOAD_COLUMNS = index_columns(
    Column("file", "text", "File", "The file's name."),
    Column("status", "text", "Status", "Whether it was downloaded now, or was already there."),
    Column("bytes", "integer", "Bytes", "The file's size."),
)


@dataclass(frozen=True)
class _DownloadTarget:
    name: str
    url: str
    validate: Callable[[Path], object]
    """Raises `InputError` unless the file is complete and has the expected content."""

    def find_error(self, path: Path) -> InputError | None:
        try:
            self.validate(path)
        except InputError as error:
            return error
        return None


class _ResponseError(InputError):
    """The server responds, but not with the file."""


def download_files(source: DownloadSource, settings: DownloadSettings) -> ResultData:
    """Download every available file, and only then raise an error for the others."""
    directory, targets = settings.out.expanduser(), _list_targets(source, settings)
    rows, failures, messages = [], dict[str, Template](), []
    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        for target in targets:
            url = f"{settings.url.rstrip('/')}/{target.name}" if settings.url else target.url
            path = directory / target.name
            try:
                is_present = path.is_file() and target.find_error(path) is None
                if not is_present and (backup := _download_file(target, url, path)):
                    text = t"The unusable {target.name} was kept as {backup}."
                    messages.append(make_warning("file_backed_up", text))
                status = "had it" if is_present else "downloaded"
                rows.append((target.name, status, path.stat().st_size))
            except _ResponseError as error:
                failures[target.name] = t"{url}: {error}"
                if len(failures) == _MAX_FAILED_FILES:
                    break
    # FDA publishes a quarter some weeks after it ends.
    optional_targets = targets[-2:] if source == "faers" and not settings.to else []
    if failures and (not rows or failures.keys() - {target.name for target in optional_targets}):
        names, cause = list(failures), next(iter(failures.values()))
        count, total = len(rows), len(targets)
        raise InputError(
            "download_incomplete",
            t"Could not download {names:list} ({cause}). It may not be published yet. {count} of "
            t"{total} files are in {directory}; run the command again for the rest. {messages}",
        )
    messages += [make_info("not_published", t"{name} is not published yet.") for name in failures]
    return ResultData(
        f"Files in {directory}",
        pl.DataFrame(rows, list(DOWNLOAD_COLUMNS), orient="row"),
        messages=[*messages, _describe_next_step(source, directory)],
        columns=DOWNLOAD_COLUMNS,
    )


def _list_targets(source: DownloadSource, settings: DownloadSettings) -> list[_DownloadTarget]:
    if source == "faers":
        names = map(format_archive_name, _list_quarters(settings))
        return [_DownloadTarget(name, _FAERS_URL + name, _validate_agency_zip) for name in names]
    if settings.from_ or settings.to:
        text = t"[[from_]] and [[to]] select quarters of FAERS, and do not apply to {source}."
        raise InputError("period_not_applicable", text)
    if source == "canada":
        return [_DownloadTarget("extract_extrait.zip", _CANADA_URL, _validate_agency_zip)]
    return [
        _DownloadTarget(
            "diana_dictionary.csv", _DIANA_DICTIONARY_URL, lambda path: read_dictionaries([path])
        ),
        _DownloadTarget("diana_atc.csv", _DIANA_ATC_URL, read_atc),
    ]


def _list_quarters(settings: DownloadSettings) -> range:
    current = parse_quarter(str(date.today()), "")
    first = parse_quarter(settings.from_, "from_") if settings.from_ else FIRST_QUARTER
    last = parse_quarter(settings.to, "to", last=True) if settings.to else current - 1
    if not FIRST_QUARTER <= first <= last or first >= current or last > current + 4:
        raise InputError(
            "period_out_of_range",
            t"FAERS runs from 2004q1 to the last quarter that has ended. [[from_]] must be in that "
            t"range, and [[to]] must not be before it.",
        )
    return range(first, min(last, current - 1) + 1)


def _describe_next_step(source: DownloadSource, directory: Path) -> Message:
    arguments, remark = f"{directory} --out store", t""
    if source == "canada":
        remark = t" Health Canada replaces the file monthly: delete it to download the new one."
    elif source == "vocab":
        dictionary, atc = directory / "diana_dictionary.csv", directory / "diana_atc.csv"
        arguments = f"--dictionary {dictionary} --atc {atc}"
        remark = (
            t" The dictionary is DiAna's (CC BY 4.0). The ATC codes are WHO's, which allows no "
            t"commercial use without a licence."
        )
    return make_info("next_step", t"Next, run `noxsift import {arguments}`.{remark}")


def _validate_agency_zip(path: Path) -> None:
    with translate_archive_errors(path.name), zipfile.ZipFile(path) as archive:
        validate_archive(archive, path.name)
        if (member := archive.testzip()) is not None:
            raise InputError("corrupt_file", t"{member} in {path.name} fails its checksum.")
    find_file_sets([path])


def _download_file(target: _DownloadTarget, url: str, path: Path) -> Path | None:
    """Download to `path`, and return the backup of a file that was there, if one was needed."""
    transfer = _ResumableTransfer(url, path)
    # A resumed file may start with bytes of a version since reissued, so it gets a second attempt.
    for _ in range(2):
        transfer.run()
        if (error := target.find_error(transfer.partial_path)) is None:
            backup = None
            if os.path.lexists(path) and not (
                path.is_dir() or _is_prefix(path, transfer.partial_path)
            ):
                backup = path.rename(find_backup_path(path))
            transfer.partial_path.replace(path)
            return backup
        transfer.partial_path.unlink()
    raise _ResponseError("invalid_download", t"the file that it sent is unusable: {error}")


def _is_prefix(path: Path, complete_path: Path) -> bool:
    """Whether `path` is a truncated copy of `complete_path`, so that replacing it loses nothing."""
    if not path.is_file():
        return False
    with path.open("rb") as prefix, complete_path.open("rb") as complete:
        blocks = iter(partial(prefix.read, _CHUNK_BYTES), b"")
        return all(block == complete.read(len(block)) for block in blocks)


class _ResumableTransfer:
    """Downloads `url` into a hidden file beside `path`, which a later run can resume."""

    def __init__(self, url: str, path: Path) -> None:
        self._url, self._name = url, path.name
        self.partial_path = path.with_name(f".{path.name}.noxsift.part")
        # Holds the ETag or Last-Modified value for If-Range.
        self._validator_path = self.partial_path.with_suffix(".stamp")

    @property
    def size(self) -> int:
        return self.partial_path.stat().st_size if self.partial_path.is_file() else 0

    def run(self) -> None:
        """Retry for as long as attempts make progress, and then `RETRY_DELAYS` more times."""
        url, delays, max_size = self._url, iter(RETRY_DELAYS), self.size
        while True:
            try:
                if self._fetch_remaining_bytes():
                    self._validator_path.unlink(missing_ok=True)
                    return
                text = t"{url} keeps sending an incomplete file. Run the command again."
                failure = InputError("connection_failed", text)
            except _ResponseError as error:
                failure = error
            except requests.RequestException as error:
                cause = type(error).__name__
                failure = InputError(
                    "connection_failed",
                    t"{url} cannot be reached, or keeps dropping the connection ({cause}). Check "
                    t"the network, and run the command again.",
                )
            if self.size > max_size:
                delays, max_size = iter(RETRY_DELAYS), self.size
            elif (delay := next(delays, None)) is None:
                raise failure
            else:
                time.sleep(delay)

    def _fetch_remaining_bytes(self) -> bool:
        """Make one request, and return whether the file is then complete."""
        # FDA's server can hang if it is offered compression.
        headers = {"Accept-Encoding": "identity", "User-Agent": f"noxsift/{__version__}"}
        if offset := self.size:
            headers["Range"] = f"bytes={offset}-"
            if self._validator_path.is_file():
                headers["If-Range"] = self._validator_path.read_text(encoding="utf-8")
        with requests.get(
            self._url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS
        ) as response:
            status, received = response.status_code, response.headers
            if offset and status == 416:
                return True
            if status not in (200, 206):
                raise _ResponseError("http_error", t"HTTP {status}")
            if "html" in received.get("Content-Type", ""):
                raise _ResponseError("http_error", t"it sent a web page")
            content_range, is_resumed = received.get("Content-Range", ""), status == 206
            if is_resumed and not content_range.startswith(f"bytes {offset}-"):
                self.partial_path.unlink(missing_ok=True)
                return False
            length = received.get("Content-Length", "")
            length = content_range.rpartition("/")[2] if is_resumed else length
            has_length = length.isdecimal() and "Content-Encoding" not in received
            # If-Range does not accept a weak ETag.
            etag = received.get("ETag", "W/")
            if validator := received.get("Last-Modified") if etag.startswith("W/") else etag:
                self._validator_path.write_text(validator, encoding="utf-8")
            with (
                self.partial_path.open("ab" if is_resumed else "wb") as file,
                track_progress(self._name, int(length) if has_length else None) as advance,
            ):
                advance(offset if is_resumed else 0)
                for chunk in response.iter_content(_CHUNK_BYTES):
                    file.write(chunk)
                    advance(len(chunk))
            return not has_length or self.size >= int(length)
