"""Measurements as a run gives them, made up from failures."""

from compilezoo.results.result import Failure, Measurement, PartResult
from compilezoo.terms import path_of


def failure_of(row):
    """`row` has one part and call."""
    facts = row.model_dump(include={"kind", "stage", "symptom", "exception", "function", "in_reference"})
    return Failure(**facts, part=row.part[0], call=row.call[0], message="")


def measurement(*failures, passing=(), traits=("full_layer",)):
    """`passing` holds further parts, each as a name and a path."""
    places = dict.fromkeys([*((each.part, path_of(each.stage)) for each in failures), *passing, ("other", "compiled")])
    parts = [
        PartResult(name=name, path=path, stage=path, outcome="pass").with_failures(
            each for each in failures if (each.part, path_of(each.stage)) == (name, path)
        )
        for name, path in places
    ]
    found = Measurement(outcome="error", traits=list(traits), parts=parts)
    found.conclude("compiled")
    return found
