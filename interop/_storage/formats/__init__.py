"""Other tools' formats, one to a module. `detect` tells them apart, and `catalog` lists them all."""
