"""The shape of the registry's files."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StringConstraints,
    model_validator,
)

from compilezoo.catalogue import all_scenarios, is_known, scenario_names
from compilezoo.errors import UsageError, near_match
from compilezoo.settings import compile_settings
from compilezoo.spelling import backend_name, device_name
from compilezoo.terms import (
    STAGES,
    Backend,
    CauseClass,
    Device,
    Dtype,
    FailureKind,
    InputBuilder,
    ModelKind,
    ReferenceCache,
    ScenarioName,
    Severity,
    Stage,
    Symptom,
    Trait,
    severity_of,
)

FORMAT = 2
NONE = "<none>"  # TOML has no null
DEFAULT_VARIANT = "default"
RAISED: tuple[FailureKind, ...] = ("exception", "graph_break")
OVERRIDES = ("config", "variants", "inputs", "adapter", "reference", "budget", "older")  # the keys that steer a check


def full_name(architecture: str, variant: str) -> str:
    return architecture if variant == DEFAULT_VARIANT else f"{architecture}.{variant}"


def _fold(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def known_scenario(name: Any) -> Any:
    if not (isinstance(name, str) and is_known(name)):
        raise ValueError(f"unknown scenario {name!r}.{near_match(str(name), scenario_names())}")
    return name


def _known_stage(name: Stage) -> Stage:
    if name in STAGES:  # looking for the scenarios of other packages takes time
        return name
    known = [*STAGES, *(stage for scenario in all_scenarios() for stage in scenario.stages)]
    if name not in known:
        raise ValueError(f"unknown stage {name!r}; there are: {', '.join(known)}")
    return name


def _scenarios(value: object) -> object:
    names = [known_scenario(_fold(name)) for name in (value if isinstance(value, list) else [value])]
    if not names:
        raise ValueError("names no scenario")
    return names if isinstance(value, list) else names[0]


def _parts(value: object) -> object:
    names = [_fold(name) for name in (value if isinstance(value, list) else [value])]
    if not names or not all(isinstance(name, str) and name.isidentifier() for name in names):
        raise ValueError(f"must be the name of a part, or a list of such names, not {value!r}")
    return names if isinstance(value, list) else names[0]


def _parsed_by(parser: type) -> AfterValidator:
    def check(value: str) -> str:
        parser(value)
        return value

    return AfterValidator(check)


def _spelled_by(spell: Callable[[Any], object]) -> AfterValidator:
    def check(value: Any) -> object:
        try:
            return spell(value)
        except UsageError as error:
            raise ValueError(str(error)) from None

    return AfterValidator(check)


Folded = BeforeValidator(_fold)
KnownStage = Annotated[Stage, Folded, AfterValidator(_known_stage)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Release = Annotated[Text, _parsed_by(Version)]
Releases = Annotated[Text, _parsed_by(SpecifierSet)]
Builders = Annotated[list[Annotated[InputBuilder, Folded]], BeforeValidator(_listed)]
# One name stays a string. Validated as a list, so that a mistake gets one message and not one for each alternative.
Scenarios = Annotated[ScenarioName | list[ScenarioName], PlainValidator(_scenarios)]
PartNames = Annotated[str | list[str], PlainValidator(_parts)]
CompileSettings = Annotated[
    list[str], BeforeValidator(_listed), _spelled_by(lambda settings: list(compile_settings(settings, "setting")))
]
Traits = Annotated[list[Annotated[Trait, Folded]], BeforeValidator(_listed)]


def _keys(table: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in table.model_fields.items()]


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        for key in data:
            if key not in cls.model_fields and key not in (keys := _keys(cls)):
                raise ValueError(f"unknown key {key!r}.{near_match(key, keys)}")
        return data


def require_error_keys(kind: FailureKind, exception: str | None, function: str | None) -> None:
    if kind == "exception" and not (exception and function):
        raise ValueError("a failure of kind 'exception' needs `exception` (its type) and `function`")
    if kind not in RAISED and (exception or (function and kind != "not_captured")):
        raise ValueError(
            "`exception` and `function` go with the kinds 'exception' and 'graph_break' only, "
            "and `function` also with 'not_captured'"
        )


class Pin(Table):
    """A failure in short, as an entry's headline or a cause's rule gives it."""

    kind: Annotated[FailureKind, Folded]
    stage: KnownStage
    symptom: Annotated[Symptom, Folded] | None = None
    exception: Text | None = None
    function: Text | None = None
    part: PartNames | None = None
    call: int | None = Field(None, ge=1)  # the earlier calls of the part are right
    in_reference: bool = False
    during: Text | None = None  # where no part is named: the sentence by which format 1 first knew the part

    @model_validator(mode="after")
    def _exceptions_are_pinned(self) -> Self:
        require_error_keys(self.kind, self.exception, self.function)
        if self.part and self.during:
            raise ValueError("give `part` or `during`, not both")
        return self

    @property
    def parts(self) -> list[str]:
        return [self.part] if isinstance(self.part, str) else self.part or []

    @property
    def severity(self) -> Severity:
        return severity_of(self.kind, self.symptom)

    def anywhere(self) -> Self:
        """Returns a pin for the same symptom in any part and call."""
        return self.model_copy(update={"part": None, "call": None, "during": None})

    def __str__(self) -> str:
        raised = f" ({self.exception} in {self.function})" if self.kind == "exception" else ""
        return f"{self.kind} at {self.stage}{raised}" + (f", during {self.during}" if self.during else "")

    def describe(self) -> str:
        """Describes the failure with all that tells it from another of its kind and stage."""
        details = [f"{self} in {self.function}" if self.function and self.kind != "exception" else str(self)]
        if self.symptom:
            details.append(self.symptom)
        if self.part:
            details.append(f"part {' and '.join(self.parts)}")
        if self.call:
            details.append(f"from call {self.call}")
        if self.in_reference:
            details.append("in the reference")
        return ", ".join(details)


class Explained(Table):
    reason: Text | None = None
    cause: Text | None = None  # the name of a reason in _causes.toml

    @property
    def is_explained(self) -> bool:
        return bool(self.reason or self.cause)

    @model_validator(mode="after")
    def _one_explanation(self) -> Self:
        if self.reason and self.cause:
            raise ValueError("give `reason` or `cause`, not both")
        return self


class Justified(Explained):
    @model_validator(mode="after")
    def _is_explained(self) -> Self:
        if not self.is_explained:
            raise ValueError("needs a `reason` or a `cause`")
        return self


class GraphBudget(Justified):
    graphs: int = Field(ge=1)


class Scope(Table):
    """The runs in which a failure shows. A key that is left out holds for every run."""

    device: Annotated[Device, _spelled_by(device_name)] | None = None  # cuda stands for cuda:1 too
    backend: Annotated[Backend, _spelled_by(backend_name)] | None = None
    compile: CompileSettings | None = None  # a run must have all of these
    dtype: Annotated[Dtype, Folded] | None = None
    transformers: Releases | None = None
    torch: Releases | None = None

    @property
    def scope(self) -> dict[str, Any]:
        return {key: value for key in SCOPE_KEYS if (value := getattr(self, key))}


SCOPE_KEYS = tuple(Scope.model_fields)


class ScopedFailure(Scope):
    failure: Pin
    variant: Text | None = None
    scenario: Scenarios | None = None

    @property
    def scenarios(self) -> list[ScenarioName]:
        return [self.scenario] if isinstance(self.scenario, str) else self.scenario or []


class KnownFailure(ScopedFailure, Justified):
    """What an entry of format 1 had in place of rows."""


class Rule(ScopedFailure):
    """Explains a failure that was not measured, where the tiny model has all of `where` and none of `unless`."""

    where: Traits = []
    unless: Traits = []
    spares: list[Text] = []  # classes, or variants as Class.variant, that have the traits and not the failure
    seen_in: list[Text] = []  # format 1: the classes in which it had been seen


class Inapplicable(Justified):
    """Scenarios that ask for what the model does not have, where that does not show in its inputs or its errors."""

    scenario: Annotated[list[ScenarioName], BeforeValidator(lambda value: _scenarios(_listed(value)))]


class Calling(Table):
    """The key `adapter` says how to call a generate() that is the model's own."""

    decoders: list[Text] = []  # the submodules whose loops are followed, in order
    prefixes: list[Text] = []  # under which generate() hands options on to them
    arguments: dict[str, Any] = {}
    attributes: dict[str, Any] = {}  # by dotted path from the model: what a checkpoint would supply


class Variant(Table):
    """The other side of a config switch."""

    config: dict[str, Any]
    kind: Annotated[ModelKind, Folded] | None = None  # where the switch adds or removes an encoder


class Older(Table):
    """Further overrides, without which the tiny model does not work on releases before the reference versions."""

    config: dict[str, Any] = {}
    config_class: Text | None = None
    inputs: Builders | None = None


class Entry(Explained):
    kind: Annotated[ModelKind, Folded]
    supports_static_cache: bool | None = None
    failure: Pin | None = None
    out_of_scope: bool = False
    upstream_flag: bool | None = None
    covers: Text | None = None
    compiles_scenarios: bool = False
    module: Text = "transformers"
    requires: list[Annotated[Text, _parsed_by(Requirement)]] = []
    config: dict[str, Any] = {}
    older: Older | None = None
    variants: dict[Annotated[str, StringConstraints(pattern=r"^[a-z0-9_]+$")], Variant] = {}
    inputs: Builders | None = None
    adapter: Calling = Calling()
    reference: Annotated[ReferenceCache, Folded] = "default_cache"
    budget: GraphBudget | None = None
    known_failures: list[KnownFailure] = []  # format 1; they become rows
    not_applicable: list[Inapplicable] = []

    @model_validator(mode="after")
    def _flag_is_backed(self) -> Self:
        flag = self.supports_static_cache
        if flag is False and not self.is_explained:
            raise ValueError("supports_static_cache = false needs a `reason` or a `cause`")
        if flag is False and self.failure is None:
            raise ValueError("supports_static_cache = false needs the `failure` that it must show")
        if flag is False and self.failure and self.failure.stage == "cudagraphs":
            raise ValueError("the flag is measured on the CPU: record a CUDA graph failure with `tag --device cuda`")
        if flag is False and self.failure and self.failure.stage == "backend":
            raise ValueError("the flag is measured with Inductor: record another backend's failure with `tag`")
        if flag is None and not self.is_explained:
            raise ValueError("needs supports_static_cache, or a `reason` why it could not be measured")
        if flag is True and self.is_explained:
            raise ValueError("supports_static_cache = true takes no `reason` or `cause`")
        if flag is not False and self.failure:
            raise ValueError("`failure` goes with supports_static_cache = false only")
        if flag is not None and self.out_of_scope:
            raise ValueError("an entry that is out_of_scope has no supports_static_cache")
        return self

    @model_validator(mode="after")
    def _variants_are_known(self) -> Self:
        if DEFAULT_VARIANT in self.variants:
            raise ValueError(f"the variant {DEFAULT_VARIANT!r} is the entry itself; give this one another name")
        for name in filter(None, (known.variant for known in self.known_failures)):
            if name not in (DEFAULT_VARIANT, *self.variants):
                raise ValueError(
                    f"a known failure names the unknown variant {name!r}.{near_match(name, self.variants)}"
                )
        return self


class Cause(Table):
    reason: Text
    trigger: Text | None = None  # what a user does to meet it, as a noun phrase
    category: Annotated[CauseClass, Folded] | None = Field(None, alias="class")
    silent: bool = False  # it gives wrong output without an error
    aliases: list[Text] = []  # further names, such as those of the causes that were merged into it
    fixed_in: Release | None = None  # from this release of transformers on, no failure of this cause is expected
    known_failures: list[Rule] = []

    def is_retired(self, transformers: str) -> bool:
        """A development build counts as the release that it leads to."""
        return self.fixed_in is not None and Version(Version(transformers).base_version) >= Version(self.fixed_in)


class ReferenceVersions(Table):
    """The releases on which the flags were measured."""

    transformers: Release
    torch: Release


class Settings(Table):
    format: int = FORMAT
    reference: ReferenceVersions | None = None
    standalone: bool = False  # list this folder's entries only, for a repository that tests its own models
