"""The formula language: its parser, expressions and terms."""
