"""Chooses among several downloads of a file that its agency revises as a whole."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from noxsift.core.errors import InputError
from noxsift.core.formatting import format_count
from noxsift.core.messages import Message, make_info
from noxsift.store.index import sort_partitions
from noxsift.store.partition import Partition


def select_latest_downloads(
    partitions: Iterable[Partition], preferred_ids: Collection[str] = ()
) -> tuple[list[Partition], list[Message]]:
    """Keep one partition of each series, and return the partitions in the canonical order.

    A partition in `preferred_ids` wins over all others, whatever its dates.
    """
    groups = defaultdict[str, list[Partition]](list)
    for partition in sort_partitions(partitions):
        groups[partition.info.series or partition.info.id].append(partition)
    selected, messages = list[Partition](), list[Message]()
    for group in groups.values():
        label = group[0].info.label
        preferred = [partition for partition in group if partition.info.id in preferred_ids]
        selected += (latest := _find_latest(preferred or group))
        latest_ids, current = {item.info.id for item in latest}, _describe_download(latest[-1])
        for replaced in (
            _describe_download(item) for item in group if item.info.id not in latest_ids
        ):
            text = t"{label}: {current} is used, and replaces {replaced}."
            messages.append(make_info("download_replaced", text))
    return sort_partitions(selected), messages


def _find_latest(group: list[Partition]) -> list[Partition]:
    """Compare the dates of the latest reports, and then those of the zip archives."""
    recency = max(item.info.recency for item in group)
    latest = [item for item in group if item.info.recency == recency]
    if all(dates := [item.info.archive_date for item in latest]):
        latest = [item for item in latest if item.info.archive_date == max(dates)]
    # Format 1 kept several downloads, and such a store must stay usable without their files.
    if len(latest) > 1 and any(item.info.format_version > 1 for item in latest):
        label, (first, second) = latest[0].info.label, map(_describe_download, latest[:2])
        raise InputError(
            "download_order_unknown",
            t"{label} has two different downloads, {first} and {second}, and their dates do not "
            t"show which is the later one. Name only the one to use. If a store holds the other, "
            t"import it with [[replace=True]].",
            parameter="replace",
        )
    return latest


def _describe_download(partition: Partition) -> str:
    info, count = partition.info, partition.count_rows("reports")
    date = f", archived on {info.archive_date}" if info.archive_date else ""
    receipt = f" up to {info.recency}" if info.recency else ""
    return (
        f"{next(iter(info.sources), info.label)} ({format_count(count, 'report')}{receipt}{date})"
    )
