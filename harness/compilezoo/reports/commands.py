"""The commands that a report offers. Each works as it stands, from any folder."""

import os
import shlex
from functools import cache

from packaging.version import Version

from compilezoo.catalogue.built_in import OWN_CALLS
from compilezoo.protocol.source import own_target
from compilezoo.registry.loading import BUNDLED, Registry, bundled_reference_versions
from compilezoo.registry.schema import DEFAULT_VARIANT
from compilezoo.results.result import Environment, Result
from compilezoo.runner.releases import installed
from compilezoo.terminal import one_line, printable

_MENDED = "mended-transformers"
_RELEASE_SCRIPT = BUNDLED.with_name("ci") / "release-env.sh"


def command(verb: str, result: Result, registry: Registry, *further: str) -> str:
    origin, target = own_target(result.variant) or (None, result.architecture)
    words = ["compilezoo", verb, target, "--backend", result.backend, "--seed", str(result.seed)]
    words += [word for setting in result.compile for word in ("--compile", setting)]
    options = dict(result.options or ())
    import_path = options.pop("import_path", None)
    own_calls = options.pop("arguments", [])
    words += own_calls
    words += [word for setting in options.pop("config", []) if verb != "repro" for word in ("--config", setting)]
    settings: dict[str, object] = {
        "real_weights": origin == "weights" and not own_calls,
        "variant": result.variant != DEFAULT_VARIANT and not origin and result.variant,
        "scenario": result.scenario not in ("forward", OWN_CALLS.name) and result.scenario,
        "dtype": (result.dtype != "float32" or result.scenario == OWN_CALLS.name) and result.dtype,
        "device": result.device != "cpu" and result.device,
        "layout": verb != "tag" and result.failure and result.failure.layout,
        **{key: value for key, value in options.items() if verb == "check" or key in ("timeout", "memory")},
        "registry": registry.overlay and registry.overlay.absolute(),
    }
    for key, value in settings.items():
        option = f"--{key.replace('_', '-')}"
        if value is True:
            words.append(option)
        elif value:
            words += [option, str(value)]
    variable = [f"PYTHONPATH={_quoted(import_path)}"] if import_path else []
    return printable(" ".join([*variable, *map(_quoted, words), *further]))


def _quoted(word: str) -> str:
    """Quotes a word for the shell, on one line and without a character that a report would indent or escape."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(map(_escaped, word)) + "'"


def _escaped(character: str) -> str:
    if character.isprintable() and character not in "'\\":
        return character
    if character == "\n":
        return "\\n"
    return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogatepass"))


def fix_command(cause: str, registry: Registry) -> str:
    return _with_registry(["compilezoo", "fix", cause, "--overlay", _MENDED], registry)


def show_command(architecture: str, registry: Registry) -> str:
    return _with_registry(["compilezoo", "show", architecture, "--all"], registry)


def _with_registry(words: list[str], registry: Registry) -> str:
    overlay = ["--registry", str(registry.overlay.absolute())] if registry.overlay else []
    return printable(shlex.join([*words, *overlay]))


def fix_note(cause: str | None, registry: Registry) -> str:
    """Returns the sentences about a cause's fix that follow its reason, or nothing where it has no fix."""
    if cause not in registry.fix_files:
        return ""
    return " ".join(filter(None, [f" It has a fix: {cause}.", registry.fix_caveat(cause)]))


def on_its_releases(line: str, environment: Environment) -> str:
    """Adds the releases to a command if they are not the reference versions. In a checkout it may fetch them."""
    versions = bundled_reference_versions()
    release = Version(environment.transformers)
    others = [
        f"{library} {version}"
        for library in ("transformers", "torch")
        if (version := Version(getattr(environment, library)).public) != getattr(versions, library)
    ]
    if environment.transformers_commit:
        edits = " with uncommitted edits" if environment.transformers_edits else ""
        others.append(f"transformers commit {one_line(environment.transformers_commit)}{edits}")
    if not others:
        return line
    is_published = str(release) == release.base_version and not environment.transformers_commit
    if is_published and _RELEASE_SCRIPT.exists() and ("ZOO_RELEASE" in os.environ or release != _installed()):
        line = f"{shlex.quote(str(_RELEASE_SCRIPT))} {release} {line}"
    return f"{line}  # on {', '.join(others)}"


@cache
def _installed() -> Version | None:
    return installed("transformers")
