"""The rows that only a model of one's own gets: its texts, and what it takes to ship it compiled."""

from itertools import takewhile

from compilezoo.results.result import Result, Speed, Texts
from compilezoo.terminal import Row, counted

_CONTEXT = 30  # characters


def text_rows(texts: Texts) -> list[Row]:
    rows = [("expected", repr(texts.reference)), ("got", repr(texts.candidate))]
    if texts.reference == texts.candidate:
        return [rows[0], ("got", "the same text this time, from different logits")]
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(texts.reference, texts.candidate, strict=False))
    shared = "".join(character for character, _ in pairs)
    where = f"after {counted(len(shared), 'character')}, at {shared[-_CONTEXT:]!r}" if shared else "at once"
    return [*rows, ("they part", where)]


def shipping_rows(result: Result) -> list[Row]:
    rows = _speed_rows(result.speed) if result.speed and result.passed else []
    if (shipping := result.shipping) is None:
        return rows
    recompiles = [("recompile", words) for words in shipping.recompiles]
    if result.passed and not recompiles:
        recompiles = [("recompile", "none")]
    if shipping.warning:
        rows.append(("warning", shipping.warning))
    if result.passed and shipping.code:
        rows.append(("to ship", shipping.code))
    return recompiles + rows


def _speed_rows(speed: Speed) -> list[Row]:
    eager, compiled, tokens = speed.eager_tokens_per_second, speed.compiled_tokens_per_second, speed.pays_after_tokens
    ratio = f" ({compiled / eager:.2f} times)" if eager else ""
    pays = "never pays here, since eager is as fast" if tokens is None else f"pays after {tokens:,} tokens"
    return [
        ("decode", f"eager {eager:.1f}, compiled {compiled:.1f} tokens per second{ratio}"),
        ("compile", f"{speed.compile_seconds:.1f} s, which {pays}"),
    ]
