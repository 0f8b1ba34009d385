"""The model file: versioned JSON, validated on load. docs/model-file.md describes the format."""
