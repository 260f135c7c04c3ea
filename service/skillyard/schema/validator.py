"""Checking arguments and results against one schema."""

from contextlib import suppress
from functools import cached_property
from itertools import islice

from skillyard.core.values import Json, JsonObject
from skillyard.schema.aliases import real_names, restore_names
from skillyard.schema.compiler import compile_schema
from skillyard.schema.faults import find_faults
from skillyard.schema.node import Document, Node
from skillyard.schema.normaliser import normalise
from skillyard.schema.repair import Repair
from skillyard.schema.wording import MAX_FAULTS, Fault, clip, invalid_arguments, show, show_typed, tell

_MAX_NOTES = 50


class Validator:
    """A compiled schema. Raises `DefinitionError` for a bad one. The schema must not be changed afterwards."""

    def __init__(self, schema: JsonObject) -> None:
        self._schema = schema
        self._is_valid = compile_schema(schema).is_valid

    def accept(self, arguments: Json, *, repair: bool = True) -> tuple[JsonObject, list[str]]:
        """Valid arguments, and a sentence for each repair. Raises `SkillError` with the code `invalid_arguments`.

        Without `repair`, only aliases are changed: a model that uses one has done as it was told.
        """
        if not isinstance(arguments, dict):
            raise invalid_arguments([Fault((), "an object", show_typed(arguments))])
        repaired, notes = self._with_real_names(arguments)
        while not self._holds(repaired):
            if not repair:
                raise invalid_arguments(self._faults(repaired))
            fitted, repairs = self._repair(repaired)
            # An object that a repair reads out of a string may have aliases of its own.
            repaired, renames = self._with_real_names(fitted)
            notes += repairs + renames
            if not renames and not self._holds(repaired):
                raise invalid_arguments(self._faults(repaired))
        if len(notes) > _MAX_NOTES:
            notes[_MAX_NOTES:] = [f"Made {len(notes) - _MAX_NOTES} more changes of these kinds."]
        return repaired, notes

    def explain(self, value: Json) -> str | None:
        """What is wrong with the value as it stands, or None."""
        return None if self._holds(value) else tell(self._faults(value), "value")

    @cached_property
    def _root(self) -> Node:
        return Document(self._schema).root

    @cached_property
    def _real_names(self) -> dict[str, str]:
        return real_names(self._schema)

    def _with_real_names(self, arguments: JsonObject) -> tuple[JsonObject, list[str]]:
        notes: list[str] = []
        if self._real_names:
            with suppress(ValueError, RecursionError):  # It is not JSON, which validation reports.
                restored = restore_names(arguments, [self._root], self._real_names, notes)
                return restored if notes else arguments, notes
        return arguments, []

    def _holds(self, value: Json) -> bool:
        try:
            return self._is_valid(value)
        except ValueError:  # It holds something that is not JSON, such as a set or a lone surrogate.
            return False

    def _repair(self, arguments: JsonObject) -> tuple[JsonObject, list[str]]:
        repair = Repair()
        with suppress(ValueError, RecursionError):
            repaired = repair.fit(arguments, self._root)
            # JSON read out of a string has passed no check yet for its nesting or for lone surrogates.
            if (plain := normalise(repaired)) == repaired:
                return plain, repair.notes
        return arguments, []

    def _faults(self, value: Json) -> list[Fault]:
        faults: list[Fault] = []
        try:
            for fault in islice(find_faults(value, self._root), 10 * MAX_FAULTS):
                if fault not in faults:
                    faults.append(fault)
                if len(faults) > MAX_FAULTS:
                    break
        except (ValueError, RecursionError):  # A value that is not JSON, or a schema that cannot be walked.
            faults.append(self._first_fault(value))
        return faults or [self._first_fault(value)]

    def _first_fault(self, value: Json) -> Fault:
        reason = ""
        try:
            compile_schema(self._schema).validate(value)
        except ValueError as error:
            reason = f" ({clip(getattr(error, 'message', str(error)), 200)})"
        return Fault((), "JSON that fits the schema", show(value) + reason)
