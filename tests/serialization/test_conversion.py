"""The saved schema mirrors the run-time types, so that saving drops no field."""

import dataclasses
import inspect

import msgspec
import pytest

from leastwise.serialization import schema
from leastwise.serialization.conversion import RUNTIME_TYPES


def get_field_names(record_type):
    if dataclasses.is_dataclass(record_type):
        return {field.name for field in dataclasses.fields(record_type)}
    return set(record_type.__struct_fields__ if issubclass(record_type, msgspec.Struct) else record_type._fields)


@pytest.mark.parametrize("schema_type", RUNTIME_TYPES, ids=lambda schema_type: schema_type.__name__)
def test_schema_type_has_fields_of_runtime_type(schema_type):
    assert get_field_names(schema_type) == get_field_names(RUNTIME_TYPES[schema_type])


def test_schema_types_without_runtime_type_are_converted_explicitly():
    names = {name for name, value in inspect.getmembers(schema, inspect.isclass) if value.__module__ == schema.__name__}
    unpaired_names = names - {schema_type.__name__ for schema_type in RUNTIME_TYPES}
    assert unpaired_names == {"Header", "File", "Array", "Note", "Moments", "Target", "Model"}


def test_runtime_types_mapping_is_invertible():
    assert len(set(RUNTIME_TYPES.values())) == len(RUNTIME_TYPES)
