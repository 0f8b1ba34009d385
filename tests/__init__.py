"""The tests are a package, so that a directory such as `sklearn` doesn't shadow the library of that name."""
