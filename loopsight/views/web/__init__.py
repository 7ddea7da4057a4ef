"""The local web viewer. It needs the `view` extra; `loopsight view` is its public face."""
