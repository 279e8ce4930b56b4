"""What the registry says of an architecture. Imports no torch and runs nothing."""

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from compilezoo.errors import UsageError
from compilezoo.registry.loading import Listing, Registry, open_registry
from compilezoo.registry.queries import failing_variants, select
from compilezoo.registry.rows import Row
from compilezoo.registry.schema import Pin
from compilezoo.reports.answer import Answer, answer_for
from compilezoo.terms import ModelKind


@dataclass(frozen=True)
class Support:
    """An architecture's support, as measured on the reference versions, which need not be the installed ones."""

    architecture: str
    model_type: str
    kind: ModelKind
    supported: bool | None  # None: it could not be measured
    reason: str | None  # why it is unsupported or not measured
    cause: str | None  # the reason's name, where architectures share it
    failure: Pin | None
    known_failures: tuple[Row, ...]  # its rows beside `failure`, each with its reason spelled out
    upstream_flag: bool | None
    transformers: str
    torch: str
    answer: Answer  # as `compilezoo show` and the reports give it
    failing_variants: tuple[str, ...] = ()  # configs of the class on which plain decoding fails

    def __bool__(self) -> bool:
        return self.supported is True


def support(architecture: str, *, registry: str | Path | None = None) -> Support:
    """Looks up a class name, or a model_type that stands for one class."""
    loaded = open_registry(registry)
    listing, *others = select(loaded, architecture)
    if others:
        names = ", ".join(each.architecture for each in (listing, *others))
        raise UsageError(f"{architecture!r} stands for several classes; name one of {names}")
    return _support(listing, loaded)


def architectures(
    *,
    kind: ModelKind | None = None,
    supported: bool | None = None,
    cause: str | None = None,
    disagrees: bool = False,
    registry: str | Path | None = None,
) -> list[Support]:
    """Lists the architectures that meet every filter. With `disagrees`, upstream's flag must say the opposite."""
    if kind not in (None, *get_args(ModelKind)):
        raise UsageError(f"unknown kind {kind!r}; there are: {', '.join(get_args(ModelKind))}")
    loaded = open_registry(registry)
    flags = (True, False, None) if supported is None else (supported,)
    return [_support(each, loaded) for each in select(loaded, kind=kind, flags=flags, cause=cause, disagrees=disagrees)]


def _support(listing: Listing, registry: Registry) -> Support:
    entry = listing.entry
    return Support(
        architecture=listing.architecture,
        model_type=listing.model_type,
        kind=entry.kind,
        supported=entry.supports_static_cache,
        reason=registry.reason(entry),
        cause=entry.cause,
        failure=entry.failure,
        known_failures=tuple(
            each.model_copy(update={"reason": registry.reason(each)})
            for each in registry.known_failures(listing.architecture)
        ),
        upstream_flag=entry.upstream_flag,
        transformers=registry.reference_versions.transformers,
        torch=registry.reference_versions.torch,
        answer=answer_for(registry, listing.architecture),
        failing_variants=tuple(failing_variants(registry, listing.architecture)),
    )
